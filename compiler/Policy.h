//===- Policy.h - A user's overrides of the plan ----------------*- C++ -*-===//

#ifndef DEMI_COMPILER_POLICY_H
#define DEMI_COMPILER_POLICY_H

#include "compiler/Compiler.h"

#include "mlir/IR/BuiltinOps.h"

namespace demi {

/// A policy file, as docs/policy.md describes it. Functions throw `demi::Error`
/// and name the line at fault.
class Policy {
public:
  /// One line of `[ops]` or `[nodes]`.
  struct Rule {
    /// An op type, or a pattern of node names.
    std::string key;
    bool isHalf = false;
    /// 0 for a node that a run widened.
    unsigned line = 0;
  };
  /// How an op that ONNX does not define takes half types.
  struct CustomOp {
    std::string domain, op;
    /// The positions that are FP32 in the model and turn half together.
    std::vector<unsigned> inputs, outputs;
    bool isProduct = false;
    unsigned line = 0;
  };

  /// An empty path gives a policy that changes nothing. With `text`, the file
  /// is not opened.
  static Policy read(const std::filesystem::path &path,
                     const std::optional<std::string> &text = {});

  /// Null unless the policy declares the op. Inference may take the outputs
  /// that it lists for FP32 tensors.
  const CustomOp *findCustomOp(llvm::StringRef domain,
                               llvm::StringRef op) const;

  /// Pins the nodes of the module imported from `model`, and gives declared ops
  /// a half form where `onnx.types` allows. Refuses a rule that fits nothing.
  void apply(const Model &model, mlir::ModuleOp imported);

  /// Keeps the nodes with these names in FP32, whatever the file says.
  void widen(mlir::ModuleOp imported, llvm::ArrayRef<std::string> names);

  /// Pins the forward ops that came from the nodes which those two pinned.
  void applyToLowered(mlir::ModuleOp lowered) const;

private:
  friend class PolicyReader;

  [[noreturn]] void refuse(unsigned line, const std::string &complaint) const;
  void pin(mlir::Operation *op, const Rule &rule) const;
  void declareCustomOps(mlir::ModuleOp imported) const;

  std::filesystem::path path;
  /// Each in the file's order.
  std::vector<Rule> ops, patterns;
  std::vector<CustomOp> customOps;
  /// By the location of the node.
  llvm::DenseMap<mlir::Location, Rule> pinned;
};

} // namespace demi

#endif // DEMI_COMPILER_POLICY_H
