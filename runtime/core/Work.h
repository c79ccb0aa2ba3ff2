//===- Work.h - How much a launch has to do ---------------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CORE_WORK_H
#define DEMI_RUNTIME_CORE_WORK_H

#include "runtime/format/Program.h"

namespace demi {

/// Of a product, a convolution or attention; 0 for the rest, which memory
/// bounds.
double countFlops(const format::LaunchT &launch);

/// Those of `countFlops` that multiply a convolution's padding, which good code
/// leaves out.
double countPaddingFlops(const format::LaunchT &launch);

/// What it must read and write. An update in place counts twice.
double countBytes(const format::LaunchT &launch);

} // namespace demi

#endif // DEMI_RUNTIME_CORE_WORK_H
