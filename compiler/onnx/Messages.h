//===- Messages.h - Types and attributes, in and out of MLIR ----*- C++ -*-===//

#ifndef DEMI_COMPILER_ONNX_MESSAGES_H
#define DEMI_COMPILER_ONNX_MESSAGES_H

#include "compiler/onnx/Origins.h"
#include "dialects/onnx/Ops.h"

#include <onnx/onnx_pb.h>

#include <unordered_set>

namespace onnx {
class OpSchema;
} // namespace onnx

namespace demi {

/// Symbolic sizes lose their names.
mlir::Type importType(const onnx::TypeProto &type, mlir::MLIRContext *context);
onnx::TypeProto exportType(mlir::TensorType type);

/// Copies the bytes, so it is for small tensors.
onnx::TensorProto exportTensor(mlir::ElementsAttr tensor);

/// Visits the attributes of a node, subgraphs aside. One that is as it was
/// imported comes as the source model's message, whose own name may differ, and
/// any other as a new message.
void forEachAttribute(
    onnx_ir::NodeOp node, const Origin &origin,
    llvm::function_ref<void(llvm::StringRef name, const onnx::AttributeProto &)>
        unchanged,
    llvm::function_ref<void(onnx::AttributeProto)> changed);

/// The source of a node's region, or null if a pass has added it.
const onnx::AttributeProto *findSubgraph(const Origin &origin,
                                         llvm::StringRef name);

/// Null for an op that ONNX does not define at that version of its domain.
const onnx::OpSchema *findSchema(onnx_ir::NodeOp node, int64_t opset);
/// At the node's own opset.
const onnx::OpSchema *findSchema(onnx_ir::NodeOp node);

/// An operand or a result, with the type variable that the schema gives it.
struct Parameter {
  mlir::Value value;
  /// Empty if the value is omitted, or shares its type with no other.
  llvm::StringRef variable;
  /// Whether the schema allows a type, given as in "tensor(float)".
  bool allows(llvm::StringRef type) const;

  const std::unordered_set<const std::string *> *types = nullptr;
};
/// The operands, and then the results.
llvm::SmallVector<Parameter> bindParameters(onnx_ir::NodeOp node,
                                            const onnx::OpSchema &schema);

} // namespace demi

#endif // DEMI_COMPILER_ONNX_MESSAGES_H
