//===- TrainingStep.h - A training graph on its way to a step ---*- C++ -*-===//
//
// Either kind of training graph is read into one ONNX graph, in which nodes of
// demi's own domain mark the loss, the gradients and the updates. It is lowered
// as a whole, and `demi-split-entries` then takes the optimizer out, so that
// the next passes see what they would see of any model.
//
// Until the optimizer is attached, accumulator variables stand for what passes
// between the parts. One with `demi.gradient` stands for that weight's: a read
// is the optimizer's view of it, and a write comes from a given backward graph.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_PASSES_TRAININGSTEP_H
#define DEMI_PASSES_TRAININGSTEP_H

#include "llvm/ADT/StringRef.h"

namespace demi::step {
using llvm::StringLiteral;

/// Its nodes are lowered whether or not an output needs them.
inline constexpr StringLiteral domain = "demi";

/// `(y) -> sum of y`, with the attribute `name`. The result is an output.
inline constexpr StringLiteral loss = "Loss";
/// `(x) -> x * loss scale`, where a given backward graph starts.
inline constexpr StringLiteral seed = "Seed";
/// `(g, y) -> a gradient for each input of the node that makes y`, where `g` is
/// the gradient by `y`.
inline constexpr StringLiteral pullBack = "PullBack";
/// `(weight, given?) -> gradient`, as the optimizer gets it: unscaled, checked
/// and clipped. `given` is the scaled one, if the graph computes it.
inline constexpr StringLiteral weightGradient = "WeightGradient";
/// `(r) -> r`, the learning rate. A constant one becomes the default of the
/// control, unless the attribute `settable` is 0.
inline constexpr StringLiteral rate = "Rate";
/// Makes its attribute `max_norm` the default of the control for clipping.
inline constexpr StringLiteral clip = "Clip";
/// ONNX Runtime's optimizers, with operands laid out as those of ONNX's `Adam`.
inline constexpr StringLiteral adamW = "AdamW", sgd = "SGD";
/// `(initializer, its next value)`.
inline constexpr StringLiteral update = "Update";

/// A backward node is named after its forward node, with this and more added.
inline constexpr StringLiteral backwardInfix = "_Grad/";

/// The accumulator that lowering writes the rate to.
inline constexpr StringLiteral rateVariable = "rate";

} // namespace demi::step

namespace demi::ir::attr {
/// Marks the result of a forward function that is its training graph's loss.
inline constexpr llvm::StringLiteral ownLoss = "demi.own_loss";
/// A symbol, on a `train` entry: the function that has its update rule.
inline constexpr llvm::StringLiteral updatedBy = "demi.updated_by";
} // namespace demi::ir::attr

#endif // DEMI_PASSES_TRAININGSTEP_H
