//===- Evaluator.h - Loss and accuracy on held-out data ---------*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_EVALUATOR_H
#define DEMI_RUNTIME_TRAIN_EVALUATOR_H

#include "runtime/train/Samples.h"

namespace demi {

/// Sums over the terms of the loss.
struct Evaluation {
  double lossSum = 0, count = 0;
  /// For a classifier only.
  std::optional<double> correct;
  /// Samples that hold inf or NaN.
  int64_t leftOut = 0;

  double loss() const { return count > 0 ? lossSum / count : 0; }
};

/// Adds `weight` times the sums of the batch that has been staged.
void addEvaluation(Runtime &runtime, const format::EntryT &entry, double weight,
                   Evaluation &total);

/// Calls `action`, and leaves dropout's counter as it was: a model may draw
/// noise in evaluation too, which must not change training.
void keepingDropout(Runtime &runtime, const std::function<void()> &action);

/// Evaluates every sample once, whatever batch sizes the program has. Several
/// ranks share the work, and all get the whole result.
class Evaluator {
public:
  /// Checks all of the data. `name` is the program's; `batchSize` is taken if
  /// the program has it.
  Evaluator(Runtime &runtime, const std::string &name, DataFile &data,
            int64_t batchSize);

  Evaluation evaluate();

private:
  /// Those are the ones that are saved.
  void adoptFirstStatistics();
  /// On this rank's samples; the first leaves dropout's counter as it is.
  Evaluation evaluateQuietly();
  Evaluation evaluateAll();
  /// Each time anew, because training may replace the program.
  std::vector<const format::EntryT *> findEntries() const;

  Runtime &runtime;
  Peers peers;
  Samples samples;
  int64_t batchSize;
};

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_EVALUATOR_H
