//===- Arithmetic.h - Pointwise ops on single elements ----------*- C++ -*-===//
//
//
// These follow the descriptions in dialects/demi/Ops.td, so that folding a
// value and computing it in a kernel agree.
//
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_PASSES_LOWER_ARITHMETIC_H
#define DEMI_PASSES_LOWER_ARITHMETIC_H

#include "passes/Lower/Literal.h"

namespace demi::lower {

Element applyUnary(ir::UnaryKind kind, bool isReal, Element x);
Element applyBinary(ir::BinaryKind kind, bool isReal, Element lhs, Element rhs);
Element applyCompare(ir::Predicate predicate, bool isReal, Element lhs,
                     Element rhs);
/// A half-precision result is held as the `float` that equals it.
Element applyCast(mlir::Type to, bool isReal, Element x);

} // namespace demi::lower

#endif // DEMI_PASSES_LOWER_ARITHMETIC_H
