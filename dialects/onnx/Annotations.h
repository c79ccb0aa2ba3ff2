//===- Annotations.h - What passes tell each other --------------*- C++ -*-===//

#ifndef DEMI_DIALECTS_ONNX_ANNOTATIONS_H
#define DEMI_DIALECTS_ONNX_ANNOTATIONS_H

#include "llvm/ADT/StringRef.h"

/// The names of the discardable attributes of the onnx dialect.
namespace demi::onnx_ir::attr {
using llvm::StringLiteral;

// From an import that is to be exported again.
/// An integer: the entry of `Origins` that has the rest of this op's message.
inline constexpr StringLiteral origin = "onnx.origin";
/// Strings: the name of each result of a node, empty where it is left out.
inline constexpr StringLiteral names = "onnx.names";
/// Marks an output that the graph does not list: something that is not imported
/// reads the value by its name, as a training graph does.
inline constexpr StringLiteral implicit = "onnx.implicit";

// What ONNX's schemas say, on inputs, initializers and nodes.
/// For each result, its tensor type as far as it is known, or else a unit.
inline constexpr StringLiteral types = "onnx.types";
/// On a node that has a half form: for each operand and then each result,
/// whether it is FP32 now and half in that form.
inline constexpr StringLiteral narrows = "onnx.narrows";
/// A string, on a node with FP32 values and no half form: why it has none.
inline constexpr StringLiteral noHalfForm = "onnx.no_half_form";
/// A string, on a node of a custom domain that a policy describes: "product" if
/// it should be half wherever that is safe, or "follow".
inline constexpr StringLiteral customClass = "onnx.custom_class";
/// Marks an initializer that stays FP32 whatever reads it, because the caller
/// can replace it or the model's training updates it.
inline constexpr StringLiteral exposed = "onnx.exposed";

// From calibration.
/// For each result, the largest finite magnitude seen, or NaN if none was.
inline constexpr StringLiteral observed = "onnx.observed";
/// Likewise, the smallest magnitude above zero.
inline constexpr StringLiteral observedSmallest = "onnx.observed_smallest";

// From the plan.
/// Marks a node that is to take its half form.
inline constexpr StringLiteral half = "onnx.half";

// From the placing of casts.
/// Marks a cast that demi added.
inline constexpr StringLiteral added = "onnx.added";
/// A type, on an FP32 initializer or constant: the export rounds it to that.
inline constexpr StringLiteral storedAs = "onnx.stored_as";

} // namespace demi::onnx_ir::attr

#endif // DEMI_DIALECTS_ONNX_ANNOTATIONS_H
