//===- Profiling.cpp - What --profile prints and writes -------------------===//

#include "runtime/cli/Profiling.h"

#include "runtime/cli/Outputs.h"
#include "runtime/cli/ProfileSummary.h"
#include "runtime/cli/Quantities.h"
#include "runtime/cli/Ranks.h"
#include "runtime/cli/TraceFile.h"
#include "runtime/format/Text.h"

#include <iostream>

namespace demi {

static Findings examine(const Runtime &runtime) {
  const Profiler &profiler = *runtime.options().profile;
  Roofline roofline;
  try {
    roofline = measureRoofline(runtime, profiler);
  } catch (const Error &error) {
    std::cerr << "warning: the profile has no roofline, since the machine's "
                 "rates could not be measured: "
              << error.what() << "\n";
  }
  std::optional<DeviceUse> gpu = runtime.deviceUse();
  return {profiler, roofline,
          gpu ? gpu->name : formatCount(runtime.threads(), "thread")};
}

void reportProfile(const Request &request, const Runtime &runtime) {
  if (!request.profile || !writesFiles(request))
    return;
  // An earlier trace at that path is worth more than an empty one.
  if (!runtime.options().profile->findTypicalStep()) {
    std::cerr << "warning: no step has run, so there is no profile\n";
    return;
  }
  Findings findings = examine(runtime);
  std::ostream &console = consoleFor(request);
  summarizeProfile(findings,
                   request.command == Request::Command::Run ? "call" : "step",
                   console);
  writeTrace(findings, *request.profile);
  console << "Wrote " << escaped(request.profile->string())
          << ": a trace for Perfetto" << std::endl;
}

void profileCalls(const Request &request, Runtime &runtime,
                  const format::EntryT &entry) {
  if (!request.profile)
    return;
  using Clock = Profiler::Clock;
  constexpr int leastCalls = 3, mostCalls = 50;
  // Otherwise each call would copy the inputs to a GPU, and the outputs back.
  runtime.releaseViews();
  Clock::time_point enough = Clock::now() + std::chrono::seconds(1);
  for (int call = 1;
       call <= leastCalls || (call <= mostCalls && Clock::now() < enough);
       ++call) {
    Clock::time_point start = Clock::now();
    runtime.call(entry);
    runtime.options().profile->addStep("call " + std::to_string(call), start,
                                       Clock::now());
  }
  reportProfile(request, runtime);
}

} // namespace demi
