//===- Annotations.h - What passes tell each other --------------*- C++ -*-===//

#ifndef DEMI_DIALECTS_DEMI_ANNOTATIONS_H
#define DEMI_DIALECTS_DEMI_ANNOTATIONS_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Location.h"

namespace demi::ir {

/// The names of the discardable attributes.
namespace attr {
using llvm::StringLiteral;

// On a function's arguments and results.
/// A string: the name that users know.
inline constexpr StringLiteral name = "demi.name";
/// A string: the type that the model declares, by NumPy's name.
inline constexpr StringLiteral declaredType = "demi.declared_type";
/// Integers: the least and the greatest valid value, and perhaps one to ignore.
inline constexpr StringLiteral range = "demi.range";
/// A symbol: the variable whose scaled gradient this result is.
inline constexpr StringLiteral gradient = "demi.gradient";
/// An integer: the extent that this result checks indices against. Or integers,
/// one for each of its rows, and then `name` is a list too.
inline constexpr StringLiteral indexCheck = "demi.index_check";

// On the module.
/// A string: the loss, as the command line spells it.
inline constexpr StringLiteral loss = "demi.loss";
/// Integers: the sizes of the arenas.
inline constexpr StringLiteral stateBytes = "demi.state_bytes";
inline constexpr StringLiteral scratchBytes = "demi.scratch_bytes";

// On functions.
/// Strings: the kinds of entry to make of a forward function.
inline constexpr StringLiteral entries = "demi.entries";
/// A string: an `EntryKind` in lower case, such as "train".
inline constexpr StringLiteral entry = "demi.entry";
/// Marks the function that holds a training graph's own optimizer.
inline constexpr StringLiteral updateRule = "demi.update_rule";

// On ops, from autodiff to the planning of precision.
/// An integer that identifies a forward op.
inline constexpr StringLiteral id = "demi.id";
/// Marks a backward op: the id of its forward op, or a unit if it has none.
inline constexpr StringLiteral backward = "demi.backward";
/// Marks a product whose result is the gradient of a weight.
inline constexpr StringLiteral weightGradient = "demi.weight_gradient";

/// Marks a `gather` that spreads a compact gradient over its table. Together,
/// those of one input take each of its rows once, but for rows of zeros.
inline constexpr StringLiteral spreads = "demi.spreads";

/// Strings, which the plan leaves on forward ops: why each has its precision.
inline constexpr StringLiteral basis = "demi.basis";
inline constexpr StringLiteral reason = "demi.reason";

// On an op of either dialect, before the planning of precision.
/// "half" or "fp32": a choice that the plan must keep. `basis` and `reason`
/// come with it.
inline constexpr StringLiteral pin = "demi.pin";

// From the memory plan.
/// An integer: where a variable or a function's argument lies in its arena.
inline constexpr StringLiteral offset = "demi.offset";
/// For each result of a launch, its offset in the scratch arena or the variable
/// that it is written straight into.
inline constexpr StringLiteral buffers = "demi.buffers";

// On a launch, once it has generated code.
/// A string: the function of the nested module `kernels` that runs it.
inline constexpr StringLiteral kernel = "demi.kernel";
/// An integer: how many independent tasks that function has; blocks on a GPU.
inline constexpr StringLiteral tasks = "demi.tasks";
/// An integer: the threads of each block.
inline constexpr StringLiteral threads = "demi.threads";

} // namespace attr

/// The node of the model that an op came from.
struct SourceNode {
  mlir::StringAttr name, op;

  /// Null members if `loc` names no node.
  static SourceNode at(mlir::Location loc) {
    auto node = loc->findInstanceOf<mlir::NameLoc>();
    auto op =
        node ? llvm::dyn_cast<mlir::NameLoc>(node.getChildLoc()) : nullptr;
    return op ? SourceNode{node.getName(), op.getName()} : SourceNode{};
  }
  mlir::Location getLocation() const {
    return mlir::NameLoc::get(name, mlir::NameLoc::get(op));
  }
  explicit operator bool() const { return name != nullptr; }
};

} // namespace demi::ir

#endif // DEMI_DIALECTS_DEMI_ANNOTATIONS_H
