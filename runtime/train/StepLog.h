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
  /// `inputs` are names that a row may have to quote.
  StepLog(std::filesystem::path path, const std::vector<std::string> &inputs);
  StepLog(const StepLog &) = delete;
  StepLog &operator=(const StepLog &) = delete;
  ~StepLog();

  /// Keeps the rows of an earlier log up to that of `step`, and drops the rest.
  void resumeAfter(int64_t step);
  /// Allocates nothing, but to quote a node for the first time.
  void append(const StepResult &result, double milliseconds);
  /// Returns when the rows are on the disk.
  void sync();

private:
  [[noreturn]] void fail(int code) const;
  const std::string &jsonName(const std::string &name);
  void format(const StepResult &result, double milliseconds);

  std::filesystem::path path;
  std::map<std::string, std::string> jsonNames;
  std::string row;
  int file = -1;
};

/// An overflow's `cause`, `node` and `action`, in the log's words. The node is
/// empty if it is not known.
std::string_view spell(StepResult::Overflow cause);
const std::string &culpritOf(const StepResult &result);
std::string_view actionOf(const StepResult &result);
void addToRecord(RunRecord &record, const StepResult &result);

/// Whether `path` is the file that is open as `descriptor`.
bool isOpenAs(const std::filesystem::path &path, int descriptor);

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_STEPLOG_H
