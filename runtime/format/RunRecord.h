//===- RunRecord.h - How a training run went, for a report ------*- C++ -*-===//

#ifndef DEMI_RUNTIME_FORMAT_RUNRECORD_H
#define DEMI_RUNTIME_FORMAT_RUNRECORD_H

#include <cstdint>
#include <string>
#include <vector>

namespace demi {

/// The finite magnitudes above zero in some tensors. Both are 0 if there were
/// none.
struct Magnitudes {
  double smallest = 0, largest = 0;
};

/// What a step stores for one node, on one batch.
struct LayerRange {
  std::string node;
  /// The gradients are scaled, as they are stored.
  Magnitudes values, gradients;
  /// Whether any of each are stored in half.
  bool hasHalfValues = false, hasHalfGradients = false;
};

struct RunRecord {
  struct Step {
    int64_t step = 0;
    float loss = 0, learningRate = 0, lossScale = 1, gradientNorm = 0;
  };
  /// A step that overflowed, in the log's words.
  struct Event {
    int64_t step = 0;
    std::string cause, node, action;
  };

  std::vector<Step> steps;
  std::vector<Event> events;
  /// On the last batch, in the order of the forward pass.
  std::vector<LayerRange> layers;
  /// The nodes that the run widened, and a policy file that keeps them so.
  std::vector<std::string> widened;
  std::string policy;
  std::vector<std::string> warnings;
};

} // namespace demi

#endif // DEMI_RUNTIME_FORMAT_RUNRECORD_H
