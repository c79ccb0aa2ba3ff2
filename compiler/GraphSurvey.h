//===- GraphSurvey.h - Reading a report off an ONNX graph -------*- C++ -*-===//
//
// Each function takes a module that has `onnx.types`.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_COMPILER_GRAPHSURVEY_H
#define DEMI_COMPILER_GRAPHSURVEY_H

#include "compiler/Compiler.h"
#include "compiler/onnx/Origins.h"

#include "mlir/IR/BuiltinOps.h"

namespace demi {

/// Before the casts are placed: the share of half FLOPs, the naive casts and
/// the bytes of the weights.
void surveyPlan(mlir::ModuleOp module, const Origins &origins, Report &report);

/// Afterwards: what became of those casts and bytes.
void surveyConversion(mlir::ModuleOp module, Report &report);

} // namespace demi

#endif // DEMI_COMPILER_GRAPHSURVEY_H
