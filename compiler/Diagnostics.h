//===- Diagnostics.h - MLIR's diagnostics, in users' words ------*- C++ -*-===//

#ifndef DEMI_COMPILER_DIAGNOSTICS_H
#define DEMI_COMPILER_DIAGNOSTICS_H

#include "mlir/IR/Diagnostics.h"

#include <string>
#include <vector>

namespace demi {

/// Collects what passes say while it lives. A message is worded to follow the
/// file's name, and its node's if its location has one.
class Diagnostics : mlir::ScopedDiagnosticHandler {
public:
  Diagnostics(mlir::MLIRContext &context, std::string file);

  /// Throws the first error as a `demi::Error` if `result` is a failure.
  void check(mlir::LogicalResult result) const;
  /// Each once, although every variant repeats them.
  const std::vector<std::string> &getWarnings() const { return warnings; }

private:
  std::string describe(mlir::Diagnostic &diagnostic) const;

  std::string file;
  std::vector<std::string> errors, warnings;
};

} // namespace demi

#endif // DEMI_COMPILER_DIAGNOSTICS_H
