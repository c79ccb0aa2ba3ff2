//===- CudaBackend.cpp - Runs programs on an NVIDIA GPU -------------------===//

#include "runtime/cuda/CudaBackend.h"

#include "runtime/core/Launches.h"
#include "runtime/cuda/Collectives.h"
#include "runtime/cuda/KernelModule.h"
#include "runtime/cuda/Pipeline.h"
#include "runtime/cuda/Tuner.h"
#include "runtime/format/Architecture.h"

#include <algorithm>
#include <sched.h>
#include <unordered_map>

using namespace demi::format;

namespace demi::cuda {
namespace {

constexpr size_t mebibyte = size_t{1} << 20;
/// How many of a library's suggestions are timed.
constexpr size_t tunedCandidates = 12;
/// What NVIDIA recommends for cuBLASLt on its largest GPUs.
constexpr size_t productWorkspaceBytes = 32 * mebibyte;
/// Work space beyond the largest need, so that library calls can overlap.
constexpr size_t spareWorkspaceBytes = 96 * mebibyte;

/// Everything that lives in the context, which must be current to create, use
/// or destroy it.
struct Residents {
  Residents(const Program &program, const Device &device,
            const RuntimeOptions &options);
  ~Residents() {
    collectives.windDown();
    driver().streamSynchronize.unchecked(stream.get());
  }

  std::unique_ptr<Operator> createOperator(const LaunchT &launch, Tuner &tuner);
  Operator &operatorFor(const LaunchT &launch, Tuner &tuner);
  void assignWorkspaces(std::vector<BoundLaunch> &launches);
  std::vector<BoundLaunch> bind(const EntryT &entry);

  bool deterministic;
  size_t candidates;
  Stream stream;
  /// Null unless the program needs them.
  std::shared_ptr<Blas> blas;
  std::shared_ptr<Dnn> dnn;
  KernelModule kernels;
  Arenas arenas;
  Pipeline pipeline;
  Collectives collectives;
  /// Entries share the last one. Graphs hold addresses, so when an entry needs
  /// a larger one, the others stay.
  std::vector<std::pair<DeviceMemory, size_t>> workspaces;
  /// By `operatorKey`.
  std::unordered_map<std::string, std::unique_ptr<Operator>> operators;
  std::vector<std::unique_ptr<Replay>> replays;
};

class CudaBackend final : public Backend {
public:
  CudaBackend(const Program &program, const Device &device,
              const RuntimeOptions &options);
  ~CudaBackend() override {
    ContextScope scope(context);
    residents.reset();
  }

  int threads() const override { return hostThreads; }
  std::optional<DeviceUse> deviceUse() const override;

  std::byte *address(const BufferT &buffer) override {
    ContextScope scope(context);
    residents->collectives.awaitAll();
    return residents->arenas.view(buffer);
  }
  void releaseViews() override {
    ContextScope scope(context);
    residents->arenas.releaseViews();
  }

  std::unique_ptr<Executable> instantiate(const EntryT &entry) override;
  bool keepsExecutables(const DescriptionT &added) const override {
    return residents->arenas.holdsScratchOf(added);
  }
  void extend(const Program &added, uint64_t stateBegin) override;
  void run(Replay &replay) {
    ContextScope scope(context);
    residents->arenas.handToDevice();
    replay.enqueue();
    residents->collectives.mark(Collectives::directSlot);
    residents->collectives.awaitAll();
    residents->arenas.handToHost();
  }

  int queueDepth() const override { return Pipeline::depth; }
  std::byte *stagedInput(int slot, const EntryT &entry, size_t input) override {
    ContextScope scope(context);
    residents->collectives.await(slot);
    return residents->pipeline.stagedInput(slot, entry, input);
  }
  void submit(int slot, const EntryT &entry, Executable &executable) override;
  void trace(int slot, const EntryT &entry, Executable &executable,
             const Runtime::Observer &observe) override;
  void wait(int slot) override {
    ContextScope scope(context);
    residents->collectives.await(slot);
    residents->pipeline.wait(slot);
  }
  float scalar(int slot, const BufferT &buffer) override {
    return residents->pipeline.scalar(slot, buffer);
  }

private:
  Device device;
  Context context;
  int hostThreads;
  std::shared_ptr<Profiler> profiler;
  std::optional<Residents> residents;
};

struct CudaExecutable final : Executable {
  CudaExecutable(CudaBackend &backend, Replay &replay,
                 std::vector<BoundLaunch> launches)
      : backend(backend), replay(replay), launches(std::move(launches)) {}

  void run() override { backend.run(replay); }

  CudaBackend &backend;
  Replay &replay;
  /// For tracing.
  std::vector<BoundLaunch> launches;
};

} // namespace

static bool uses(const Program &program, Operation operation) {
  return std::ranges::any_of(
      program.description.entries, [&](const auto &entry) {
        return std::ranges::any_of(entry->launches, [&](const auto &launch) {
          return launch->operation.type == operation;
        });
      });
}

static std::shared_ptr<Dnn> loadDnnIfNeeded(const Program &program,
                                            const Device &device) {
  if (!uses(program, Operation::Convolution) &&
      !uses(program, Operation::Attention))
    return nullptr;
#ifdef DEMI_HAS_CUDNN
  return loadDnn(device, program.description.deterministic);
#else
  throw Error("the program has convolutions or fused attention, and this build "
              "of the runtime has no cuDNN\nnote: build it with the headers of "
              "cuDNN 9 and cudnn-frontend");
#endif
}

Residents::Residents(const Program &program, const Device &device,
                     const RuntimeOptions &options)
    : deterministic(program.description.deterministic),
      candidates(options.autotune && !deterministic ? tunedCandidates : 1),
      stream(createStream()),
      blas(uses(program, Operation::MatMul) ? loadBlas(device) : nullptr),
      dnn(loadDnnIfNeeded(program, device)), kernels(program),
      arenas(program.description, stream.get()),
      pipeline(program.description, arenas, stream.get()),
      collectives(program.description, device, options.ranks, arenas,
                  stream.get()) {}

std::unique_ptr<Operator> Residents::createOperator(const LaunchT &launch,
                                                    Tuner &tuner) {
  const OperationUnion &operation = launch.operation;
  if (const KernelT *kernel = operation.AsKernel())
    return kernels.createOperator(*kernel, launch);
  // What is left are sums and copies. Of nothing, or into nothing, they are
  // zeros.
  auto isEmpty = [](const auto &buffer) { return byteCount(*buffer) == 0; };
  if (std::ranges::any_of(launch.inputs, isEmpty) || isEmpty(launch.outputs[0]))
    return createZeroFill(launch);
  if (operation.AsCopy())
    return createCopy(launch);

  std::unique_ptr<Operator> op;
  if (const MatMulT *matMul = operation.AsMatMul())
    op = createMatMul(*blas, *matMul, launch,
                      {candidates, productWorkspaceBytes});
#ifdef DEMI_HAS_CUDNN
  // A deterministic choice cannot depend on what else is using the GPU.
  size_t free = SIZE_MAX, total = 0;
  if (!op && !deterministic)
    driver().memGetInfo(&free, &total);
  // A convolution has no need of a large one, but attention's gradient does.
  if (const ConvolutionT *convolution = operation.AsConvolution())
    op = createConvolution(*dnn, *convolution, launch,
                           {candidates, std::min(free / 2, 1024 * mebibyte)});
  else if (const AttentionT *attention = operation.AsAttention())
    op = createAttention(*dnn, *attention, launch, {candidates, free});
#endif
  tuner.tune(*op, launch);
  return op;
}

Operator &Residents::operatorFor(const LaunchT &launch, Tuner &tuner) {
  if (launch.operation.AsCollective())
    return collectives.operatorFor(launch);
  std::unique_ptr<Operator> &op = operators[operatorKey(launch)];
  if (!op)
    blaming(launch, [&] { op = createOperator(launch, tuner); });
  return *op;
}

/// Launches take turns around one ring of memory. Two that meet there share
/// bytes, and so wait for each other like any others.
void Residents::assignWorkspaces(std::vector<BoundLaunch> &launches) {
  size_t largest = 0, total = 0;
  for (const BoundLaunch &launch : launches) {
    largest = std::max(largest, aligned(launch.op->workspaceBytes()));
    total += aligned(launch.op->workspaceBytes());
  }
  if (largest == 0)
    return;
  if (workspaces.empty() || workspaces.back().second < largest) {
    size_t bytes = std::min(total, largest + spareWorkspaceBytes);
    if (DeviceMemory memory = tryAllocate(bytes); memory.get())
      workspaces.emplace_back(std::move(memory), bytes);
    else
      workspaces.emplace_back(allocate(largest, "the libraries' work space"),
                              largest);
  }

  const auto &[ring, ringBytes] = workspaces.back();
  size_t offset = 0;
  for (BoundLaunch &launch : launches) {
    size_t bytes = aligned(launch.op->workspaceBytes());
    if (bytes == 0)
      continue;
    if (offset + bytes > ringBytes)
      offset = 0;
    launch.workspace = {ring.get() + offset, ring.get() + offset + bytes};
    offset += bytes;
  }
}

std::vector<BoundLaunch> Residents::bind(const EntryT &entry) {
  collectives.awaitAll();
  if (entry.kind == EntryKind::Train || entry.kind == EntryKind::Accumulate ||
      entry.kind == EntryKind::Exchange)
    pipeline.reserve();
  std::vector<BoundLaunch> launches;
  {
    Tuner tuner(stream.get());
    for (const auto &launch : entry.launches) {
      launches.push_back({launch.get(), &operatorFor(*launch, tuner), {}});
      for (const auto *buffers : {&launch->inputs, &launch->outputs})
        for (const auto &buffer : *buffers)
          launches.back().buffers.push_back(arenas.rangeOf(*buffer));
    }
  }
  assignWorkspaces(launches);
  return launches;
}

/// They only copy batches, and a few use up the memory's bandwidth.
static int chooseHostThreads(const RuntimeOptions &options) {
  constexpr int enough = 8;
  cpu_set_t cores;
  if (options.threads > 0)
    return options.threads;
  int sharers = options.ranks ? options.ranks->place().coreSharers : 1;
  return sched_getaffinity(0, sizeof cores, &cores) == 0
             ? std::clamp(CPU_COUNT(&cores) / sharers, 1, enough)
             : enough;
}

CudaBackend::CudaBackend(const Program &program, const Device &device,
                         const RuntimeOptions &options)
    : device(device), context(device), hostThreads(chooseHostThreads(options)),
      profiler(options.profile) {
  ContextScope scope(context);
  residents.emplace(program, device, options);
}

std::optional<DeviceUse> CudaBackend::deviceUse() const {
  size_t bytes = residents->arenas.size() + residents->pipeline.deviceBytes();
  for (const auto &workspace : residents->workspaces)
    bytes += workspace.second;
  return DeviceUse{device.describe(), bytes};
}

std::unique_ptr<Executable> CudaBackend::instantiate(const EntryT &entry) {
  ContextScope scope(context);
  std::vector<BoundLaunch> launches = residents->bind(entry);
  Replay &replay = *residents->replays.emplace_back(
      createReplay(entry, launches, residents->stream.get(), profiler));
  return std::make_unique<CudaExecutable>(*this, replay, std::move(launches));
}

void CudaBackend::submit(int slot, const EntryT &entry,
                         Executable &executable) {
  ContextScope scope(context);
  residents->collectives.await(slot);
  residents->pipeline.submit(slot, entry,
                             static_cast<CudaExecutable &>(executable).replay);
  residents->collectives.mark(slot);
}

void CudaBackend::trace(int slot, const EntryT &entry, Executable &executable,
                        const Runtime::Observer &observe) {
  ContextScope scope(context);
  residents->collectives.awaitAll();
  CUstream stream = residents->stream.get();
  std::vector<std::byte> copy;
  Runtime::Peek peek = [&](const BufferT &buffer) {
    ByteRange range = residents->arenas.rangeOf(buffer);
    copy.resize(std::max(copy.size(), range.size()));
    if (range.size() > 0)
      driver().memcpyDtoHAsync(copy.data(), range.begin, range.size(), stream);
    driver().streamSynchronize(stream);
    return std::span(copy).first(range.size());
  };
  std::unique_ptr<Replay> replay = createEagerReplay(
      static_cast<CudaExecutable &>(executable).launches, stream,
      [&](const LaunchT &launch) { observe(launch, peek); });
  residents->pipeline.submit(slot, entry, *replay);
}

int findArchitecture(int device) { return Device(device).architecture; }

static void checkArchitecture(const DescriptionT &description,
                              const Device &device) {
  if (device.architecture < *parseArchitecture(description.features.front())) {
    constexpr int oldestSupported = 75, oldestWithBF16 = 80;
    std::string remedy = "compile the model with '--target cuda:sm_" +
                         std::to_string(device.architecture) + "'";
    if (device.architecture < oldestSupported)
      remedy = "demi runs on GPUs from sm_75 on";
    else if (device.architecture < oldestWithBF16 &&
             description.precision == "bf16")
      remedy += " and '--precision fp16', since bf16 needs sm_80";
    throw Error("the program needs a GPU of " + description.features.front() +
                " or later, and " + device.describe() +
                " is older\nnote: " + remedy);
  }
}

void CudaBackend::extend(const Program &added, uint64_t stateBegin) {
  checkArchitecture(added.description, device);
  ContextScope scope(context);
  Residents &own = *residents;
  driver().streamSynchronize(own.stream.get());
  if (!keepsExecutables(added.description)) {
    own.replays.clear();
    own.workspaces.clear();
  }
  if (!own.blas && uses(added, Operation::MatMul))
    own.blas = loadBlas(device);
  if (!own.dnn)
    own.dnn = loadDnnIfNeeded(added, device);
  Module code = KernelModule::load(added);
  own.arenas.extend(added.description, stateBegin);
  own.kernels.add(std::move(code));
  own.pipeline.extend(added.description);
}

std::unique_ptr<Backend> createBackend(const Program &program,
                                       const RuntimeOptions &options) {
  Device device(options.device);
  checkArchitecture(program.description, device);
  return std::make_unique<CudaBackend>(program, device, options);
}

} // namespace demi::cuda
