//===- Commentary.h - Tells people how a run is going -----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CLI_COMMENTARY_H
#define DEMI_RUNTIME_CLI_COMMENTARY_H

#include "runtime/cli/CommandLine.h"
#include "runtime/cli/ProgressBar.h"
#include "runtime/train/Evaluator.h"

#include <array>

namespace demi {

class Commentary {
public:
  /// Prints the opening lines of a run that has taken `stepsTaken` before.
  Commentary(const Request &request, const Runtime &runtime,
             const BatchPlan &plan, int64_t stepsTaken);

  /// Allocates nothing for a clean step, but to draw the progress bar.
  void addStep(const StepResult &result, double seconds);
  /// Says why the step was skipped or taken again, unless that is routine or
  /// has been said often.
  void explain(const StepResult &result);
  /// After an epoch's last step, or the run's.
  void endEpoch(const std::optional<Evaluation> &evaluation);
  void warn(const std::string &warning);

  /// Sums up a run that has reached its end.
  void summarize();
  /// As `summarize`, for one that had reached it before it was resumed.
  void summarizeIdle(const std::optional<Evaluation> &evaluation);
  /// Prints the policy that keeps the nodes in FP32, if there are any.
  void suggestPolicy(const std::vector<std::string> &widened);

private:
  /// Sums over some steps.
  struct Tally {
    void add(const StepResult &result, double stepSeconds);

    int64_t steps = 0, samples = 0, skipped = 0;
    double seconds = 0, lossSum = 0, lossTerms = 0;
  };
  /// The steps that were skipped for one cause.
  struct Skips {
    int64_t count = 0, explained = 0;
    /// Where the first went wrong, as in "node 'x'". Empty if it is not known.
    std::string firstPlace;
  };

  Skips &skipsFor(StepResult::Overflow cause) {
    return skips[static_cast<size_t>(cause)];
  }
  /// A stream that the progress bar has made way on.
  std::ostream &console();
  void warnOfSkips();

  const Request &request;
  const BatchPlan &plan;
  ProgressBar bar;
  int64_t firstStep, lastStep;
  float lastScale = 1;
  Tally run, epoch;
  std::array<Skips, static_cast<size_t>(StepResult::Overflow::Data) + 1> skips;
};

} // namespace demi

#endif // DEMI_RUNTIME_CLI_COMMENTARY_H
