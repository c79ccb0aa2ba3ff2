//===- Wiring.h - Following and adding a graph's edges ----------*- C++ -*-===//

#ifndef DEMI_COMPILER_TRAINING_WIRING_H
#define DEMI_COMPILER_TRAINING_WIRING_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"

#include <onnx/onnx_pb.h>

namespace demi {

/// Which node or initializer makes each value of a graph, as it was when this
/// was built. The graph need not have been checked.
class Wiring {
public:
  explicit Wiring(const onnx::GraphProto &graph);

  /// Null for an input, an initializer or an unknown name.
  const onnx::NodeProto *getMaker(llvm::StringRef value) const {
    return makers.lookup(value);
  }
  bool isInitializer(llvm::StringRef value) const {
    return initializers.contains(value);
  }
  bool defines(llvm::StringRef value) const {
    return getMaker(value) || isInitializer(value) || inputs.contains(value);
  }
  /// `values` and all that they are computed from, looking no further than
  /// `stops`.
  llvm::StringSet<> findSources(llvm::ArrayRef<std::string> values,
                                const llvm::StringSet<> &stops = {}) const;

private:
  llvm::StringMap<const onnx::NodeProto *> makers;
  llvm::StringSet<> initializers, inputs;
};

/// Null if the node does not set it.
const onnx::AttributeProto *findAttribute(const onnx::NodeProto &node,
                                          llvm::StringRef name);
void setAttribute(onnx::NodeProto &node, llvm::StringRef name, int64_t value);

/// Adds a node of demi's own domain; see passes/TrainingStep.h.
onnx::NodeProto &addStepNode(onnx::GraphProto &graph, llvm::StringRef type,
                             const std::string &name,
                             llvm::ArrayRef<std::string> inputs,
                             llvm::ArrayRef<std::string> outputs = {});
/// Makes `value` the loss of a model, and imports demi's domain.
void declareLoss(onnx::ModelProto &model, const std::string &value,
                 const std::string &name);
void declareUpdate(onnx::GraphProto &graph, const std::string &initializer,
                   const std::string &value);

/// Adds an initializer that has the name, type and shape of `like` and no data.
onnx::TensorProto &declareInitializer(onnx::GraphProto &graph,
                                      const onnx::TensorProto &like);

/// Keeps the order of the others, and leaves them where they are in memory.
template <typename Message>
void eraseIf(google::protobuf::RepeatedPtrField<Message> &messages,
             llvm::function_ref<bool(const std::type_identity_t<Message> &)>
                 isUnwanted) {
  int kept = 0;
  for (int i = 0; i < messages.size(); ++i)
    if (!isUnwanted(messages[i]))
      messages.SwapElements(kept++, i);
  messages.DeleteSubrange(kept, messages.size() - kept);
}

} // namespace demi

#endif // DEMI_COMPILER_TRAINING_WIRING_H
