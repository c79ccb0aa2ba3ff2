//===- GPUMath.h - Elementary functions on a GPU ----------------*- C++ -*-===//
//
// A GPU has no C library, and compiling must not need the toolkit's. These take
// and give FP32, are within a few units in the last place, and have C's values
// at infinities and NaNs. A result that would be subnormal may be zero.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_PASSES_CODEGEN_GPUMATH_H
#define DEMI_PASSES_CODEGEN_GPUMATH_H

#include "passes/Codegen/LaneBuilder.h"

namespace demi::gpu_math {

mlir::Value exp(LaneBuilder &b, mlir::Value x);
mlir::Value tanh(LaneBuilder &b, mlir::Value x);
mlir::Value erf(LaneBuilder &b, mlir::Value x);

// These are rare, and so are simply worked out in FP64.
mlir::Value sin(LaneBuilder &b, mlir::Value x);
mlir::Value cos(LaneBuilder &b, mlir::Value x);
mlir::Value pow(LaneBuilder &b, mlir::Value base, mlir::Value exponent);

} // namespace demi::gpu_math

#endif // DEMI_PASSES_CODEGEN_GPUMATH_H
