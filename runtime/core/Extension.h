//===- Extension.h - Fits one compilation onto another's state --*- C++ -*-===//

#ifndef DEMI_RUNTIME_CORE_EXTENSION_H
#define DEMI_RUNTIME_CORE_EXTENSION_H

#include "runtime/format/Program.h"

#include <functional>
#include <span>

namespace demi {

/// A program, rewritten to work on the variables of one that is running.
class Extension {
public:
  using Reader =
      std::function<std::span<const std::byte>(const format::VariableT &)>;

  /// `addition` is valid and bound to its rank. `number` counts the extensions
  /// from 1, and `read` gives the value of a running constant. Throws
  /// `demi::Error` if the two cannot share their state.
  Extension(Program addition, const format::DescriptionT &running,
            size_t number, const Reader &read);

  /// Moves the new variables and entries there. It does not fail.
  void mergeInto(format::DescriptionT &running);

  /// It lists only the variables that are new, which lie from `stateBegin` on.
  /// Its `Prepare` entries derive only those, and the sizes of its arenas are
  /// those that both programs need.
  Program program;
  uint64_t stateBegin;

private:
  /// For each variable of the program, the running one that it is, or null.
  using Matches = std::vector<format::VariableT *>;

  Matches match(const format::DescriptionT &running, size_t number,
                const Reader &read);
  void relocate(const Matches &matches);
  void chooseRoles(const format::DescriptionT &running, const Matches &matches);
  void chooseUpdate(const format::DescriptionT &running,
                    const Matches &matches);
  void prunePrepare();

  std::vector<std::pair<format::VariableT *, format::Role>> newRoles;
};

} // namespace demi

#endif // DEMI_RUNTIME_CORE_EXTENSION_H
