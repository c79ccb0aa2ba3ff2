//===- Semantics.h - The interpreter's families of ops ----------*- C++ -*-===//

#ifndef DEMI_TEST_REFERENCE_SEMANTICS_H
#define DEMI_TEST_REFERENCE_SEMANTICS_H

#include "test/reference/Interpreter.h"

namespace demi::reference {

// Each gives the unrounded results, or none if the op is of another family.
Arrays evaluatePrimitive(mlir::Operation *op, const Arrays &operands);
Arrays evaluateLibraryCall(mlir::Operation *op, const Arrays &operands);
Arrays evaluateComposite(mlir::Operation *op, const Arrays &operands,
                         int64_t randomCounter);

Arrays attend(ir::AttentionOp op, const Arrays &operands);
Arrays attend(ir::AttentionGradOp op, const Arrays &operands);

/// Element `position` of a `random` op.
Number drawUniform(int64_t counter, int64_t stream, int64_t position);

/// Where in `table` the element at `index` of a `gather`'s result comes from.
ir::Shape lookUp(Index table, const Array &indices, size_t axis, Index index);

} // namespace demi::reference

#endif // DEMI_TEST_REFERENCE_SEMANTICS_H
