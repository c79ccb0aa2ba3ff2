//===- Nccl.cpp - A strict stand-in for NCCL ------------------------------===//
//
// Ranks are processes of one machine. They meet twice for each collective: on
// the host when it is called, as NCCL may in order to connect or to register
// memory, and on the device when it runs. Both times they must agree on all of
// it, down to the capture that it came from.
//
// With DEMI_STAND_IN_NCCL_FAILS_AT=N, the Nth collective to run never ends, and
// the communicator has an asynchronous error.
//
//===----------------------------------------------------------------------===//

#include "test/standin/StandIn.h"
#include "test/standin/nccl/Mailbox.h"

#include <nccl.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <fstream>
#include <memory>
#include <thread>

using namespace demi::standin;
namespace fs = std::filesystem;

struct ncclComm {
  int rank, size;
  fs::path folder;
  Mailbox host{folder / "host", rank, size};
  Mailbox device{folder / "device", rank, size};
  /// Every collective writes it, so the driver refuses two that are unordered.
  CUdeviceptr channels = 0;
  /// Each captured call has a copy, for as long as some graph holds it.
  std::shared_ptr<int> capturedCalls = std::make_shared<int>(0);
  int64_t runs = 0;
  std::atomic<ncclResult_t> error = ncclSuccess;
  std::atomic<bool> hasEnded = false;
};

namespace {

enum class Kind { AllReduce, ReduceScatter, AllGather };

struct Collective {
  Kind kind;
  Range source, destination;
  cudaDataType type;
  /// What all ranks must agree on.
  std::string signature;
};

} // namespace

static void nap() {
  std::this_thread::sleep_for(std::chrono::microseconds(500));
}

/// A letter is a signature, and then data. Returns each rank's data.
static std::vector<std::string> unseal(std::vector<std::string> letters,
                                       const ncclComm &comm) {
  auto signatureOf = [&](int rank) {
    return letters[rank].substr(0, letters[rank].find('\n'));
  };
  std::string own = signatureOf(comm.rank);
  for (int rank = 0; rank < comm.size; ++rank)
    require(signatureOf(rank) == own, "rank {} is at {}, but rank {} at {}",
            comm.rank, own, rank, signatureOf(rank));
  for (std::string &letter : letters)
    letter.erase(0, own.size() + 1);
  return letters;
}

static std::vector<std::string> meetOnHost(ncclComm &comm,
                                           const std::string &signature,
                                           const std::string &data = "") {
  comm.host.post(signature + "\n" + data);
  for (; !comm.hasEnded; nap())
    if (auto letters = comm.host.collect())
      return unseal(*letters, comm);
  throw Violation("");
}

/// Communicators are never freed, so one that has ended can be told.
static ncclComm &live(ncclComm_t comm) {
  require(comm && !comm->hasEnded, "the communicator is null or has ended");
  return *comm;
}

/// As on a ring: each part starts at the rank after its owner, and is rounded
/// at every hop.
static std::vector<float> reduce(const std::vector<std::vector<float>> &terms,
                                 cudaDataType type) {
  size_t size = terms.size(), count = terms.front().size();
  std::vector<float> sums(count);
  for (size_t i = 0; i < count; ++i) {
    size_t first = i * size / count + 1;
    sums[i] = terms[first % size][i];
    for (size_t hop = 1; hop < size; ++hop)
      sums[i] = roundTo(type, sums[i] + terms[(first + hop) % size][i]);
  }
  return sums;
}

static void deliver(const Collective &call, const ncclComm &comm,
                    const std::vector<std::string> &data) {
  std::vector<std::vector<float>> terms;
  std::vector<float> result;
  for (const std::string &bytes : data) {
    std::vector<float> &term = terms.emplace_back(bytes.size() / sizeof(float));
    std::memcpy(term.data(), bytes.data(), bytes.size());
    result.insert(result.end(), term.begin(), term.end());
  }
  if (call.kind != Kind::AllGather)
    result = reduce(terms, call.type);
  size_t count = call.destination.bytes / sizeOf(call.type);
  size_t first = call.kind == Kind::ReduceScatter ? comm.rank * count : 0;
  storeFloats(call.destination.address, call.type, result.data() + first,
              count);
}

static bool meetOnDevice(const Collective &call, ncclComm &comm) {
  if (comm.hasEnded)
    return true;
  if (comm.runs + 1 == setting("DEMI_STAND_IN_NCCL_FAILS_AT", 0)) {
    comm.error = ncclRemoteError;
    return false;
  }
  if (!comm.device.hasPosted()) {
    std::vector<float> values = loadFloats(call.source, call.type);
    comm.device.post(call.signature + "\n" +
                     std::string(reinterpret_cast<char *>(values.data()),
                                 values.size() * sizeof(float)));
  }
  std::optional<std::vector<std::string>> letters = comm.device.collect();
  if (!letters)
    return false;
  ++comm.runs;
  count("collective runs");
  deliver(call, comm, unseal(*letters, comm));
  return true;
}

static cudaDataType convert(ncclDataType_t type) {
  require(type == ncclFloat32 || type == ncclFloat16 || type == ncclBfloat16,
          "the stand-in lacks the data type {}", type);
  return type == ncclFloat32   ? CUDA_R_32F
         : type == ncclFloat16 ? CUDA_R_16F
                               : CUDA_R_16BF;
}

static ncclResult_t launch(const char *function, Kind kind, const void *from,
                           void *to, size_t count, ncclDataType_t dataType,
                           ncclRedOp_t op, ncclComm_t handle, CUstream stream) {
  return guard(function, ncclInvalidUsage, [&] {
    ncclComm &comm = live(handle);
    requireContext();
    require(op == ncclSum, "the stand-in only sums");
    cudaDataType type = convert(dataType);
    size_t part = count * sizeOf(type), whole = part * comm.size;
    Range source(from, kind == Kind::ReduceScatter ? whole : part);
    Range destination(to, kind == Kind::AllGather ? whole : part);
    require((source.address | destination.address) % sizeOf(type) == 0,
            "a buffer is misaligned");
    auto [outer, inner] = kind == Kind::AllGather
                              ? std::pair(destination, source)
                              : std::pair(source, destination);
    size_t offset = kind == Kind::AllReduce ? 0 : comm.rank * part;
    require(!outer.overlaps(inner) || inner.address == outer.address + offset,
            "the buffers overlap, but not as they must for a call in place");

    std::shared_ptr<int> captured =
        isCapturing(stream) ? comm.capturedCalls : nullptr;
    Collective call = {
        kind, source, destination, type,
        describe("{} of {} elements of type {}, {}", function, count, dataType,
                 captured ? describe("as captured call {}", ++*captured)
                          : "not captured")};
    meetOnHost(comm, call.signature);
    enqueue(stream, {function,
                     {source},
                     {destination, {comm.channels, 1}},
                     [captured] {},
                     /*microseconds=*/20,
                     [call, &comm] { return meetOnDevice(call, comm); }});
  });
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count,
                           ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  return launch(__func__, Kind::AllReduce, from, to, count, type, op, comm,
                stream);
}

ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count,
                               ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  return launch(__func__, Kind::ReduceScatter, from, to, count, type, op, comm,
                stream);
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count,
                           ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return launch(__func__, Kind::AllGather, from, to, count, type, ncclSum, comm,
                stream);
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  return guard(__func__, ncclSystemError, [&] {
    std::string folder = fs::temp_directory_path() / "demi-nccl-XXXXXX";
    require(mkdtemp(folder.data()), "cannot create {}", folder);
    *id = {};
    fs::path(folder).filename().string().copy(id->internal, sizeof *id - 1);
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t *handle, int size, ncclUniqueId id,
                              int rank) {
  return guard(__func__, ncclInvalidUsage, [&] {
    requireContext();
    forbidDuringCapture("creating a communicator");
    require(rank >= 0 && rank < size, "there is no rank {} of {}", rank, size);
    std::string name(id.internal, strnlen(id.internal, sizeof id));
    fs::path folder = fs::temp_directory_path() / name;
    require(name.starts_with("demi-nccl-") && fs::is_directory(folder),
            "the id is not one that ncclGetUniqueId has made");

    static auto &comms = *new std::vector<std::unique_ptr<ncclComm>>;
    ncclComm &comm = *comms.emplace_back(new ncclComm{rank, size, folder});
    std::string device = std::to_string(physicalDevice());
    require(
        std::ranges::count(
            meetOnHost(comm, describe("the start of {} ranks", size), device),
            device) == 1,
        "two ranks have the GPU {}", device);
    require(cuMemAlloc(&comm.channels, 1) == CUDA_SUCCESS, "");
    *handle = &comm;
  });
}

static bool isHeldByGraph(const ncclComm &comm) {
  return comm.capturedCalls.use_count() > 1;
}

/// The last rank to leave clears up.
static void leave(const ncclComm &comm) {
  std::ofstream(comm.folder / describe("left-{}", comm.rank));
  std::error_code ignored;
  for (int rank = 0; rank < comm.size; ++rank)
    if (!fs::exists(comm.folder / describe("left-{}", rank), ignored))
      return;
  fs::remove_all(comm.folder, ignored);
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  return guard(__func__, ncclInvalidUsage, [&] {
    ncclComm &comm = live(handle);
    require(!isHeldByGraph(comm),
            "this would hang, since a graph still holds one of its calls");
    require(cuMemFree(comm.channels) == CUDA_SUCCESS, "");
    meetOnHost(comm, "the end");
    comm.hasEnded = true;
    leave(comm);
  });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  return guard(__func__, ncclInvalidUsage, [&] {
    live(handle).hasEnded = true;
    leave(*handle);
    while (isHeldByGraph(*handle))
      nap();
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t *error) {
  return guard(__func__, ncclInvalidUsage,
               [&] { *error = live(handle).error; });
}

const char *ncclGetErrorString(ncclResult_t status) {
  return status == ncclSuccess       ? "no error"
         : status == ncclRemoteError ? "a remote process or the network failed"
         : status == ncclSystemError ? "a system call failed"
                                     : "invalid usage";
}
