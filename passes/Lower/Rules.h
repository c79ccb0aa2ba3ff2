//===- Rules.h - The table of ops that can be lowered -----------*- C++ -*-===//

#ifndef DEMI_PASSES_LOWER_RULES_H
#define DEMI_PASSES_LOWER_RULES_H

#include "passes/Lower/Node.h"

namespace demi::lower {

inline constexpr llvm::StringLiteral trainingDomain =
    "ai.onnx.preview.training";

struct OpName {
  /// An op of the default domain.
  OpName(const char *type) : type(type) {}
  OpName(llvm::StringRef domain, llvm::StringRef type)
      : domain(domain), type(type) {}

  llvm::StringRef domain, type;
};

/// Returns the node's first output, or sets it and returns null.
using Lowering = Tensor (*)(Node &);

struct Rule {
  Lowering lower;
  /// The opset of the newest schema that `lower` implements.
  int64_t newestSchema;
  /// For docs/ops.md: the op's group, and what `lower` refuses, in Markdown.
  llvm::StringRef family, limit;
};

class Rules {
public:
  using Table =
      llvm::MapVector<std::pair<llvm::StringRef, llvm::StringRef>, Rule>;

  /// All of demi's rules.
  static const Rules &get();

  void add(OpName op, int64_t newestSchema, Lowering lower,
           llvm::StringRef limit = "") {
    table[{op.domain, op.type}] = {lower, newestSchema, family, limit};
  }
  /// Null if the node's op has no rule.
  const Rule *find(onnx_ir::NodeOp node) const;
  /// By domain and type.
  const Table &getTable() const { return table; }

private:
  Table table;
  llvm::StringRef family;
};

void addActivationRules(Rules &rules);
void addAttentionRules(Rules &rules);
void addControlFlowRules(Rules &rules);
void addConvolutionRules(Rules &rules);
void addElementwiseRules(Rules &rules);
void addIndexingRules(Rules &rules);
void addLossRules(Rules &rules);
void addNormRules(Rules &rules);
void addOptimizerRules(Rules &rules);
void addPoolRules(Rules &rules);
void addProductRules(Rules &rules);
void addRandomRules(Rules &rules);
void addRecurrentRules(Rules &rules);
void addReductionRules(Rules &rules);
void addResizeRules(Rules &rules);
void addScatterRules(Rules &rules);
void addSequenceRules(Rules &rules);
void addShapeRules(Rules &rules);
void addSourceRules(Rules &rules);
void addTrigonometryRules(Rules &rules);

} // namespace demi::lower

#endif // DEMI_PASSES_LOWER_RULES_H
