//===- Streams.cpp - Streams, events and capture --------------------------===//
//
// Work runs only when the host waits for it, so a host that reads a result or
// reuses a buffer too early sees wrong data. Vector clocks say what is ordered
// before what, and unordered work must not conflict.
//
//===----------------------------------------------------------------------===//

#include "test/standin/driver/Graph.h"

#include <algorithm>
#include <list>
#include <optional>
#include <thread>
#include <utility>

using namespace demi::standin;

namespace {

/// For each stream, by its number, how much of its work has come before.
class Clock {
public:
  void tick(int stream) { ++counts[stream]; }
  void join(const Clock &other) {
    for (auto [stream, count] : other.counts)
      counts[stream] = std::max(counts[stream], count);
  }
  bool includes(const Clock &other) const {
    return std::ranges::all_of(other.counts, [&](auto entry) {
      auto own = counts.find(entry.first);
      return own != counts.end() && own->second >= entry.second;
    });
  }

private:
  std::map<int, int64_t> counts;
};

struct Capture {
  uint64_t id;
  CUstreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  /// The first is where it began.
  std::vector<CUstream> streams = {};
  std::shared_ptr<CUgraph_st> graph = std::make_shared<CUgraph_st>();
  bool isRuined = false;
};

/// A point in a stream, or else in a capture.
struct Position {
  Clock clock;
  std::shared_ptr<Capture> capture;
  std::vector<CUgraphNode> dependencies;
};

struct Pending {
  Work work;
  Clock clock;
};

struct Timeline {
  /// In the order of submission, which respects every dependency.
  std::list<Pending> pending;
  std::vector<std::shared_ptr<Capture>> captures;
  int64_t microseconds = 0;
  int streamsMade = 0;
  uint64_t capturesMade = 0;
};

} // namespace

struct CUstream_st : Position {
  int number;
};

struct CUevent_st : Position {
  bool isTimed;
  std::optional<int64_t> microseconds;
};

static Timeline &timeline = *new Timeline;
static auto &streams = *new Handles<CUstream_st>("stream");
static auto &events = *new Handles<CUevent_st>("event");

void demi::standin::releaseStreams() {
  timeline = {};
  streams.clear();
  events.clear();
}

static CUstream_st &streamOf(CUstream handle) {
  if (!handle || handle == CU_STREAM_LEGACY) {
    forbidDuringCapture("using the legacy stream");
    throw Violation("the stand-in has no legacy stream",
                    CUDA_ERROR_INVALID_HANDLE);
  }
  return *streams.get(handle);
}

[[noreturn]] static void ruin(Capture &capture, const std::string &cause,
                              CUresult status) {
  capture.isRuined = true;
  throw Violation(cause, status);
}

static void requireIntact(const Capture &capture) {
  if (capture.isRuined)
    throw Violation("", CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

static bool hasEnded(const Capture &capture) { return capture.streams.empty(); }

void demi::standin::forbidDuringCapture(std::string_view what) {
  withLock([&] {
    for (const auto &capture : timeline.captures)
      if (capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
          (capture->mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL &&
           capture->thread == std::this_thread::get_id()))
        ruin(*capture, describe("{} is forbidden during a capture", what),
             CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  });
}

bool demi::standin::isCapturing(CUstream stream) {
  bool capturing = false;
  withLock([&] { capturing = streamOf(stream).capture != nullptr; });
  return capturing;
}

void demi::standin::requireCapturing(CUgraph graph) {
  for (const auto &capture : timeline.captures)
    if (capture->graph.get() == graph)
      return requireIntact(*capture);
  throw Violation("the stand-in adds nodes only to a capture's graph");
}

bool demi::standin::tryToPerform(const Work &work) {
  try {
    if (work.isReady && !work.isReady())
      return false;
    work.run();
    timeline.microseconds += work.microseconds;
    return true;
  } catch (const Violation &fault) {
    faultDevice(work.name, fault);
  }
}

/// Runs the work that comes before `clock`, and no other, as far as it is
/// ready.
static bool tryToFinish(const Clock &clock) {
  bool isBlocked = false;
  timeline.pending.remove_if([&](const Pending &next) {
    if (isBlocked || !clock.includes(next.clock))
      return false;
    isBlocked = !tryToPerform(next.work);
    return !isBlocked;
  });
  return !isBlocked;
}

static void finish(const Clock &clock) {
  while (!tryToFinish(clock))
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void demi::standin::finishAllWork() {
  Clock all;
  for (const Pending &pending : timeline.pending)
    all.join(pending.clock);
  finish(all);
}

void demi::standin::submit(CUstream handle, Work work) {
  CUstream_st &stream = streamOf(handle);
  if (stream.capture) {
    requireIntact(*stream.capture);
    auto &nodes = stream.capture->graph->nodes;
    nodes.push_back(std::make_shared<CUgraphNode_st>(
        CUgraphNode_st{nodes.size(), std::move(work), stream.dependencies}));
    stream.dependencies = {nodes.back().get()};
    return;
  }
  for (const Pending &earlier : timeline.pending) {
    if (stream.clock.includes(earlier.clock))
      continue;
    std::string conflict = findConflict(earlier.work, work);
    require(conflict.empty(), "no event orders two streams, but {}", conflict);
  }
  stream.clock.tick(stream.number);
  timeline.pending.push_back({std::move(work), stream.clock});
}

void demi::standin::enqueue(CUstream stream, Work work) {
  withLock([&] {
    requireContext();
    for (const auto *ranges : {&work.reads, &work.writes})
      for (Range range : *ranges)
        hostView(range);
    submit(stream, std::move(work));
  });
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  return call(__func__, [&] {
    require(flags <= CU_STREAM_NON_BLOCKING, "{} are no flags", flags);
    *stream = streams.add();
    (*stream)->number = timeline.streamsMade++;
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return call(__func__, [&] {
    require(!isCapturing(stream), "the stream is still capturing");
    streams.remove(stream);
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return call(__func__, [&] {
    CUstream_st &stream = streamOf(handle);
    if (stream.capture)
      ruin(*stream.capture, "synchronizing is forbidden during a capture",
           CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    forbidDuringCapture("synchronizing");
    finish(stream.clock);
  });
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  return call(__func__, [&] {
    require(!(flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)),
            "the stand-in lacks the flags {}", flags);
    *event = events.add();
    (*event)->isTimed = !(flags & CU_EVENT_DISABLE_TIMING);
  });
}

CUresult cuEventDestroy(CUevent event) {
  return call(__func__, [&] { events.remove(event); });
}

void demi::standin::attachEvent(CUevent event, CUstream stream) {
  static_cast<Position &>(*events.get(event)) = streamOf(stream);
}

static void record(CUevent handle, CUstream stream, unsigned flags) {
  Work stamp = {"an event",
                {},
                {},
                [event = events.get(handle)] {
                  event->microseconds = timeline.microseconds;
                },
                /*microseconds=*/0};
  if (flags == CU_EVENT_RECORD_EXTERNAL) {
    if (!isCapturing(stream))
      throw Violation("only a capture records external events",
                      CUDA_ERROR_ILLEGAL_STATE);
    submit(stream, std::move(stamp));
    stream->dependencies.front()->event = handle;
    return;
  }
  require(flags == CU_EVENT_RECORD_DEFAULT, "{} are no flags", flags);
  if (isCapturing(stream))
    requireIntact(*stream->capture);
  else
    submit(stream, std::move(stamp));
  attachEvent(handle, stream);
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return call(__func__, [&] { record(event, stream, 0); });
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream,
                                unsigned flags) {
  return call(__func__, [&] { record(event, stream, flags); });
}

/// An event that a capture recorded stands for an edge, and never happens.
static const CUevent_st &realEvent(CUevent handle) {
  const CUevent_st &event = *events.get(handle);
  if (event.capture)
    ruin(*event.capture, "the event was last recorded in a capture",
         CUDA_ERROR_CAPTURED_EVENT);
  return event;
}

CUresult cuEventSynchronize(CUevent handle) {
  return call(__func__, [&] {
    const CUevent_st &event = realEvent(handle);
    forbidDuringCapture("synchronizing");
    finish(event.clock);
  });
}

CUresult cuEventQuery(CUevent handle) {
  return call(__func__, [&] {
    const CUevent_st &event = realEvent(handle);
    forbidDuringCapture("querying");
    if (!tryToFinish(event.clock))
      throw Violation("", CUDA_ERROR_NOT_READY);
  });
}

static int64_t timeOf(CUevent handle) {
  const CUevent_st &event = realEvent(handle);
  for (const Pending &pending : timeline.pending)
    if (event.clock.includes(pending.clock))
      throw Violation("nothing has waited for the event", CUDA_ERROR_NOT_READY);
  if (!event.isTimed || !event.microseconds)
    throw Violation("the event has no time", CUDA_ERROR_INVALID_HANDLE);
  return *event.microseconds;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  return call(__func__,
              [&] { *milliseconds = (timeOf(end) - timeOf(start)) / 1e3f; });
}

static void addDependency(CUstream_st &stream, CUgraphNode node) {
  if (!std::ranges::count(stream.dependencies, node))
    stream.dependencies.push_back(node);
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent eventHandle,
                           unsigned flags) {
  return call(__func__, [&] {
    require(flags == 0, "the stand-in takes no flags");
    CUstream_st &stream = streamOf(handle);
    const CUevent_st &event = *events.get(eventHandle);
    if (!event.capture) {
      if (stream.capture)
        ruin(*stream.capture, "a capture waits for an uncaptured event",
             CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
      return stream.clock.join(event.clock);
    }
    require(!hasEnded(*event.capture), "the event's capture has ended");
    if (stream.capture && stream.capture != event.capture)
      ruin(*stream.capture, "a capture waits for another capture's event",
           CUDA_ERROR_STREAM_CAPTURE_MERGE);
    requireIntact(*event.capture);
    if (!stream.capture) {
      stream.capture = event.capture;
      stream.capture->streams.push_back(handle);
    }
    for (CUgraphNode node : event.dependencies)
      addDependency(stream, node);
  });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return call(__func__, [&] {
    CUstream_st &stream = streamOf(handle);
    if (stream.capture)
      throw Violation("the stream is capturing already",
                      CUDA_ERROR_ILLEGAL_STATE);
    stream.capture =
        std::make_shared<Capture>(Capture{++timeline.capturesMade, mode});
    stream.capture->streams = {handle};
    timeline.captures.push_back(stream.capture);
  });
}

static Capture &captureOf(const CUstream_st &stream) {
  if (!stream.capture)
    throw Violation("the stream is not capturing", CUDA_ERROR_ILLEGAL_STATE);
  return *stream.capture;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
  return call(__func__, [&] {
    *graph = nullptr;
    CUstream_st &origin = streamOf(handle);
    if (captureOf(origin).streams.front() != handle)
      ruin(*origin.capture, "the capture began in another stream",
           CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    std::shared_ptr<Capture> capture = origin.capture;
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        capture->thread != std::this_thread::get_id())
      ruin(*capture, "the capture began in another thread",
           CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);

    std::vector<bool> isJoined =
        capture->graph->findAncestors(origin.dependencies);
    bool allJoined = true;
    for (CUstream stream : std::exchange(capture->streams, {})) {
      for (CUgraphNode node : std::exchange(stream->dependencies, {}))
        allJoined &= isJoined[node->index];
      stream->capture = nullptr;
    }
    std::erase(timeline.captures, capture);
    requireIntact(*capture);
    if (!allJoined)
      throw Violation("a forked stream has not joined the first again",
                      CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    *graph = publish(std::move(capture->graph));
  });
}

CUresult cuStreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus *status,
                                cuuint64_t *id, CUgraph *graph,
                                const CUgraphNode **dependencies,
                                const CUgraphEdgeData **edges, size_t *size) {
  return call(__func__, [&] {
    require(status, "the status is required");
    require(dependencies || !edges, "edge data needs the dependencies too");
    const CUstream_st &stream = streamOf(handle);
    *status = !stream.capture            ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream.capture->isRuined ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                         : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
      return;
    static thread_local std::vector<CUgraphEdgeData> plainEdges;
    plainEdges.resize(stream.dependencies.size());
    auto give = [](auto *place, auto value) {
      if (place)
        *place = value;
    };
    give(id, stream.capture->id);
    give(graph, stream.capture->graph.get());
    give(dependencies, stream.dependencies.data());
    give(edges, plainEdges.data());
    give(size, stream.dependencies.size());
  });
}

CUresult cuStreamUpdateCaptureDependencies(CUstream handle, CUgraphNode *nodes,
                                           const CUgraphEdgeData *edges,
                                           size_t size, unsigned flags) {
  return call(__func__, [&] {
    CUstream_st &stream = streamOf(handle);
    requireIntact(captureOf(stream));
    require(flags <= CU_STREAM_SET_CAPTURE_DEPENDENCIES && !edges,
            "the stand-in lacks edge data, and the flags {}", flags);
    // `nodes` may be the very array that is about to change.
    std::vector<CUgraphNode> added(nodes, nodes + size);
    for (CUgraphNode node : added) {
      require(std::ranges::count(stream.capture->graph->nodes, node,
                                 &std::shared_ptr<CUgraphNode_st>::get),
              "a dependency is no node of this capture");
      require(std::ranges::count(added, node) == 1, "a dependency is repeated");
    }
    if (flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES)
      stream.dependencies.clear();
    for (CUgraphNode node : added)
      addDependency(stream, node);
  });
}
