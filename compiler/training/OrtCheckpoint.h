//===- OrtCheckpoint.h - ONNX Runtime's checkpoint files --------*- C++ -*-===//

#ifndef DEMI_COMPILER_TRAINING_ORTCHECKPOINT_H
#define DEMI_COMPILER_TRAINING_ORTCHECKPOINT_H

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <map>

namespace demi {

struct OrtCheckpoint {
  /// Throws errors that do not yet name the file. Whether a tensor's data fits
  /// its shape is left to `TensorStore`.
  static OrtCheckpoint read(const std::filesystem::path &path);

  using Tensors = std::map<std::string, onnx::TensorProto>;
  /// Trainable or frozen: the training model says which.
  Tensors weights;
  /// For each weight, the optimizer's state, if it was saved.
  std::map<std::string, Tensors> moments;
  int64_t updates = 0;
  /// Zero if it was not saved.
  float rate = 0;
};

} // namespace demi

#endif // DEMI_COMPILER_TRAINING_ORTCHECKPOINT_H
