//===- Profiler.cpp - Where the time of a run goes ------------------------===//

#include "runtime/core/Profiler.h"

#include <cstdlib>
#include <iostream>

namespace demi {

size_t Profiler::addProfile(std::shared_ptr<const Profile> profile) {
  entries.push_back(std::move(profile));
  return entries.size() - 1;
}

void Profiler::addEvent(Event event) {
  // A call that is too long counts for less, so that it and its step both fit.
  auto roomFor = [](const Event &event) {
    return std::min(1 + event.launches.size(), timelineLength / 2);
  };
  timelineUsed += roomFor(event);
  events.push_back(std::move(event));
  for (; timelineUsed > timelineLength; events.pop_front())
    timelineUsed -= roomFor(events.front());
}

void Profiler::addCall(size_t profile, Clock::time_point start, double seconds,
                       std::span<const double> launches) {
  callsSinceStep.push_back({profile, start, seconds});
  addEvent({Event::Kind::Call, entries[profile]->title(), start, seconds,
            profile, std::vector(launches.begin(), launches.end())});
}

void Profiler::addStep(std::string name, Clock::time_point start,
                       Clock::time_point end) {
  double seconds = secondsBetween(start, end);
  Step step{seconds, seconds, {}};
  for (const Call &call : callsSinceStep) {
    if (call.start < start)
      continue;
    step.calls.push_back(call.profile);
    // A GPU has a clock of its own.
    step.secondsOutsideCalls -=
        std::min(call.seconds, step.secondsOutsideCalls);
  }
  callsSinceStep.clear();
  addEvent({Event::Kind::Step, std::move(name), start, seconds});
  ++stepCount;
  // Bad data ends a step before its first call.
  if (step.calls.empty())
    return;
  latestSteps.push_back(std::move(step));
  if (latestSteps.size() > Profile::keptCalls)
    latestSteps.pop_front();
}

void Profiler::addHostWork(std::string name, Clock::time_point start,
                           Clock::time_point end) {
  addEvent({Event::Kind::HostWork, std::move(name), start,
            secondsBetween(start, end)});
}

std::optional<Profiler::Step> Profiler::findTypicalStep() const {
  if (latestSteps.empty())
    return std::nullopt;
  Step step = findMedian(latestSteps, &Step::seconds);
  step.secondsOutsideCalls =
      findMedian(latestSteps, &Step::secondsOutsideCalls).secondsOutsideCalls;
  return step;
}

bool CallRecorder::isWanted(const Profiler *profiler) {
  const char *setting = std::getenv("DEMI_PROFILE");
  return profiler || (setting && *setting && std::string_view(setting) != "0");
}

CallRecorder::CallRecorder(const format::EntryT &entry,
                           const std::vector<std::string> &implementations,
                           std::shared_ptr<Profiler> profiler, int decimals)
    : profile(std::make_shared<Profile>(entry, implementations)),
      profiler(std::move(profiler)), decimals(decimals) {}

CallRecorder::~CallRecorder() {
  if (!profiler)
    std::cerr << profile->table(decimals);
}

void CallRecorder::record(Profiler::Clock::time_point start, double seconds,
                          std::span<const double> launches) {
  bool isFirst = profile->calls() == 0;
  if (isFirst || !launches.empty())
    profile->record(launches);
  if (!profiler)
    return;
  if (isFirst)
    place = profiler->addProfile(profile);
  profiler->addCall(place, start, seconds, launches);
}

} // namespace demi
