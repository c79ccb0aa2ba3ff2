//===- RunnableModel.h - A model, as ONNX Runtime wants it ------*- C++ -*-===//

#ifndef DEMI_COMPILER_CALIBRATE_RUNNABLEMODEL_H
#define DEMI_COMPILER_CALIBRATE_RUNNABLEMODEL_H

#include "compiler/calibrate/Session.h"

namespace demi::calibration {

struct RunnableModel {
  ExportedModel exported;
  /// Whether a node draws random numbers. Each new session draws the same ones.
  bool isRandom = false;
};

RunnableModel makeRunnable(ExportedModel exported);

} // namespace demi::calibration

#endif // DEMI_COMPILER_CALIBRATE_RUNNABLEMODEL_H
