//===- Nccl.cpp - NCCL, loaded on demand ----------------------------------===//

#include "runtime/cuda/Nccl.h"

#include "runtime/cuda/Replay.h"
#include "runtime/cuda/SharedLibrary.h"
#include "runtime/format/Buffer.h"
#include "runtime/format/Error.h"
#include "runtime/format/Text.h"
#include "runtime/ranks/Agreement.h"

#include <cstring>
#include <future>
#include <nccl.h>
#include <thread>

#define DEMI_NCCL_FUNCTIONS(X)                                                 \
  X(allGather, ncclAllGather)                                                  \
  X(allReduce, ncclAllReduce)                                                  \
  X(commAbort, ncclCommAbort)                                                  \
  X(commDestroy, ncclCommDestroy)                                              \
  X(commGetAsyncError, ncclCommGetAsyncError)                                  \
  X(commInitRank, ncclCommInitRank)                                            \
  X(getErrorString, ncclGetErrorString)                                        \
  X(getUniqueId, ncclGetUniqueId)                                              \
  X(reduceScatter, ncclReduceScatter)

using namespace demi::format;
using namespace std::chrono_literals;

namespace demi::cuda {
namespace {

class NcclCommunicator final : public Nccl {
public:
  NcclCommunicator(const Device &device, std::shared_ptr<Communicator> ranks);
  ~NcclCommunicator() override;

  bool isCaptured() const override { return usesGraphs; }
  void enqueue(const CollectiveCall &call, CUstream stream) override;
  void supervise(const std::function<void()> &action) override;
  void await(const Event &event) override;
  void abort() override;

private:
  void check(ncclResult_t status, const std::string &activity) const;
  void requireNotAborted() const;
  void waitUntil(const std::function<bool()> &isDone);
  void abortAndWait();

#define DEMI_DECLARE(member, symbol) decltype(&symbol) member;
  DEMI_NCCL_FUNCTIONS(DEMI_DECLARE)
#undef DEMI_DECLARE

  Context context;
  std::shared_ptr<Communicator> ranks;
  bool usesGraphs;
  ncclComm_t comm = nullptr;
  /// Valid once an abort has begun.
  std::future<ncclResult_t> aborted;
};

} // namespace

/// NCCL would find it too, but only say that it is being used wrongly.
static void requireOwnGpu(const Device &device, const Peers &peers) {
  struct Claim {
    CUuuid gpu;
    int ordinal;
  } own = {{}, device.ordinal};
  driver().deviceGetUuid(&own.gpu, device.handle);
  std::vector<Claim> claims = peers.gather(own);
  for (size_t later = 0; later < claims.size(); ++later)
    for (size_t earlier = 0; earlier < later; ++earlier)
      if (std::memcmp(&claims[earlier].gpu, &claims[later].gpu,
                      sizeof(CUuuid)) == 0)
        throw Error("ranks " + std::to_string(earlier) + " and " +
                    std::to_string(later) + " would share GPU " +
                    std::to_string(claims[earlier].ordinal) +
                    " of their machine, which NCCL does not allow\nnote: start "
                    "at most one rank for each GPU, and leave --device out");
}

NcclCommunicator::NcclCommunicator(const Device &device,
                                   std::shared_ptr<Communicator> ranks)
    : context(device), ranks(std::move(ranks)) {
  Peers peers(this->ranks);
  requireOwnGpu(device, peers);
  usesGraphs = peers.any(chooseGraphForm() != GraphForm::Off);
  SharedLibrary library("libnccl.so.2", "NCCL 2 for several GPUs",
                        "install NCCL for CUDA 13");
#define DEMI_RESOLVE(member, symbol)                                           \
  member = library.get<decltype(member)>(#symbol);
  DEMI_NCCL_FUNCTIONS(DEMI_RESOLVE)
#undef DEMI_RESOLVE

  ncclUniqueId id = {};
  if (peers.isFirst())
    check(getUniqueId(&id), "starting");
  id = peers.followFirst(id);
  // Until then there is nothing to abort.
  ncclComm_t joined = nullptr;
  supervise([&] {
    check(commInitRank(&joined, peers.size(), id, peers.rank()),
          "connecting the GPUs");
  });
  comm = joined;
}

NcclCommunicator::~NcclCommunicator() {
  // An orderly end waits for the other ranks, which know of no exception here.
  if (aborted.valid() || std::uncaught_exceptions() > 0)
    abortAndWait();
  else
    supervise(
        [this, last = std::exchange(comm, nullptr)] { commDestroy(last); });
}

void NcclCommunicator::check(ncclResult_t status,
                             const std::string &activity) const {
  if (status != ncclSuccess)
    throw Error("NCCL failed while " + activity + ": " +
                escaped(getErrorString(status)) +
                "\nnote: NCCL_DEBUG=WARN prints NCCL's reason");
}

void NcclCommunicator::requireNotAborted() const {
  if (aborted.valid())
    throw Error("the GPUs' exchange has been given up, after an earlier error");
}

void NcclCommunicator::enqueue(const CollectiveCall &call, CUstream stream) {
  ncclDataType_t type = call.type == ElementType::F16    ? ncclFloat16
                        : call.type == ElementType::BF16 ? ncclBfloat16
                                                         : ncclFloat32;
  void *from = asPointer(call.source.begin);
  void *to = asPointer(call.destination.begin);
  // NCCL counts one rank's part.
  size_t count = std::min(call.source.size(), call.destination.size()) /
                 elementBytes(call.type);
  check(call.kind == CollectiveKind::AllGather
            ? allGather(from, to, count, type, comm, stream)
            : (call.kind == CollectiveKind::AllReduce ? allReduce
                                                      : reduceScatter)(
                  from, to, count, type, ncclSum, comm, stream),
        std::string("queueing ") + EnumNameCollectiveKind(call.kind));
}

void NcclCommunicator::waitUntil(const std::function<bool()> &isDone) {
  if (ranks)
    return ranks->waitUntil(isDone, [this] { abortAndWait(); });
  while (!isDone())
    std::this_thread::yield();
}

void NcclCommunicator::supervise(const std::function<void()> &action) {
  requireNotAborted();
  std::future<void> outcome = std::async(std::launch::async, [&] {
    ContextScope scope(context);
    action();
  });
  waitUntil([&] { return outcome.wait_for(0s) == std::future_status::ready; });
  outcome.get();
}

void NcclCommunicator::await(const Event &event) {
  using Clock = std::chrono::steady_clock;
  requireNotAborted();
  CUresult status = CUDA_ERROR_NOT_READY;
  ncclResult_t failure = ncclSuccess;
  Clock::time_point lastSound;
  waitUntil([&] {
    // The likely cause is another rank, which may have more to tell.
    if (failure != ncclSuccess)
      return Clock::now() - lastSound > 2s;
    lastSound = Clock::now();
    status = driver().eventQuery.unchecked(event.get());
    if (ncclResult_t asked = commGetAsyncError(comm, &failure))
      failure = asked;
    return failure == ncclSuccess && status != CUDA_ERROR_NOT_READY;
  });
  if (failure != ncclSuccess || status != CUDA_SUCCESS)
    abort();
  check(failure, "exchanging with the other GPUs");
  cuda::check(status, driver().eventQuery.name);
}

// NCCL's kernels stop at once, but the call returns only when the graphs that
// hold them are gone.
void NcclCommunicator::abort() {
  if (!comm || aborted.valid())
    return;
  std::packaged_task task(commAbort);
  aborted = task.get_future();
  std::thread(std::move(task), comm).detach();
}

void NcclCommunicator::abortAndWait() {
  abort();
  if (aborted.valid())
    aborted.wait_for(1s);
}

std::shared_ptr<Nccl> joinNccl(const Device &device,
                               const std::shared_ptr<Communicator> &ranks) {
  if (!ranks)
    return std::make_shared<NcclCommunicator>(device, nullptr);
  // A process is one rank of one job, on one GPU.
  static std::weak_ptr<Nccl> shared;
  std::shared_ptr<Nccl> nccl = shared.lock();
  if (!nccl)
    shared = nccl = std::make_shared<NcclCommunicator>(device, ranks);
  return nccl;
}

} // namespace demi::cuda
