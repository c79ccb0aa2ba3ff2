//===- AllocationTest.cpp - A call allocates nothing ----------------------===//
//
// This executable replaces glibc's allocation functions with ones that count,
// and oneDNN's entry point with one that sets its allocations apart.
//
//===----------------------------------------------------------------------===//

#include "test/unit/runtime/Programs.h"

#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cerrno>
#include <dlfcn.h>

using namespace demi;
using namespace demi::format;
using namespace demi::test;

namespace {

struct Counter {
  std::atomic<int64_t> calls, bytes;

  void reset() { calls = bytes = 0; }
};

Counter ours, library;
std::atomic<bool> isInLibrary;
std::atomic<int64_t> primitivesRun;

void count(size_t bytes) {
  Counter &counter = isInLibrary ? library : ours;
  ++counter.calls;
  counter.bytes += static_cast<int64_t>(bytes);
}

} // namespace

// NOLINTBEGIN(*-reserved-identifier,readability-*)
extern "C" {
void *__libc_malloc(size_t);
void *__libc_calloc(size_t, size_t);
void *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);

void *malloc(size_t bytes) noexcept {
  count(bytes);
  return __libc_malloc(bytes);
}

void *calloc(size_t items, size_t bytes) noexcept {
  count(items * bytes);
  return __libc_calloc(items, bytes);
}

void *realloc(void *old, size_t bytes) noexcept {
  count(bytes);
  return __libc_realloc(old, bytes);
}

void *memalign(size_t alignment, size_t bytes) noexcept {
  count(bytes);
  return __libc_memalign(alignment, bytes);
}

void *aligned_alloc(size_t alignment, size_t bytes) noexcept {
  return memalign(alignment, bytes);
}

int posix_memalign(void **result, size_t alignment, size_t bytes) noexcept {
  *result = memalign(alignment, bytes);
  return *result ? 0 : ENOMEM;
}

int dnnl_primitive_execute(void *primitive, void *stream, int argumentCount,
                           void *arguments) {
  static auto *execute = reinterpret_cast<decltype(dnnl_primitive_execute) *>(
      dlsym(RTLD_NEXT, "dnnl_primitive_execute"));
  ++primitivesRun;
  isInLibrary = true;
  int status = execute(primitive, stream, argumentCount, arguments);
  isInLibrary = false;
  return status;
}
}
// NOLINTEND(*-reserved-identifier,readability-*)

TEST_CASE("a call allocates nothing but oneDNN's own bookkeeping") {
  using enum ElementType;
  ProgramBuilder builder;
  builder.program = sampleProgram();
  builder.addCode();
  BufferT large = builder.output("large", F32, {512, 512});
  for (ElementType type : {F16, BF16}) {
    BufferT operand = builder.input("operand", type, {512, 512});
    builder.launch(MatMulT(), {operand, operand}, {large});
  }
  BufferT copy = builder.output("copy", F32, {512, 512});
  builder.launch(CopyT(), {large}, {copy});
  builder.launch(kernel("addHalf", 100), {large}, {copy});

  ours.reset();
  Runtime runtime(std::move(builder.program), {.threads = GENERATE(1, 2)});
  const EntryT &step = *runtime.entries(EntryKind::Train).at(0);
  runtime.call(step);
  int64_t callsToStart = ours.calls;

  ours.reset();
  library.reset();
  primitivesRun = 0;
  for (int i = 0; i < 3; ++i) {
    runtime.setControl(control::learningRate, 0.5);
    runtime.call(step);
  }
  int64_t callsInSteps = ours.calls;

  CHECK(callsToStart > 0);
  CHECK(callsInSteps == 0);
  // Tables of arguments, and never a tensor.
  REQUIRE(primitivesRun > 0);
  CHECK(library.bytes / primitivesRun < 4096);
}
