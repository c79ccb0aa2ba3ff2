//===- ProfileSummary.h - A profile, for people -----------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CLI_PROFILESUMMARY_H
#define DEMI_RUNTIME_CLI_PROFILESUMMARY_H

#include "runtime/core/Roofline.h"

#include <ostream>

namespace demi {

/// A profiler that has seen a step, and the machine that took it.
struct Findings {
  /// Sums over some launches, each at its median time.
  struct Cost {
    void add(const Cost &other);
    /// 1 for launches that are as fast as the machine allows.
    double rooflineShare() const {
      return seconds > 0 ? rooflineSeconds / seconds : 0;
    }

    int64_t launches = 0;
    double seconds = 0, rooflineSeconds = 0, flops = 0, bytes = 0;
  };

  Cost costOf(const Profile &profile, size_t launch) const;
  /// Of all its launches.
  Cost costOf(const Profiler::Step &step) const;

  const Profiler &profiler;
  Roofline roofline;
  /// As in "2 threads".
  std::string device;
};

/// Prints the typical step by kind of launch, and its slowest launches. `noun`
/// is what to call a step.
void summarizeProfile(const Findings &findings, const std::string &noun,
                      std::ostream &text);

} // namespace demi

#endif // DEMI_RUNTIME_CLI_PROFILESUMMARY_H
