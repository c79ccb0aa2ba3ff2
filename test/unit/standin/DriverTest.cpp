//===- DriverTest.cpp - What the stand-in driver catches ------------------===//

#include "test/unit/standin/Bench.h"

#include <bit>
#include <cmath>

using namespace demi::test;

namespace {
struct Streams : Bench {
  Streams() {
    succeed(cuStreamCreate(&side, CU_STREAM_NON_BLOCKING));
    succeed(cuEventCreate(&event, CU_EVENT_DEFAULT));
  }

  CUresult fill(float value, CUstream on) {
    return cuMemsetD32Async(a, std::bit_cast<unsigned>(value), 1, on);
  }
  CUresult copy(CUstream on) { return cuMemcpyDtoDAsync(b, a, 4, on); }
  void order(CUstream first, CUstream second) {
    succeed(cuEventRecord(event, first));
    succeed(cuStreamWaitEvent(second, event, 0));
  }
  void beginCapture() {
    succeed(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  }
  CUresult endCapture() { return cuStreamEndCapture(stream, &graph); }
  CUresult instantiate() {
    return cuGraphInstantiateWithFlags(&executable, graph, 0);
  }

  CUdeviceptr a = upload({1}), b = upload({2});
  CUstream side;
  CUevent event;
  CUgraph graph;
  CUgraphExec executable;
};
} // namespace

TEST_CASE("Symbols are found by their base name and a version") {
  auto find = [](const char *name, int version) {
    void *address;
    succeed(cuGetProcAddress(name, &address, version, 0, nullptr));
    return address;
  };
  CHECK(find("cuMemAlloc", 3020) == reinterpret_cast<void *>(cuMemAlloc));
  CHECK(find("cuMemAlloc", 2000) != find("cuMemAlloc", 3020));
  CHECK(find("cuMemAlloc_v2", 3020) == nullptr);
  CHECK(find("cuGraphLaunch", 9000) == nullptr);
  void *address;
  CHECK(cuGetProcAddress("cuInit", &address, 99000, 0, nullptr) ==
        CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE_METHOD(Streams, "New memory is poisoned, and has an end") {
  CHECK(std::isnan(download(allocate(1), 1)[0]));
  CHECK(cuMemsetD8Async(a, 0, 5, stream) == CUDA_ERROR_ILLEGAL_ADDRESS);
  checkReported("no device allocation holds the 5 bytes");
}

TEST_CASE_METHOD(Streams, "Pinned memory that is reused too early is seen") {
  float *pinned;
  succeed(cuMemHostAlloc(reinterpret_cast<void **>(&pinned), 4, 0));
  for (bool waits : {true, false}) {
    *pinned = 7;
    succeed(cuMemcpyHtoDAsync(a, pinned, 4, stream));
    succeed(cuEventRecord(event, stream));
    if (waits)
      succeed(cuEventSynchronize(event));
    *pinned = 8;
    CHECK(download(a, 1)[0] == (waits ? 7 : 8));
  }
}

TEST_CASE_METHOD(Streams, "Streams that share memory need an event") {
  succeed(fill(7, side));
  SECTION("with it") {
    order(side, stream);
    succeed(copy(stream));
    CHECK(download(b, 1)[0] == 7);
  }
  SECTION("without it") {
    CHECK(copy(stream) == CUDA_ERROR_INVALID_VALUE);
    checkReported("no event orders two streams, but a fill writes and a copy");
  }
}

TEST_CASE_METHOD(Streams, "A capture keeps its work, and keeps to its rules") {
  succeed(cuEventRecord(event, side));
  beginCapture();
  succeed(fill(7, stream));
  auto checkRuined = [&](CUresult status, CUresult expected, const char *text) {
    CHECK(status == expected);
    checkReported(text);
    CHECK(copy(stream) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    CHECK(endCapture() == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    CHECK(graph == nullptr);
  };
  SECTION("with no fault") {
    order(stream, side);
    succeed(copy(side));
    order(side, stream);
    succeed(endCapture());
    succeed(instantiate());
    CHECK(download(b, 1)[0] == 2);
    succeed(cuGraphLaunch(executable, stream));
    CHECK(download(b, 1)[0] == 7);
  }
  SECTION("synchronizing the stream") {
    checkRuined(cuStreamSynchronize(stream),
                CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                "synchronizing is forbidden during a capture");
  }
  SECTION("synchronizing its event") {
    succeed(cuEventRecord(event, stream));
    checkRuined(cuEventSynchronize(event), CUDA_ERROR_CAPTURED_EVENT,
                "recorded in a capture");
  }
  SECTION("allocating") {
    checkRuined(cuMemAlloc(&b, 4), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                "allocating is forbidden");
  }
  SECTION("using the legacy stream") {
    checkRuined(copy(nullptr), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                "legacy stream");
  }
  SECTION("waiting for other work") {
    checkRuined(cuStreamWaitEvent(stream, event, 0),
                CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "uncaptured event");
  }
  SECTION("leaving a fork open") {
    order(stream, side);
    succeed(copy(side));
    CHECK(endCapture() == CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  }
}

TEST_CASE_METHOD(Streams, "Nodes that share memory need a dependency") {
  beginCapture();
  succeed(fill(7, stream));
  CUstreamCaptureStatus status;
  const CUgraphNode *last;
  size_t count;
  succeed(cuStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &last,
                                 nullptr, &count));
  REQUIRE(count == 1);
  auto copyAfter = [&](std::vector<CUgraphNode> nodes) {
    succeed(cuStreamUpdateCaptureDependencies(
        stream, nodes.data(), nullptr, nodes.size(),
        CU_STREAM_SET_CAPTURE_DEPENDENCIES));
    succeed(copy(stream));
    succeed(endCapture());
    return instantiate();
  };
  SECTION("with it") {
    succeed(copyAfter({*last}));
    succeed(cuGraphLaunch(executable, stream));
    CHECK(download(b, 1)[0] == 7);
  }
  SECTION("without it") {
    CHECK(copyAfter({}) == CUDA_ERROR_INVALID_VALUE);
    checkReported("no dependency orders nodes 0 and 1");
  }
}
