//===- SimulatorTest.cpp - What the kernel simulator catches --------------===//
//
// The kernel here is written by hand. PlantedFaultTest.cpp has generated ones.
//
//===----------------------------------------------------------------------===//

#include "test/unit/standin/Bench.h"

#include <cmath>
#include <numeric>

using namespace demi;
using namespace demi::test;

/// Thread t of each block of 64 gives x[63 - t] + x[63 - (t ^ 1)].
static const char *const source = R"(
@tile = internal addrspace(3) global [64 x float] undef, align 4

define ptx_kernel void @pairs(
    ptr addrspace(1) noalias readonly dereferenceable(512) %x,
    ptr addrspace(1) noalias dereferenceable(512) %y) "nvvm.reqntid"="64" {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %b = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %odd = trunc i32 %t to i1
  %from = getelementptr [64 x float], ptr addrspace(1) %x, i32 %b, i32 %t
  %to = getelementptr [64 x float], ptr addrspace(1) %y, i32 %b, i32 %t
  %own = load float, ptr addrspace(1) %from, align 4
  %slot = getelementptr float, ptr addrspace(3) @tile, i32 %t
  store float %own, ptr addrspace(3) %slot, align 4
  br i1 true, label %exchange, label %end
exchange:
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
  %mirror = sub i32 63, %t
  %far = getelementptr float, ptr addrspace(3) @tile, i32 %mirror
  %v = load float, ptr addrspace(3) %far, align 4
  br i1 true, label %shuffle, label %end
shuffle:
  %w = call float @llvm.nvvm.shfl.sync.bfly.f32(i32 -1, float %v, i32 1, i32 31)
  %sum = fadd float %v, %w
  store float %sum, ptr addrspace(1) %to, align 4
  br label %end
end:
  ret void
}
)";

namespace {
struct Pairs : Bench {
  void plant(std::string_view original, std::string_view fault) {
    ir.replace(ir.find(original), original.size(), fault);
  }
  /// The first failure.
  CUresult run() {
    CUmodule module;
    CUfunction kernel;
    void *arguments[] = {&x, &y};
    succeed(cuModuleLoadData(&module, folder.provide(ir).c_str()));
    if (CUresult status = cuModuleGetFunction(&kernel, module, "pairs"))
      return status;
    if (CUresult status = cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0,
                                         stream, arguments, nullptr))
      return status;
    return cuStreamSynchronize(stream);
  }
  static Floats counting() {
    Floats values(256);
    std::iota(values.begin(), values.end(), 0.0f);
    return values;
  }

  standin::KernelFolder folder;
  std::string ir = source;
  unsigned blocks = 2, threads = 64;
  /// As in an arena, the buffers are neighbours in one allocation.
  CUdeviceptr x = upload(counting()), y = x + 512;
};
} // namespace

TEST_CASE_METHOD(Pairs, "Threads meet at barriers and shuffles") {
  Floats expected;
  for (int first : {0, 64})
    for (int t = 0; t < 64; ++t)
      expected.push_back(2 * first + (63 - t) + (63 - (t ^ 1)));
  for (const char *isBackward : {"0", "1"}) {
    standin::Setting order("DEMI_STAND_IN_BACKWARD", isBackward);
    succeed(cuMemsetD8Async(y, 0, 512, stream));
    succeed(run());
    CHECK(download(y, 128) == expected);
  }
}

TEST_CASE_METHOD(Pairs, "A race in global memory shows in the two orders") {
  plant("ptr addrspace(1) %to,", "ptr addrspace(1) %y,");
  auto lastStored = [&](const char *isBackward) {
    standin::Setting order("DEMI_STAND_IN_BACKWARD", isBackward);
    succeed(run());
    return download(y, 1)[0];
  };
  CHECK(lastStored("0") == 64 + 65);
  CHECK(lastStored("1") == 63 + 62);
}

TEST_CASE_METHOD(Pairs, "Shared memory starts out poisoned") {
  plant("store float %own, ptr addrspace(3) %slot, align 4", "");
  succeed(run());
  CHECK(std::isnan(download(y, 1)[0]));
}

TEST_CASE_METHOD(Pairs, "Faults of a kernel are caught") {
  standin::Setting order("DEMI_STAND_IN_BACKWARD", "0");
  auto checkFault = [&](CUresult status, const char *text) {
    CHECK(run() == status);
    checkReported(text);
  };
  SECTION("a barrier that some threads skip") {
    plant("true, label %exchange", "%odd, label %exchange");
    checkFault(CUDA_ERROR_LAUNCH_FAILED,
               "thread 1: waits at a barrier that thread 0 never reaches");
  }
  SECTION("a shuffle that some lanes skip") {
    plant("true, label %shuffle", "%odd, label %shuffle");
    checkFault(CUDA_ERROR_LAUNCH_FAILED,
               "thread 1: waits at a shuffle that thread 0 never reaches");
  }
  SECTION("a load past a shared array") {
    plant("sub i32 63", "sub i32 64");
    checkFault(CUDA_ERROR_ILLEGAL_ADDRESS,
               "at offset 256 of shared array tile is outside");
  }
  SECTION("a load from the next buffer, which leaves a lasting error") {
    blocks = 3;
    checkFault(CUDA_ERROR_ILLEGAL_ADDRESS,
               "kernel pairs: block 2, thread 0: the load of 4 bytes at offset "
               "512 of parameter 0");
    CHECK(cuMemAlloc(&x, 4) == CUDA_ERROR_ILLEGAL_ADDRESS);
  }
  SECTION("a store to an input") {
    plant("ptr addrspace(1) %to,", "ptr addrspace(1) %from,");
    checkFault(CUDA_ERROR_ILLEGAL_ADDRESS, "changes a read-only buffer");
  }
  SECTION("buffers that overlap") {
    y -= 4;
    checkFault(CUDA_ERROR_INVALID_VALUE, "noalias, but overlaps parameter 1");
  }
  SECTION("another size of block") {
    threads = 32;
    checkFault(CUDA_ERROR_INVALID_VALUE, "requires 64 threads, not 32");
  }
  SECTION("an intrinsic that NVPTX lacks") {
    plant("fadd float %v, %w", "call float @llvm.exp.f32(float %w)");
    checkFault(CUDA_ERROR_INVALID_PTX, "@llvm.exp.f32");
  }
}
