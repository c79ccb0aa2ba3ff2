//===- LaunchOrder.h - An order that needs less memory ----------*- C++ -*-===//

#ifndef DEMI_PASSES_MEMORY_LAUNCHORDER_H
#define DEMI_PASSES_MEMORY_LAUNCHORDER_H

#include "dialects/demi/VariableTable.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace demi {

/// Every gradient of a whole step lives until the update. Those that are much
/// larger than what they are computed from, as in a CNN's last layers, are put
/// off until the activations are gone, if the step then needs less scratch.
void deferGradients(mlir::func::FuncOp step,
                    const ir::VariableTable &variables);

} // namespace demi

#endif // DEMI_PASSES_MEMORY_LAUNCHORDER_H
