//===- ProgressBar.h - A run's progress, on a terminal ----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CLI_PROGRESSBAR_H
#define DEMI_RUNTIME_CLI_PROGRESSBAR_H

#include "runtime/train/Trainer.h"

#include <chrono>

namespace demi {

/// Draws on standard error, and only if that is a terminal.
class ProgressBar {
public:
  /// The bar spans the steps after `stepsTaken`, whose pace it knows.
  ProgressBar(int64_t stepsTaken, int64_t steps, bool isWanted);
  ProgressBar(const ProgressBar &) = delete;
  ProgressBar &operator=(const ProgressBar &) = delete;
  ~ProgressBar();

  /// Redraws at most ten times a second.
  void show(const StepResult &result);
  /// Makes way for other text.
  void clear();

private:
  struct Bar;
  std::unique_ptr<Bar> bar;
  int64_t stepsTaken, steps;
  std::chrono::steady_clock::time_point nextDraw;
  bool isVisible = false;
};

} // namespace demi

#endif // DEMI_RUNTIME_CLI_PROGRESSBAR_H
