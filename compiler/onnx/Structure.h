//===- Structure.h - How a model's nodes fit together -----------*- C++ -*-===//

#ifndef DEMI_COMPILER_ONNX_STRUCTURE_H
#define DEMI_COMPILER_ONNX_STRUCTURE_H

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/StringMap.h"

#include <onnx/onnx_pb.h>

#include <map>
#include <tuple>
#include <vector>

namespace demi {

using NodeList = google::protobuf::RepeatedPtrField<onnx::NodeProto>;
/// The version of each domain.
using Opsets = llvm::StringMap<int64_t>;

/// The default domain has two spellings. This gives the empty one.
llvm::StringRef getDomain(const std::string &spelling);
/// The node's own name, or its first output's where it has none.
const std::string &getNodeName(const onnx::NodeProto &node);
/// `outer`, overridden by the imports of a model or a function.
Opsets getOpsets(
    const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto> &imports,
    Opsets outer = {});

/// Checks a model's graphs and functions against ONNX's rules and schemas, and
/// sorts their nodes. The model itself is left as it is.
class Structure {
public:
  /// Throws errors that do not yet name the model's file.
  void check(const onnx::ModelProto &model);

  /// The nodes of a graph or of a function in use, each after those it reads.
  /// Nodes that were sorted keep their order.
  llvm::ArrayRef<const onnx::NodeProto *>
  getSorted(const NodeList &nodes) const {
    return orders.at(&nodes);
  }
  /// Whether the main graph calls the function, itself or through others.
  bool isInUse(const onnx::FunctionProto &function) const {
    return orders.contains(&function.node());
  }
  /// The local function that a node calls, if any.
  const onnx::FunctionProto *getCallee(const onnx::NodeProto &node) const;

private:
  class Checker;
  std::map<std::tuple<llvm::StringRef, llvm::StringRef, llvm::StringRef>,
           const onnx::FunctionProto *>
      functions;
  llvm::DenseMap<const NodeList *, std::vector<const onnx::NodeProto *>> orders;
};

/// How deeply subgraphs and calls of functions may nest.
inline constexpr int maxNesting = 64;

} // namespace demi

#endif // DEMI_COMPILER_ONNX_STRUCTURE_H
