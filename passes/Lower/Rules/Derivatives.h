//===- Derivatives.h - Lowering a node again, and backward ------*- C++ -*-===//

#ifndef DEMI_PASSES_LOWER_RULES_DERIVATIVES_H
#define DEMI_PASSES_LOWER_RULES_DERIVATIVES_H

#include "passes/Lower/Rules.h"

namespace demi::lower {

/// The first output of a node of the default domain that has the attributes of
/// `node`, and these inputs.
Tensor lowerAs(Node &node, const char *type, llvm::ArrayRef<Tensor> inputs);

void addDerivativeRules(Rules &rules);
void addOnnxRuntimeRules(Rules &rules);
/// The nodes of passes/TrainingStep.h.
void addStepRules(Rules &rules);

/// Two of those, which are defined with their kin.
Tensor lowerPullBack(Node &node);
Tensor lowerOrtAdamW(Node &node);
Tensor lowerOrtSGD(Node &node);

} // namespace demi::lower

#endif // DEMI_PASSES_LOWER_RULES_DERIVATIVES_H
