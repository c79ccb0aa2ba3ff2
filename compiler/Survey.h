//===- Survey.h - Reading a report off the IR -------------------*- C++ -*-===//
//
// Each function looks at one entry, after the stage that it names.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_COMPILER_SURVEY_H
#define DEMI_COMPILER_SURVEY_H

#include "compiler/Compiler.h"
#include "compiler/Target.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace demi {

int64_t countPlannedCasts(mlir::func::FuncOp entry);

/// After planning precision: fills in the nodes that `report` lists already,
/// and the share of half FLOPs.
void surveyPrecision(mlir::func::FuncOp entry, Report &report);

/// After attaching the optimizer.
void surveyWeights(mlir::ModuleOp module, Report &report);

/// After fusion: the launches, and the casts that are standalone or emulated.
void surveyLaunches(mlir::func::FuncOp entry, const Target &target,
                    Report &report);

} // namespace demi

#endif // DEMI_COMPILER_SURVEY_H
