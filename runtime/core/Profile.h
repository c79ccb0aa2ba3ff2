//===- Profile.h - Where the time of an entry goes --------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CORE_PROFILE_H
#define DEMI_RUNTIME_CORE_PROFILE_H

#include "runtime/format/Program.h"

#include <chrono>
#include <limits>
#include <string>
#include <vector>

namespace demi {

/// What a launch does, as in "matmul.tn bf16[64, 8] bf16[64, 4] -> f32[8, 4]".
std::string describe(const format::LaunchT &launch);

/// The times of an entry's launches, over all its calls.
class Profile {
public:
  /// Whether the environment variable `DEMI_PROFILE` asks for profiles.
  static bool isRequested();

  /// `implementations` names the code that does each launch. Milliseconds are
  /// printed with `decimals` places.
  Profile(const format::EntryT &entry,
          const std::vector<std::string> &implementations, int decimals = 3);

  void record(size_t launch, std::chrono::duration<double> time);
  /// Takes what measuring cost off each time recorded so far.
  void discount(std::chrono::duration<double> overhead);
  /// A line for each launch, then totals by kind. Empty if nothing has run.
  std::string table() const;

private:
  struct Row {
    std::string kind, details;
    double flops = 0, bytes = 0;
    int64_t calls = 0;
    double totalSeconds = 0;
    double leastSeconds = std::numeric_limits<double>::infinity();
  };

  std::string title;
  int decimals;
  std::vector<Row> rows;
};

} // namespace demi

#endif // DEMI_RUNTIME_CORE_PROFILE_H
