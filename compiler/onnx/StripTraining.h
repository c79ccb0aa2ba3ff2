//===- StripTraining.h - A model as it is deployed --------------*- C++ -*-===//

#ifndef DEMI_COMPILER_ONNX_STRIPTRAINING_H
#define DEMI_COMPILER_ONNX_STRIPTRAINING_H

#include "compiler/Compiler.h"

namespace demi {

class Draft;

/// Removes each Dropout node and whatever only fed it, puts batch norm on its
/// running statistics, and drops the training graph and unused functions.
/// `draft` is a copy of `source`.
void stripTraining(const Model::Impl &source, Draft &draft);

} // namespace demi

#endif // DEMI_COMPILER_ONNX_STRIPTRAINING_H
