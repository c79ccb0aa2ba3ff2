//===- Roofline.h - The least time that a launch needs ----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CORE_ROOFLINE_H
#define DEMI_RUNTIME_CORE_ROOFLINE_H

#include "runtime/Runtime.h"
#include "runtime/core/Profiler.h"

#include <map>

namespace demi {

/// The best rates of some threads, or of a GPU.
struct Roofline {
  /// The longer of the time for its arithmetic and that for its bytes. A rate
  /// that is not known sets no limit.
  double secondsFor(const Profile::Row &launch) const;

  /// Of a plain copy that no cache holds, counting what it reads and writes.
  double bytesPerSecond = 0;
  /// By the type of the operands.
  std::map<format::ElementType, double> flopsPerSecond;
};

/// Times a copy, and square products of each type that `profiler` has met, on
/// the threads or the GPU that `runtime` uses. It takes about a second, and
/// throws `demi::Error` if there is no memory for it.
Roofline measureRoofline(const Runtime &runtime, const Profiler &profiler);

} // namespace demi

#endif // DEMI_RUNTIME_CORE_ROOFLINE_H
