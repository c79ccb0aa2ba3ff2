//===- CpuBackend.cpp - Runs programs on this processor -------------------===//

#include "runtime/cpu/CpuBackend.h"

#include "runtime/core/Launches.h"
#include "runtime/core/Profiler.h"
#include "runtime/core/Work.h"
#include "runtime/cpu/Exchanges.h"
#include "runtime/cpu/KernelLibrary.h"
#include "runtime/cpu/Operator.h"
#include "runtime/cpu/PackedWeights.h"
#include "runtime/cpu/Pages.h"
#include "runtime/cpu/Threads.h"
#include "runtime/cpu/attention/Attention.h"
#include "runtime/format/Accumulators.h"
#include "runtime/format/CpuFeatures.h"
#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>

using namespace demi::format;

namespace demi::cpu {
namespace {

/// An operator and the addresses of its buffers.
struct BoundLaunch {
  /// Null for a collective.
  Operator *op = nullptr;
  std::vector<void *> buffers;
  /// If there is one, it stands for this launch and maybe some that follow.
  std::optional<KernelRun> kernels;
};

class CpuExecutable final : public Executable {
public:
  CpuExecutable(const EntryT &entry, std::vector<BoundLaunch> boundLaunches,
                Exchanges exchanges, const Pages &workspace, int threads,
                std::shared_ptr<Profiler> profiler, PackedWeights &packed)
      : launches(std::move(boundLaunches)), exchanges(std::move(exchanges)),
        workspace(workspace), threads(threads), packed(packed),
        spoils(PackedWeights::isSpoiledBy(entry)) {
    if (!CallRecorder::isWanted(profiler.get()))
      return;
    std::vector<std::string> implementations;
    implementations.reserve(launches.size());
    for (const BoundLaunch &launch : launches)
      implementations.push_back(launch.op ? launch.op->implementation()
                                          : "mpi");
    recorder.emplace(entry, implementations, std::move(profiler),
                     /*decimals=*/3);
  }

  void run() override {
    TeamScope team(threads);
    FlushDenormalsScope flushDenormals;
    packed.beginCall(spoils);
    if (recorder)
      return runTimed();
    for (size_t i = 0; i < launches.size();)
      i += startFrom(i);
    exchanges.finish();
  }

  void runLaunch(size_t index) {
    TeamScope team(threads);
    FlushDenormalsScope flushDenormals;
    if (index == 0)
      packed.beginCall(spoils);
    start(index);
    exchanges.finish();
  }

private:
  void start(size_t index) {
    exchanges.reach(index);
    if (const BoundLaunch &launch = launches[index]; launch.op)
      launch.op->run(launch.buffers.data(), workspace.data());
  }

  /// Returns how many launches it has started.
  size_t startFrom(size_t index) {
    std::optional<KernelRun> &kernels = launches[index].kernels;
    if (!kernels) {
      start(index);
      return 1;
    }
    exchanges.reach(index);
    kernels->run();
    return kernels->size();
  }

  void runTimed() {
    using Clock = Profiler::Clock;
    std::vector<double> seconds(launches.size());
    Clock::time_point began = Clock::now(), last = began;
    for (size_t i = 0; i < launches.size(); ++i) {
      startFrom(i);
      // Otherwise a collective's time would count for whatever runs beside it.
      exchanges.finish();
      Clock::time_point now = Clock::now();
      seconds[i] = secondsBetween(std::exchange(last, now), now);
    }
    recorder->record(began, secondsBetween(began, last), seconds);
  }

  std::vector<BoundLaunch> launches;
  Exchanges exchanges;
  /// The back end's, which moves when a later entry needs more of it.
  const Pages &workspace;
  int threads;
  PackedWeights &packed;
  bool spoils;
  std::optional<CallRecorder> recorder;
};

class CpuBackend final : public Backend {
public:
  CpuBackend(const Program &program, const RuntimeOptions &options)
      : requestedThreads(options.threads), ranks(options.ranks),
        profiler(options.profile), teamSize(chooseTeamFor(program.description)),
        kernels(program), scratch(program.description.scratch_bytes) {
    state.emplace(0, program.description.state_bytes);
    packedWeights.survey(program.description);
  }

  int threads() const override { return teamSize; }

  std::byte *address(const BufferT &buffer) override {
    if (buffer.arena == Arena::Scratch)
      return scratch.data() + buffer.offset;
    const auto &[begin, pages] = *std::prev(state.upper_bound(buffer.offset));
    return pages.data() + (buffer.offset - begin);
  }

  bool keepsExecutables(const DescriptionT &added) const override {
    return added.scratch_bytes <= scratch.size() &&
           chooseTeamFor(added) <= teamSize;
  }
  void extend(const Program &added, uint64_t stateBegin) override;

  std::unique_ptr<Executable> instantiate(const EntryT &entry) override;

  void trace(int slot, const EntryT &entry, Executable &executable,
             const Runtime::Observer &observe) override {
    Runtime::Peek peek = [this](const BufferT &buffer) {
      return std::span(address(buffer), byteCount(buffer));
    };
    for (size_t i = 0; i < entry.launches.size(); ++i) {
      static_cast<CpuExecutable &>(executable).runLaunch(i);
      observe(*entry.launches[i], peek);
    }
  }

private:
  std::unique_ptr<Operator> createOperator(const LaunchT &launch,
                                           PackedWeights *packed) const;
  void joinKernels(const EntryT &entry, std::span<BoundLaunch> launches);
  int chooseTeamFor(const DescriptionT &description) const;

  int requestedThreads;
  std::shared_ptr<Communicator> ranks;
  std::shared_ptr<Profiler> profiler;
  int teamSize;
  KernelLibrary kernels;
  /// What each compilation brought, by its first offset.
  std::map<uint64_t, Pages> state;
  Pages scratch;
  /// Launches run one at a time, so they all share it.
  Pages workspace{0};
  PackedWeights packedWeights;
  /// By `operatorKey`, and by whether they keep their weights.
  std::unordered_map<std::string, std::unique_ptr<Operator>> operators;
};

} // namespace

std::unique_ptr<Operator>
CpuBackend::createOperator(const LaunchT &launch, PackedWeights *packed) const {
  const OperationUnion &operation = launch.operation;
  if (const KernelT *kernel = operation.AsKernel())
    return kernels.createOperator(*kernel);
  if (const PoolT *pool = operation.AsPool())
    return createPool(*pool, launch);

  // What is left are sums and copies. Of nothing, or into nothing, they are
  // zeros.
  auto isEmpty = [](const auto &buffer) { return byteCount(*buffer) == 0; };
  if (std::ranges::any_of(launch.inputs, isEmpty) || isEmpty(launch.outputs[0]))
    return createZeroFill(launch);
  if (const MatMulT *matMul = operation.AsMatMul())
    return createMatMul(*matMul, launch, packed);
  if (const AttentionT *attention = operation.AsAttention())
    return createAttention(*attention, launch);
  if (const ConvolutionT *convolution = operation.AsConvolution())
    return createConvolution(*convolution, launch, packed);
  if (const ScatterAddT *scatterAdd = operation.AsScatterAdd())
    return createScatterAdd(*scatterAdd, launch);
  if (operation.AsLookup())
    return createLookup(launch);
  if (operation.AsNumberRows())
    return createNumberRows(launch);
  return createCopy(launch);
}

static Footprint footprintOf(const LaunchT &launch,
                             std::span<void *const> addresses) {
  Footprint footprint;
  auto address = addresses.begin();
  for (auto [buffers, ranges] : {std::pair(&launch.inputs, &footprint.reads),
                                 std::pair(&launch.outputs, &footprint.writes)})
    for (const auto &buffer : *buffers) {
      auto begin = reinterpret_cast<uintptr_t>(*address++);
      ranges->push_back({begin, begin + byteCount(*buffer)});
    }
  return footprint;
}

void CpuBackend::joinKernels(const EntryT &entry,
                             std::span<BoundLaunch> launches) {
  // A profile times each launch, and collectives move on only between two.
  bool keepsApart = CallRecorder::isWanted(profiler.get()) ||
                    std::ranges::any_of(entry.launches, [](const auto &launch) {
                      return launch->operation.AsCollective();
                    });
  for (size_t first = 0; first < launches.size();) {
    std::vector<KernelRun::Kernel> run;
    for (size_t i = first; i < (keepsApart ? first + 1 : launches.size());
         ++i) {
      const LaunchT &launch = *entry.launches[i];
      const KernelT *kernel = launch.operation.AsKernel();
      if (!kernel)
        break;
      run.push_back({kernels.find(*kernel), kernel->tasks, launches[i].buffers,
                     footprintOf(launch, launches[i].buffers)});
    }
    first +=
        run.empty()
            ? 1
            : launches[first].kernels.emplace(std::move(run), teamSize).size();
  }
}

std::unique_ptr<Executable> CpuBackend::instantiate(const EntryT &entry) {
  // oneDNN divides a primitive's work among the threads when it creates it.
  TeamScope team(teamSize);
  std::vector<BoundLaunch> launches;
  launches.reserve(entry.launches.size());
  size_t workspaceBytes = 0;
  bool spoils = PackedWeights::isSpoiledBy(entry);
  for (const auto &launch : entry.launches) {
    BoundLaunch &bound = launches.emplace_back();
    if (launch->operation.AsCollective())
      continue;
    PackedWeights *packed =
        !spoils && packedWeights.suits(*launch) ? &packedWeights : nullptr;
    std::unique_ptr<Operator> &op =
        operators[operatorKey(*launch) + (packed ? "packed" : "")];
    if (!op)
      blaming(*launch, [&] { op = createOperator(*launch, packed); });
    workspaceBytes = std::max(workspaceBytes, op->workspaceBytes());

    bound.op = op.get();
    for (const auto *buffers : {&launch->inputs, &launch->outputs})
      for (const auto &buffer : *buffers)
        bound.buffers.push_back(address(*buffer));
  }
  joinKernels(entry, launches);
  if (workspaceBytes > workspace.size())
    workspace = Pages(workspaceBytes);
  Exchanges exchanges(entry, ranks.get(), [this](const BufferT &buffer) {
    return address(buffer);
  });
  return std::make_unique<CpuExecutable>(entry, std::move(launches),
                                         std::move(exchanges), workspace,
                                         teamSize, profiler, packedWeights);
}

static void checkFeatures(const DescriptionT &description) {
  // The back end's own vector code needs these.
  std::set<std::string> needed = {"avx2", "f16c", "fma"};
  needed.insert(description.features.begin(), description.features.end());
  std::string missing;
  for (const std::string &feature : needed)
    if (!hostHasFeature(feature))
      missing += (missing.empty() ? "" : ", ") + escaped(feature);
  if (!missing.empty())
    throw Error("the program needs CPU features that this machine lacks: " +
                missing + "\nnote: " +
                (hostHasFeature("avx2")
                     ? "compile the model on this machine, or anywhere with "
                       "'--target cpu:avx2'"
                     : "demi runs on processors with AVX2 or later"));
}

/// Whether the launches are so short that threads would only wait for each
/// other, which on a busy machine takes a hundred times as long as the work.
static bool isTooSmallToShare(const DescriptionT &description) {
  // About what one core does in the time that it takes threads to meet.
  constexpr double briefFlops = 1e6, briefBytes = 2e5;
  return std::ranges::all_of(description.entries, [](const auto &entry) {
    double work = 0;
    for (const auto &launch : entry->launches)
      work +=
          countFlops(*launch) / briefFlops + countBytes(*launch) / briefBytes;
    return work <= entry->launches.size();
  });
}

int CpuBackend::chooseTeamFor(const DescriptionT &description) const {
  if (requestedThreads == 0 && isTooSmallToShare(description))
    return 1;
  Communicator::Place place = ranks ? ranks->place() : Communicator::Place();
  return chooseTeamSize(requestedThreads, place.coreSharers, place.localSize);
}

static void checkMachine(const DescriptionT &description) {
  checkFeatures(description);
  checkFitsInMemory(stateBytesInUse(description) + description.scratch_bytes);
}

void CpuBackend::extend(const Program &added, uint64_t stateBegin) {
  const DescriptionT &description = added.description;
  checkMachine(description);
  std::optional<Pages> newState, newScratch;
  if (description.state_bytes > stateBegin)
    newState.emplace(description.state_bytes - stateBegin);
  if (description.scratch_bytes > scratch.size())
    newScratch.emplace(description.scratch_bytes);
  int threads = chooseTeamFor(description);
  kernels.add(added);
  packedWeights.survey(description);

  if (newState)
    state.insert_or_assign(stateBegin, std::move(*newState));
  if (newScratch)
    scratch = std::move(*newScratch);
  if (threads > teamSize) {
    teamSize = threads;
    operators.clear();
  }
}

std::unique_ptr<Backend> createBackend(const Program &program,
                                       const RuntimeOptions &options) {
  checkMachine(program.description);
  return std::make_unique<CpuBackend>(program, options);
}

} // namespace demi::cpu
