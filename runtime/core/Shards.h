//===- Shards.h - Variables that no rank holds whole ------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CORE_SHARDS_H
#define DEMI_RUNTIME_CORE_SHARDS_H

#include "runtime/core/Backend.h"

#include <map>

namespace demi {

/// Gives the host a whole copy of each sharded variable that it asks for.
class Shards {
public:
  /// The description has been bound to this rank. `ranks` may be null.
  Shards(const format::DescriptionT &description, Backend &backend,
         Communicator *ranks);

  /// Keeps this rank's part of a whole value.
  void store(const format::VariableT &variable,
             std::span<const std::byte> value);
  /// Gathers the variable from all ranks, unless it has a view already.
  std::span<std::byte> view(const format::VariableT &variable);
  /// Stores each view, and frees it.
  void releaseViews();

private:
  /// The elements of a variable that one rank holds.
  struct Part {
    /// In the bytes of the whole value.
    size_t first = 0, size = 0;
    /// Where that rank has them.
    format::BufferT buffer;
  };
  Part findPart(const format::VariableT &variable, int rank) const;

  Backend &backend;
  Communicator *ranks;
  std::map<std::string_view, const format::BufferT *> holders;
  std::map<const format::VariableT *, std::vector<std::byte>> views;
};

} // namespace demi

#endif // DEMI_RUNTIME_CORE_SHARDS_H
