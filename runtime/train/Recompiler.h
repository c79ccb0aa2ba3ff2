//===- Recompiler.h - What a run may ask of a compiler ----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_RECOMPILER_H
#define DEMI_RUNTIME_TRAIN_RECOMPILER_H

#include "runtime/Runtime.h"

namespace demi {

/// Compiles the model of a running program again. The caller moves the run's
/// state into the result, frozen weights included.
class Recompiler {
public:
  virtual ~Recompiler() = default;

  /// The program with all its entries, and with `nodes` kept in FP32. They are
  /// all that have been widened so far.
  virtual Program widen(const std::vector<std::string> &nodes) = 0;
  /// As above, but it extends the running program, if that is its way. Returns
  /// false if `widen` is to be called.
  virtual bool widenInPlace(const std::vector<std::string> &nodes) {
    return false;
  }
  /// Those of `nodes` that the running program's plan makes half.
  virtual std::vector<std::string>
  selectHalf(const std::vector<std::string> &nodes) = 0;
  /// A `Train` entry in FP32 on this processor, with `isolateOps`, for the
  /// shapes of the running program's entry `like`.
  virtual Program compileReference(const format::EntryT &like) = 0;
};

/// The text of a policy file that keeps `nodes` in FP32.
std::string formatWideningPolicy(const std::vector<std::string> &nodes);

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_RECOMPILER_H
