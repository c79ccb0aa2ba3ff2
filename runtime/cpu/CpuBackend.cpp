//===- CpuBackend.cpp - Runs programs on this processor -------------------===//

#include "runtime/cpu/CpuBackend.h"

#include "runtime/core/Launches.h"
#include "runtime/core/Profile.h"
#include "runtime/core/Work.h"
#include "runtime/cpu/KernelLibrary.h"
#include "runtime/cpu/Operator.h"
#include "runtime/cpu/Pages.h"
#include "runtime/cpu/Threads.h"
#include "runtime/format/Accumulators.h"
#include "runtime/format/CpuFeatures.h"
#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

#include <algorithm>
#include <cstdio>
#include <optional>
#include <set>
#include <unordered_map>

using namespace demi::format;

namespace demi::cpu {
namespace {

/// An operator and the addresses of its buffers.
struct BoundLaunch {
  Operator *op;
  std::vector<void *> buffers;
};

class CpuExecutable final : public Executable {
public:
  CpuExecutable(const EntryT &entry, std::vector<BoundLaunch> boundLaunches,
                const Pages &workspace, int threads)
      : launches(std::move(boundLaunches)), workspace(workspace),
        threads(threads) {
    if (!Profile::isRequested())
      return;
    std::vector<std::string> implementations;
    implementations.reserve(launches.size());
    for (const BoundLaunch &launch : launches)
      implementations.push_back(launch.op->implementation());
    profile.emplace(entry, implementations);
  }

  ~CpuExecutable() override {
    if (profile)
      std::fputs(profile->table().c_str(), stderr);
  }

  void run() override {
    using Clock = std::chrono::steady_clock;
    TeamScope team(threads);
    FlushDenormalsScope flushDenormals;
    for (size_t i = 0; i < launches.size(); ++i) {
      Clock::time_point start = profile ? Clock::now() : Clock::time_point();
      launches[i].op->run(launches[i].buffers.data(), workspace.data());
      if (profile)
        profile->record(i, Clock::now() - start);
    }
  }

  void runLaunch(size_t index) {
    TeamScope team(threads);
    FlushDenormalsScope flushDenormals;
    launches[index].op->run(launches[index].buffers.data(), workspace.data());
  }

private:
  std::vector<BoundLaunch> launches;
  /// The back end's, which moves when a later entry needs more of it.
  const Pages &workspace;
  int threads;
  std::optional<Profile> profile;
};

class CpuBackend final : public Backend {
public:
  CpuBackend(const Program &program, int threads)
      : teamSize(threads), kernels(program),
        state(program.description.state_bytes),
        scratch(program.description.scratch_bytes) {}

  int threads() const override { return teamSize; }

  std::byte *address(const BufferT &buffer) override {
    return (buffer.arena == Arena::State ? state : scratch).data() +
           buffer.offset;
  }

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
  std::unique_ptr<Operator> createOperator(const LaunchT &launch) const;

  int teamSize;
  KernelLibrary kernels;
  Pages state, scratch;
  /// Launches run one at a time, so they all share it.
  Pages workspace{0};
  /// By `operatorKey`.
  std::unordered_map<std::string, std::unique_ptr<Operator>> operators;
};

} // namespace

std::unique_ptr<Operator>
CpuBackend::createOperator(const LaunchT &launch) const {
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
    return createMatMul(*matMul, launch);
  if (const ConvolutionT *convolution = operation.AsConvolution())
    return createConvolution(*convolution, launch);
  if (const ScatterAddT *scatterAdd = operation.AsScatterAdd())
    return createScatterAdd(*scatterAdd, launch);
  return createCopy(launch);
}

std::unique_ptr<Executable> CpuBackend::instantiate(const EntryT &entry) {
  // oneDNN divides a primitive's work among the threads when it creates it.
  TeamScope team(teamSize);
  std::vector<BoundLaunch> launches;
  size_t workspaceBytes = 0;
  for (const auto &launch : entry.launches) {
    std::unique_ptr<Operator> &op = operators[operatorKey(*launch)];
    if (!op)
      blaming(*launch, [&] { op = createOperator(*launch); });
    workspaceBytes = std::max(workspaceBytes, op->workspaceBytes());

    BoundLaunch &bound = launches.emplace_back();
    bound.op = op.get();
    for (const auto *buffers : {&launch->inputs, &launch->outputs})
      for (const auto &buffer : *buffers)
        bound.buffers.push_back(address(*buffer));
  }
  if (workspaceBytes > workspace.size())
    workspace = Pages(workspaceBytes);
  return std::make_unique<CpuExecutable>(entry, std::move(launches), workspace,
                                         teamSize);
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

std::unique_ptr<Backend> createBackend(const Program &program, int threads) {
  const DescriptionT &description = program.description;
  checkFeatures(description);
  checkFitsInMemory(stateBytesInUse(description) + description.scratch_bytes);
  if (threads == 0 && isTooSmallToShare(description))
    threads = 1;
  return std::make_unique<CpuBackend>(program, chooseTeamSize(threads));
}

} // namespace demi::cpu
