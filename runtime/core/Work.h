//===- Work.h - How much a launch has to do ---------------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CORE_WORK_H
#define DEMI_RUNTIME_CORE_WORK_H

#include "runtime/format/Program.h"

namespace demi {

/// Of a product, a convolution or attention; 0 for the rest, which memory
/// bounds.
double countFlops(const format::LaunchT &launch);

/// Of all its buffers.
double countBytes(const format::LaunchT &launch);

} // namespace demi

#endif // DEMI_RUNTIME_CORE_WORK_H
