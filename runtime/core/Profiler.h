//===- Profiler.h - Where the time of a run goes ----------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CORE_PROFILER_H
#define DEMI_RUNTIME_CORE_PROFILER_H

#include "runtime/core/Profile.h"

#include <chrono>
#include <memory>
#include <optional>

namespace demi {

/// Gathers the profiles of all entries, of however many programs, and a
/// timeline. Its size does not grow with the length of the run.
class Profiler {
public:
  using Clock = std::chrono::steady_clock;

  struct Event {
    enum class Kind { Step, Call, HostWork };

    Kind kind;
    std::string name;
    Clock::time_point start;
    double seconds;
    /// For a call: its place in `profiles`, and the time of each launch, if
    /// they were timed.
    size_t profile = 0;
    std::vector<double> launches = {};
  };
  struct Step {
    double seconds, secondsOutsideCalls;
    /// Places in `profiles`.
    std::vector<size_t> calls;
  };

  /// The timeline drops its oldest events to stay within so many events and
  /// launches, but never the latest call.
  static constexpr size_t timelineLength = 20000;

  /// Returns its place in `profiles`.
  size_t addProfile(std::shared_ptr<const Profile> profile);
  void addCall(size_t profile, Clock::time_point start, double seconds,
               std::span<const double> launches);
  /// The calls since `start` belong to it.
  void addStep(std::string name, Clock::time_point start,
               Clock::time_point end);
  void addHostWork(std::string name, Clock::time_point start,
                   Clock::time_point end);

  /// Each has had a call.
  const std::vector<std::shared_ptr<const Profile>> &profiles() const {
    return entries;
  }
  /// In the order of their ends.
  const std::deque<Event> &timeline() const { return events; }
  int64_t countSteps() const { return stepCount; }
  /// Among the latest steps, the calls of that which took the median time, and
  /// the median time outside calls.
  std::optional<Step> findTypicalStep() const;

private:
  struct Call {
    size_t profile;
    Clock::time_point start;
    double seconds;
  };

  void addEvent(Event event);

  std::vector<std::shared_ptr<const Profile>> entries;
  std::deque<Event> events;
  size_t timelineUsed = 0;
  std::vector<Call> callsSinceStep;
  std::deque<Step> latestSteps;
  int64_t stepCount = 0;
};

/// Puts its own lifetime on the timeline, unless `profiler` is null.
class HostWork {
public:
  HostWork(const std::shared_ptr<Profiler> &profiler, const char *name)
      : profiler(profiler.get()), name(name) {
    if (profiler)
      start = Profiler::Clock::now();
  }
  HostWork(const HostWork &) = delete;
  HostWork &operator=(const HostWork &) = delete;
  ~HostWork() {
    if (profiler)
      profiler->addHostWork(name, start, Profiler::Clock::now());
  }

private:
  Profiler *profiler;
  const char *name;
  Profiler::Clock::time_point start;
};

/// Takes the times of one entry from a back end to the profiler. With no
/// profiler it prints the entry's table at its own end, for `DEMI_PROFILE`.
class CallRecorder {
public:
  /// Whether a back end should time its launches.
  static bool isWanted(const Profiler *profiler);

  /// `implementations` and `decimals` are as for `Profile`.
  CallRecorder(const format::EntryT &entry,
               const std::vector<std::string> &implementations,
               std::shared_ptr<Profiler> profiler, int decimals);
  CallRecorder(const CallRecorder &) = delete;
  CallRecorder &operator=(const CallRecorder &) = delete;
  ~CallRecorder();

  /// `launches` is empty if only the whole call was timed, which the first
  /// must not be.
  void record(Profiler::Clock::time_point start, double seconds,
              std::span<const double> launches);
  void setOverhead(double seconds) { profile->setOverhead(seconds); }

private:
  std::shared_ptr<Profile> profile;
  std::shared_ptr<Profiler> profiler;
  size_t place = 0;
  int decimals;
};

inline double secondsBetween(Profiler::Clock::time_point start,
                             Profiler::Clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

} // namespace demi

#endif // DEMI_RUNTIME_CORE_PROFILER_H
