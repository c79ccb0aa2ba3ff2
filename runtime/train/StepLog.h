//===- StepLog.h - One JSON object per step ---------------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_STEPLOG_H
#define DEMI_RUNTIME_TRAIN_STEPLOG_H

#include "runtime/train/Trainer.h"

#include <filesystem>

namespace demi {

/// Unlike other outputs, the log grows in place, so that it can be watched and
/// outlives a crash. It holds whole rows only, and is not touched until the
/// first.
class StepLog {
public:
  /// `inputs` are the names that a row may have to quote.
  StepLog(std::filesystem::path path, const std::vector<std::string> &inputs);
  StepLog(const StepLog &) = delete;
  StepLog &operator=(const StepLog &) = delete;
  ~StepLog();

  /// Allocates nothing.
  void append(const StepResult &result, double milliseconds);

private:
  void format(const StepResult &result, double milliseconds);

  std::filesystem::path path;
  std::map<std::string, std::string> jsonNames;
  std::string row;
  int file = -1;
};

/// The name of the cause in the log.
std::string_view spell(StepResult::Overflow cause);

/// Whether `path` is the file that is open as `descriptor`.
bool isOpenAs(const std::filesystem::path &path, int descriptor);

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_STEPLOG_H
