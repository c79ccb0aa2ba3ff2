//===- NcclTest.cpp - What the stand-in for NCCL catches ------------------===//

#include "test/unit/standin/Bench.h"

#include <nccl.h>

#include <bit>
#include <functional>
#include <sys/wait.h>
#include <unistd.h>

using namespace demi::standin;
using namespace demi::test;

namespace {

struct Rank : Bench {
  Rank(ncclUniqueId id, int rank, int size) : rank(rank) {
    Setting gpu("CUDA_VISIBLE_DEVICES", std::to_string(rank));
    REQUIRE(ncclCommInitRank(&comm, size, id, rank) == ncclSuccess);
  }
  ~Rank() {
    for (CUgraph graph : graphs)
      cuGraphDestroy(graph);
    ncclCommAbort(comm);
  }

  static void *at(CUdeviceptr address) {
    return reinterpret_cast<void *>(address);
  }
  ncclResult_t allReduce(CUdeviceptr buffer, size_t count,
                         ncclDataType_t type = ncclFloat32) {
    return ncclAllReduce(at(buffer), at(buffer), count, type, ncclSum, comm,
                         stream);
  }
  CUgraph capture(const std::function<void()> &work) {
    succeed(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    work();
    succeed(cuStreamEndCapture(stream, &graphs.emplace_back()));
    return graphs.back();
  }

  int rank;
  ncclComm_t comm;
  std::vector<CUgraph> graphs;
};

} // namespace

/// Calls `body` here as rank 0, and then `checks`. The others are children.
static void onRanks(int size, const std::function<void(Rank &)> &body,
                    const std::function<void(Rank &)> &checks) {
  ncclUniqueId id;
  REQUIRE(ncclGetUniqueId(&id) == ncclSuccess);
  for (int other = 1; other < size; ++other) {
    if (fork() != 0)
      continue;
    alarm(60);
    {
      Rank rank(id, other, size);
      body(rank);
    }
    _exit(0);
  }
  Rank first(id, 0, size);
  body(first);
  for (int status = 0; wait(&status) > 0;)
    CHECK(status == 0);
  checks(first);
}

static void expectViolation(int size, const char *text,
                            const std::function<void(Rank &)> &body) {
  onRanks(size, body, [&](Rank &) { checkReported(text); });
}

TEST_CASE("Halves are rounded at each hop") {
  // As a float, these are the FP16 values 40000 and 40000, or their negatives.
  auto pair = [](uint32_t sign) {
    return std::bit_cast<float>((0x78e2u | sign) * 0x10001);
  };
  Floats sums;
  onRanks(
      3,
      [&](Rank &rank) {
        CUdeviceptr halves = rank.upload({pair(rank.rank == 0 ? 0x8000 : 0)});
        rank.allReduce(halves, 2, ncclFloat16);
        sums = rank.download(halves, 1);
      },
      // The first element meets the negative term last, and so overflows.
      [&](Rank &) { CHECK(std::bit_cast<uint32_t>(sums[0]) == 0x78e27c00); });
}

TEST_CASE("Ranks must agree on each collective") {
  expectViolation(2, "but rank 1 at ncclAllReduce of 2 elements",
                  [](Rank &r) { r.allReduce(r.allocate(2), r.rank + 1); });
  expectViolation(
      2, "but rank 1 at ncclAllReduce of 1 elements of type 9", [](Rank &r) {
        r.allReduce(r.allocate(1), 1, r.rank ? ncclBfloat16 : ncclFloat16);
      });
}

TEST_CASE("Ranks must launch what they have captured together") {
  expectViolation(2, "as captured call 2", [](Rank &r) {
    CUdeviceptr buffer = r.upload({1});
    for (int copy = 0; copy < 2; ++copy)
      r.capture([&] { r.allReduce(buffer, 1); });
    CUgraphExec executable;
    cuGraphInstantiateWithFlags(&executable, r.graphs[r.rank], 0);
    cuGraphLaunch(executable, r.stream);
    cuStreamSynchronize(r.stream);
    // The fault has made the driver refuse all else. This frees the graphs.
    cuDevicePrimaryCtxRelease(0);
    CUcontext context;
    cuDevicePrimaryCtxRetain(&context, 0);
    r.graphs.clear();
  });
}

TEST_CASE("A collective keeps to its memory") {
  expectViolation(1, "no device allocation holds",
                  [](Rank &r) { r.allReduce(r.allocate(4), 5); });
  expectViolation(1, "in place", [](Rank &r) {
    CUdeviceptr buffer = r.allocate(8);
    ncclAllGather(r.at(buffer + 4), r.at(buffer), 4, ncclFloat32, r.comm,
                  r.stream);
  });
}

TEST_CASE("A graph must order its collectives, and not outlive them") {
  expectViolation(1, "no dependency orders", [](Rank &r) {
    CUdeviceptr a = r.allocate(1), b = r.allocate(1);
    CUgraph graph = r.capture([&] {
      r.allReduce(a, 1);
      cuStreamUpdateCaptureDependencies(r.stream, nullptr, nullptr, 0,
                                        CU_STREAM_SET_CAPTURE_DEPENDENCIES);
      r.allReduce(b, 1);
    });
    CUgraphExec executable;
    cuGraphInstantiateWithFlags(&executable, graph, 0);
  });
  expectViolation(1, "would hang", [](Rank &r) {
    CUdeviceptr buffer = r.allocate(1);
    r.capture([&] { r.allReduce(buffer, 1); });
    ncclCommDestroy(r.comm);
  });
}
