//===- Calibrate.h - Planning precision with sample data --------*- C++ -*-===//

#ifndef DEMI_COMPILER_CALIBRATE_CALIBRATE_H
#define DEMI_COMPILER_CALIBRATE_CALIBRATE_H

#include "compiler/Compiler.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/STLFunctionalExtras.h"

namespace demi {

struct Origins;

/// Runs `module`, which was imported from `model` and annotated, on the samples
/// of `options`. It records the ranges that it sees, and pins nodes to FP32
/// until each output is within the tolerance.
///
/// `plan` plans the module's precision anew, and throws if it cannot. On return
/// the module holds the last plan, and `report` its calibration and warnings.
void calibrate(const Model &model, mlir::ModuleOp module,
               const Origins &origins, const OptimizeOptions &options,
               llvm::function_ref<void()> plan, Report &report);

} // namespace demi

#endif // DEMI_COMPILER_CALIBRATE_CALIBRATE_H
