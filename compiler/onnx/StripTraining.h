//===- StripTraining.h - A model as it is deployed --------------*- C++ -*-===//

#ifndef DEMI_COMPILER_ONNX_STRIPTRAINING_H
#define DEMI_COMPILER_ONNX_STRIPTRAINING_H

#include "compiler/Compiler.h"

namespace demi {

class Draft;

/// Removes dropout, stochastic depth and whatever only fed them, puts batch
/// norm on its running statistics, and drops the training graph and unused
/// functions. `draft` is a copy of `source`. Returns the name of a node that
/// still draws random numbers, if there is one.
std::optional<std::string> stripTraining(const Model::Impl &source,
                                         Draft &draft);

/// That name, for the model that `saveForInference` would write.
std::optional<std::string> findDrawInInference(const Model &model);

} // namespace demi

#endif // DEMI_COMPILER_ONNX_STRIPTRAINING_H
