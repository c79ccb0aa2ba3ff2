//===- Collectives.cpp - A program's exchanges among GPUs -----------------===//

#include "runtime/cuda/Collectives.h"

#include "runtime/core/Gpus.h"
#include "runtime/cuda/Capture.h"
#include "runtime/format/Error.h"

#include <algorithm>

using namespace demi::format;

namespace demi::cuda {
namespace {

/// Any collective among one rank.
class LoneCollective final : public Operator {
public:
  explicit LoneCollective(const CollectiveCall &call) : call(call) {}

  void enqueue(std::span<const CUdeviceptr>, CUdeviceptr,
               CUstream stream) override {
    if (call.source != call.destination && call.source.size() > 0)
      driver().memcpyDtoDAsync(call.destination.begin, call.source.begin,
                               call.source.size(), stream);
  }
  std::string implementation() const override { return "memcpy"; }

private:
  CollectiveCall call;
};

class NcclCollective final : public Operator {
public:
  NcclCollective(Nccl &nccl, const CollectiveCall &call, CUstream stream)
      : nccl(nccl), call(call), finished(createEvent(CU_EVENT_DISABLE_TIMING)) {
    if (nccl.isCaptured())
      nccl.supervise([&] {
        Capture capture(stream);
        nccl.enqueue(call, stream);
        graph = capture.end();
      });
  }

  void enqueue(std::span<const CUdeviceptr>, CUdeviceptr,
               CUstream stream) override {
    if (graph.get() && addToCapture(stream, graph))
      return;
    // Where other ranks launch what was captured, a trace must do so too.
    if (graph.get() && !alone.get())
      alone = instantiate(graph, stream);
    if (alone.get())
      driver().graphLaunch(alone.get(), stream);
    else
      nccl.supervise([&] { nccl.enqueue(call, stream); });
    // Outside a graph the caller waits for each launch, with no deadline.
    driver().eventRecord(finished.get(), stream);
    nccl.await(finished);
  }
  std::string implementation() const override { return "nccl"; }

private:
  Nccl &nccl;
  CollectiveCall call;
  Event finished;
  Graph graph;
  GraphExec alone;
};

} // namespace

Collectives::Collectives(const DescriptionT &description, const Device &device,
                         const std::shared_ptr<Communicator> &ranks,
                         Arenas &arenas, CUstream stream)
    : arenas(arenas), stream(stream) {
  if (!ranks && !isNcclForced())
    return;
#ifdef DEMI_HAS_NCCL
  nccl = joinNccl(device, ranks);
#else
  throw Error("several GPUs need NCCL, and this build of the runtime has "
              "none\nnote: build it with NCCL's header, nccl.h");
#endif
  for (Mark &mark : marks)
    mark.event = createEvent(CU_EVENT_DISABLE_TIMING);
  for (const auto &entry : description.entries)
    for (const auto &launch : entry->launches)
      if (launch->operation.AsCollective())
        operatorFor(*launch);
}

Operator &Collectives::operatorFor(const LaunchT &launch) {
  CollectiveCall call = {
      launch.operation.AsCollective()->kind, launch.inputs[0]->type,
      arenas.rangeOf(*launch.inputs[0]), arenas.rangeOf(*launch.outputs[0])};
  for (const auto &[known, op] : operators)
    if (known == call)
      return *op;
  std::unique_ptr<Operator> op;
  if (nccl && call.source.size() > 0)
    op = std::make_unique<NcclCollective>(*nccl, call, stream);
  else
    op = std::make_unique<LoneCollective>(call);
  return *operators.emplace_back(call, std::move(op)).second;
}

void Collectives::mark(int slot) {
  if (!nccl)
    return;
  driver().eventRecord(marks[slot].event.get(), stream);
  marks[slot].isPending = true;
}

void Collectives::await(int slot) {
  if (std::exchange(marks[slot].isPending, false))
    nccl->await(marks[slot].event);
}

void Collectives::awaitAll() {
  for (size_t slot = 0; slot < marks.size(); ++slot)
    await(slot);
}

void Collectives::windDown() noexcept {
  if (std::ranges::none_of(marks, &Mark::isPending))
    return;
  if (std::uncaught_exceptions() > 0)
    return nccl->abort();
  try {
    awaitAll();
  } catch (const Error &) {
    // NCCL has been aborted, and nobody needs the results.
  }
}

} // namespace demi::cuda
