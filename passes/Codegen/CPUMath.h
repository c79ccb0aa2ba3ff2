//===- CPUMath.h - Elementary functions on a CPU ----------------*- C++ -*-===//
//
// These take and give FP32, are within a few units in the last place, and have
// C's values at infinities and NaNs. A result that would be subnormal is zero.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_PASSES_CODEGEN_CPUMATH_H
#define DEMI_PASSES_CODEGEN_CPUMATH_H

#include "passes/Codegen/LaneBuilder.h"

namespace demi::cpu_math {

mlir::Value exp(LaneBuilder &b, mlir::Value x);
mlir::Value tanh(LaneBuilder &b, mlir::Value x);
mlir::Value erf(LaneBuilder &b, mlir::Value x);

} // namespace demi::cpu_math

#endif // DEMI_PASSES_CODEGEN_CPUMATH_H
