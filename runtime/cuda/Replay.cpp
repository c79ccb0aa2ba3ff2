//===- Replay.cpp - An entry's launches, as one graph ---------------------===//

#include "runtime/cuda/Replay.h"

#include "runtime/core/Launches.h"
#include "runtime/core/Profiler.h"
#include "runtime/cuda/Capture.h"
#include "runtime/format/Text.h"

#include <algorithm>
#include <cstdlib>
#include <nvtx3/nvToolsExt.h>

using namespace demi::format;

namespace demi::cuda {
namespace {

/// Names the work within it for NVIDIA's profilers.
struct NamedRange {
  explicit NamedRange(const char *name) { nvtxRangePushA(name); }
  NamedRange(const NamedRange &) = delete;
  NamedRange &operator=(const NamedRange &) = delete;
  ~NamedRange() { nvtxRangePop(); }
};

} // namespace

static void enqueueLaunch(const BoundLaunch &bound, CUstream stream) {
  std::string name;
  for (const std::string &node : bound.launch->nodes)
    name += (name.empty() ? "" : ", ") + escaped(node);
  if (name.empty())
    name = demi::describe(*bound.launch);
  NamedRange range(name.c_str());

  std::vector<CUdeviceptr> addresses;
  for (ByteRange buffer : bound.buffers)
    addresses.push_back(buffer.begin);
  blaming(*bound.launch,
          [&] { bound.op->enqueue(addresses, bound.workspace.begin, stream); });
}

static GraphExec captureChain(std::span<const BoundLaunch> launches,
                              CUstream stream) {
  Capture capture(stream);
  for (const BoundLaunch &launch : launches)
    enqueueLaunch(launch, stream);
  return capture.finish();
}

static Footprint footprintOf(const BoundLaunch &bound) {
  auto outputs = bound.buffers.begin() + bound.launch->inputs.size();
  Footprint footprint = {{bound.buffers.begin(), outputs},
                         {outputs, bound.buffers.end()}};
  footprint.writes.push_back(bound.workspace);
  // Collectives must run in one order on all ranks, so they all pretend to
  // write a byte that no buffer has.
  if (bound.launch->operation.AsCollective())
    footprint.writes.push_back({0, 1});
  return footprint;
}

/// A step has hundreds of kernels too small to fill the GPU. In a chain, each
/// would have it to itself.
static GraphExec captureOverlapped(std::span<const BoundLaunch> launches,
                                   CUstream stream) {
  std::vector<Footprint> footprints;
  for (const BoundLaunch &launch : launches)
    footprints.push_back(footprintOf(launch));
  std::vector<std::vector<size_t>> dependencies = findDependencies(footprints);

  Capture capture(stream);
  // The nodes that end each launch. One that adds none passes on those that it
  // waits for.
  std::vector<std::vector<CUgraphNode>> ends;
  auto waitFor = [&](std::span<const size_t> earlier) {
    std::vector<CUgraphNode> nodes;
    for (size_t launch : earlier)
      nodes.insert(nodes.end(), ends[launch].begin(), ends[launch].end());
    capture.setFrontier(std::move(nodes));
  };
  std::vector<size_t> leaves;
  for (size_t i = 0; i < launches.size(); ++i) {
    waitFor(dependencies[i]);
    enqueueLaunch(launches[i], stream);
    ends.push_back(capture.frontier());
    for (size_t earlier : dependencies[i])
      std::erase(leaves, earlier);
    leaves.push_back(i);
  }
  waitFor(leaves);
  return capture.finish();
}

namespace {

class GraphReplay final : public Replay {
public:
  GraphReplay(const EntryT &entry, GraphExec graph, CUstream stream)
      : name(EnumNameEntryKind(entry.kind)), graph(std::move(graph)),
        stream(stream) {}

  void enqueue() override {
    NamedRange range(name);
    driver().graphLaunch(graph.get(), stream);
  }

private:
  const char *name;
  GraphExec graph;
  CUstream stream;
};

/// Waits for each launch, so that a fault is laid to the one that caused it.
class EagerReplay final : public Replay {
public:
  EagerReplay(std::vector<BoundLaunch> launches, CUstream stream,
              std::function<void(const LaunchT &)> after)
      : launches(std::move(launches)), stream(stream), after(std::move(after)) {
  }

  void enqueue() override {
    for (const BoundLaunch &bound : launches) {
      enqueueLaunch(bound, stream);
      blaming(*bound.launch, [&] { driver().streamSynchronize(stream); });
      if (after)
        after(*bound.launch);
    }
  }

private:
  std::vector<BoundLaunch> launches;
  CUstream stream;
  std::function<void(const LaunchT &)> after;
};

/// A chain with an event after each launch. An event takes as long as a small
/// kernel, so every other call runs the chain without them, and the difference
/// is taken off. The times then add up to that of the plain chain.
class ProfiledReplay final : public Replay {
public:
  ProfiledReplay(const EntryT &entry, std::span<const BoundLaunch> launches,
                 CUstream stream, std::shared_ptr<Profiler> profiler);

  void enqueue() override;

private:
  struct Variant {
    GraphExec graph;
    double leastSeconds = std::numeric_limits<double>::infinity();
  };

  CUstream stream;
  std::optional<CallRecorder> recorder;
  /// Before the first launch, and after each.
  std::vector<Event> marks;
  Variant marked, plain;
  int64_t calls = 0;
};

} // namespace

ProfiledReplay::ProfiledReplay(const EntryT &entry,
                               std::span<const BoundLaunch> launches,
                               CUstream stream,
                               std::shared_ptr<Profiler> profiler)
    : stream(stream) {
  std::vector<std::string> implementations;
  marks.push_back(createEvent(CU_EVENT_DEFAULT));
  for (const BoundLaunch &launch : launches) {
    implementations.push_back(launch.op->implementation());
    marks.push_back(createEvent(CU_EVENT_DEFAULT));
  }
  recorder.emplace(entry, implementations, std::move(profiler), /*decimals=*/4);

  for (Variant *variant : {&marked, &plain}) {
    Capture capture(stream);
    for (size_t i = 0; i <= launches.size(); ++i) {
      if (variant == &marked || i == 0 || i == launches.size())
        driver().eventRecordWithFlags(marks[i].get(), stream,
                                      CU_EVENT_RECORD_EXTERNAL);
      if (i < launches.size())
        enqueueLaunch(launches[i], stream);
    }
    variant->graph = capture.finish();
  }
}

void ProfiledReplay::enqueue() {
  Variant &variant = calls++ % 2 == 0 ? marked : plain;
  // The timeline starts the call now, so its inputs must have arrived.
  driver().streamSynchronize(stream);
  Profiler::Clock::time_point start = Profiler::Clock::now();
  driver().graphLaunch(variant.graph.get(), stream);
  driver().streamSynchronize(stream);

  double seconds = secondsBetween(marks.front(), marks.back());
  std::vector<double> launches;
  for (size_t i = 0; &variant == &marked && i + 1 < marks.size(); ++i)
    launches.push_back(secondsBetween(marks[i], marks[i + 1]));
  recorder->record(start, seconds, launches);
  variant.leastSeconds = std::min(variant.leastSeconds, seconds);
  recorder->setOverhead(std::max(marked.leastSeconds - plain.leastSeconds, 0.) /
                        (marks.size() - 1));
}

std::unique_ptr<Replay>
createEagerReplay(std::vector<BoundLaunch> launches, CUstream stream,
                  std::function<void(const LaunchT &)> after) {
  return std::make_unique<EagerReplay>(std::move(launches), stream,
                                       std::move(after));
}

GraphForm chooseGraphForm() {
  const char *setting = std::getenv("DEMI_CUDA_GRAPH");
  std::string_view form = setting ? setting : "";
  if (!form.empty() && form != "chain" && form != "off")
    throw Error("DEMI_CUDA_GRAPH is " + quoted(form) +
                "\nnote: set it to 'chain' or 'off', or leave it unset");
  return form.empty()    ? GraphForm::Overlapped
         : form == "off" ? GraphForm::Off
                         : GraphForm::Chain;
}

std::unique_ptr<Replay> createReplay(const EntryT &entry,
                                     std::vector<BoundLaunch> launches,
                                     CUstream stream,
                                     std::shared_ptr<Profiler> profiler) {
  GraphForm form = chooseGraphForm();
  if ((form == GraphForm::Off && !profiler) || launches.empty())
    return createEagerReplay(std::move(launches), stream);
  if (CallRecorder::isWanted(profiler.get()))
    return std::make_unique<ProfiledReplay>(entry, launches, stream,
                                            std::move(profiler));
  return std::make_unique<GraphReplay>(
      entry,
      (form == GraphForm::Chain ? captureChain : captureOverlapped)(launches,
                                                                    stream),
      stream);
}

} // namespace demi::cuda
