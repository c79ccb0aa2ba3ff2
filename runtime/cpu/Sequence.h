//===- Sequence.h - Operators that together make one launch -----*- C++ -*-===//

#ifndef DEMI_RUNTIME_CPU_SEQUENCE_H
#define DEMI_RUNTIME_CPU_SEQUENCE_H

#include "runtime/cpu/Operator.h"

#include <optional>
#include <vector>

namespace demi::cpu {

/// Runs its stages in order. They pass values through temporaries at the start
/// of the workspace, and share the rest of it.
class Sequence final : public Operator {
public:
  /// An offset into a buffer of the launch or, with none, into the workspace.
  struct Place {
    std::optional<size_t> buffer;
    size_t offset = 0;
  };

  Place addTemporary(size_t bytes);
  /// An operator may serve several stages.
  void append(std::shared_ptr<Operator> op, std::vector<Place> places);

  void run(void *const *buffers, std::byte *workspace) override;
  size_t workspaceBytes() const override { return temporaryBytes + stageBytes; }
  std::string implementation() const override;

private:
  struct Stage {
    std::shared_ptr<Operator> op;
    std::vector<Place> places;
    /// Room for the places' addresses, so that a run allocates nothing.
    std::vector<void *> addresses;
  };

  std::vector<Stage> stages;
  size_t temporaryBytes = 0, stageBytes = 0;
};

} // namespace demi::cpu

#endif // DEMI_RUNTIME_CPU_SEQUENCE_H
