//===- Grid.cpp - Running a kernel's blocks and threads -------------------===//

#include "test/standin/simulator/Grid.h"

#include "test/standin/StandIn.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <optional>
#include <span>

#include <sys/mman.h>
#include <xmmintrin.h>

using namespace demi::standin;

/// Saves this stack's pointer in `from`, and goes on from `to`. `swapcontext`
/// would do, but for the system call that it makes each time.
extern "C" void demiSwitchStacks(void **from, void *to);
asm(R"(
  .pushsection .text
  .type demiSwitchStacks, @function
demiSwitchStacks:
  .irp r, rbx, rbp, r12, r13, r14, r15
  push %\r
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp r, r15, r14, r13, r12, rbp, rbx
  pop %\r
  .endr
  ret
  .popsection
)");

namespace {

constexpr unsigned warpSize = 32;

/// The stacks that no thread is on. A kernel whose threads never wait for each
/// other uses the same one throughout.
class StackPool {
public:
  /// Returns a stack's upper end.
  void **take() {
    if (idle.empty())
      return create();
    void **top = idle.back();
    idle.pop_back();
    return top;
  }
  void give(void **top) { idle.push_back(top); }

private:
  void **create() {
    // Unoptimized code keeps every value in its frame.
    constexpr size_t bytes = 1 << 20, page = 4096;
    void *memory =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (memory == MAP_FAILED || mprotect(memory, page, PROT_NONE))
      throw std::bad_alloc();
    // Stacks that end at the same place in a page evict each other from cache.
    size_t stagger = created++ % 64 * 64;
    return reinterpret_cast<void **>(static_cast<char *>(memory) + bytes -
                                     stagger);
  }

  std::vector<void **> idle;
  size_t created = 0;
};

struct Thread {
  enum State { Ready, AtShuffle, AtBarrier, Finished };

  bool isWhere(const Thread &other) const {
    return state == other.state && site == other.site;
  }

  unsigned index = 0;
  State state = Ready;
  uint32_t site = 0;
  void **stack = nullptr;
  void *resumeAt = nullptr;
  /// The operands and the result of a shuffle.
  uint32_t offered = 0, sourceLane = 0, received = 0;
};

/// The threads that last touched a byte of shared memory in one way.
struct Touch {
  std::optional<unsigned> otherThan(unsigned thread, uint64_t now) const {
    if (phase != now || (first == thread && other == thread))
      return std::nullopt;
    return first == thread ? other : first;
  }
  void add(unsigned thread, uint64_t now) {
    if (phase != now)
      *this = {now, thread, thread};
    else if (thread != first)
      other = thread;
  }

  uint64_t phase = 0;
  unsigned first = 0, other = 0;
};

struct Region {
  std::byte *data;
  size_t bytes;
  /// The alignment of an access is that of this address plus its offset.
  uint64_t address;
  bool isWritable;
  /// For shared memory: three for each byte, by the kind of access.
  std::vector<Touch> touches = {};
};

class Grid {
public:
  Grid(const Kernel &kernel, const GridLaunch &launch);
  Grid(const Grid &) = delete;
  ~Grid();

  void runBlock(unsigned index, bool backward);

  void *access(uint64_t address, size_t bytes, size_t alignment,
               hooks::Access kind);
  /// Leaves the current thread, until the block resumes it.
  void wait(Thread::State state, uint32_t site);
  /// No exception can pass through generated code, so this leaves the thread
  /// for good, and the block throws.
  template <typename... Arguments>
  [[noreturn]] void fail(CUresult status, std::string_view text,
                         const Arguments &...arguments) {
    fault = violation(*current, status, describe(text, arguments...));
    wait(Thread::Finished, 0);
    __builtin_unreachable();
  }

  const Kernel &kernel;
  const GridLaunch &launch;
  unsigned block = 0;
  Thread *current = nullptr;

private:
  void runWarp(std::span<Thread> warp, bool backward);
  void resume(Thread &thread);
  void requireTogether(std::span<Thread> group, const Thread &waiting) const;
  void checkRace(size_t region, size_t offset, size_t bytes,
                 hooks::Access kind);
  [[noreturn]] void failAccess(CUresult status, size_t region, int64_t offset,
                               size_t bytes, hooks::Access kind,
                               const std::string &cause);
  Violation violation(const Thread &thread, CUresult status,
                      const std::string &message) const;

  std::vector<Region> regions;
  std::vector<std::byte> sharedMemory;
  std::vector<Thread> threads;
  /// Goes up at each barrier and each new block.
  uint64_t phase = 0;
  void *scheduler = nullptr;
  std::optional<Violation> fault;
  unsigned hostFloatMode = _mm_getcsr();
};

} // namespace

/// The driver's lock lets one grid run at a time.
static Grid *grid;
static StackPool &stacks = *new StackPool;

Grid::Grid(const Kernel &kernel, const GridLaunch &launch)
    : kernel(kernel), launch(launch), sharedMemory(kernel.sharedBytes()),
      threads(launch.threads) {
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    Range range(launch.arguments[i], kernel.parameters[i].bytes);
    regions.push_back({hostView(range), range.bytes, range.address,
                       kernel.parameters[i].isWritten});
  }
  std::byte *next = sharedMemory.data();
  for (const SharedArray &array : kernel.sharedArrays) {
    // An array is no better aligned than it asked to be.
    regions.push_back({next, array.bytes, array.alignment, true,
                       std::vector<Touch>(3 * array.bytes)});
    next += array.bytes;
  }
  constexpr unsigned standardMode = 0x1f80, flushSubnormals = 0x8040;
  _mm_setcsr(standardMode | (kernel.flushesSubnormals ? flushSubnormals : 0));
  grid = this;
}

Grid::~Grid() {
  for (Thread &thread : threads)
    if (thread.stack)
      stacks.give(thread.stack);
  _mm_setcsr(hostFloatMode);
  grid = nullptr;
}

Violation Grid::violation(const Thread &thread, CUresult status,
                          const std::string &message) const {
  return Violation(
      describe("block {}, thread {}: {}", block, thread.index, message),
      status);
}

static void threadMain() {
  grid->kernel.entry();
  grid->wait(Thread::Finished, 0);
}

void Grid::wait(Thread::State state, uint32_t site) {
  current->state = state;
  current->site = site;
  demiSwitchStacks(&current->resumeAt, scheduler);
}

void Grid::resume(Thread &thread) {
  if (!thread.stack) {
    // The frame of a switch: six registers, and where it returns to. The slot
    // above gives `threadMain` the alignment of a function that was called.
    thread.stack = stacks.take();
    thread.stack[-1] = nullptr;
    thread.stack[-2] = reinterpret_cast<void *>(threadMain);
    thread.resumeAt = thread.stack - 8;
  }
  current = &thread;
  demiSwitchStacks(&scheduler, thread.resumeAt);
  if (fault)
    throw *fault;
  if (thread.state == Thread::Finished) {
    stacks.give(thread.stack);
    thread.stack = nullptr;
  }
}

void Grid::requireTogether(std::span<Thread> group,
                           const Thread &waiting) const {
  for (const Thread &thread : group)
    if (!thread.isWhere(waiting))
      throw violation(
          waiting, CUDA_ERROR_LAUNCH_FAILED,
          describe("waits at a {} that thread {} never reaches, since it {}",
                   waiting.state == Thread::AtShuffle ? "shuffle" : "barrier",
                   thread.index,
                   thread.state == Thread::Finished ? "has returned"
                                                    : "waits elsewhere"));
}

void Grid::runWarp(std::span<Thread> warp, bool backward) {
  while (true) {
    for (size_t i = 0; i < warp.size(); ++i)
      resume(warp[backward ? warp.size() - 1 - i : i]);
    auto waiting = std::ranges::find(warp, Thread::AtShuffle, &Thread::state);
    if (waiting == warp.end())
      return;
    if (warp.size() < warpSize)
      throw violation(*waiting, CUDA_ERROR_LAUNCH_FAILED,
                      describe("shuffles in a warp of {} lanes", warp.size()));
    requireTogether(warp, *waiting);
    for (Thread &thread : warp)
      thread.received = warp[thread.sourceLane].offered;
  }
}

void Grid::runBlock(unsigned index, bool backward) {
  block = index;
  std::ranges::fill(sharedMemory, std::byte{0xff});
  for (unsigned i = 0; i < threads.size(); ++i)
    threads[i] = {.index = i};
  size_t warps = (threads.size() + warpSize - 1) / warpSize;
  while (true) {
    ++phase;
    for (size_t i = 0; i < warps; ++i) {
      size_t first = (backward ? warps - 1 - i : i) * warpSize;
      size_t lanes = std::min<size_t>(warpSize, threads.size() - first);
      runWarp({&threads[first], lanes}, backward);
    }
    auto waiting =
        std::ranges::find(threads, Thread::AtBarrier, &Thread::state);
    if (waiting == threads.end())
      return;
    requireTogether(threads, *waiting);
  }
}

static const char *nameOf(hooks::Access kind) {
  return kind == hooks::Load ? "load" : kind == hooks::Store ? "store" : "add";
}

void Grid::failAccess(CUresult status, size_t region, int64_t offset,
                      size_t bytes, hooks::Access kind,
                      const std::string &cause) {
  size_t parameters = kernel.parameters.size();
  std::string place =
      region < parameters
          ? describe("parameter {} (address {})", region,
                     reinterpret_cast<void *>(regions[region].address + offset))
          : "shared array " + kernel.sharedArrays[region - parameters].name;
  fail(status, "the {} of {} bytes at offset {} of {} {}", nameOf(kind), bytes,
       offset, place, cause);
}

void Grid::checkRace(size_t region, size_t offset, size_t bytes,
                     hooks::Access kind) {
  for (size_t byte = offset; byte < offset + bytes; ++byte) {
    Touch *touches = &regions[region].touches[3 * byte];
    for (hooks::Access earlier : {hooks::Load, hooks::Store, hooks::Atomic}) {
      if (earlier == kind && kind != hooks::Store)
        continue;
      if (auto rival = touches[earlier].otherThan(current->index, phase))
        failAccess(CUDA_ERROR_LAUNCH_FAILED, region, offset, bytes, kind,
                   describe("races with thread {}'s {}: no barrier is between",
                            *rival, nameOf(earlier)));
    }
    touches[kind].add(current->index, phase);
  }
}

void *Grid::access(uint64_t address, size_t bytes, size_t alignment,
                   hooks::Access kind) {
  size_t index = regionOfAddress(address);
  if (index >= regions.size())
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "the {} at {} is far from every buffer",
         nameOf(kind), reinterpret_cast<void *>(address));
  Region &region = regions[index];
  auto offset = static_cast<int64_t>(address - addressOfRegion(index));
  if (offset < 0 || offset + bytes > region.bytes)
    failAccess(CUDA_ERROR_ILLEGAL_ADDRESS, index, offset, bytes, kind,
               describe("is outside its {} bytes", region.bytes));
  if ((region.address + offset) & (alignment - 1))
    failAccess(CUDA_ERROR_MISALIGNED_ADDRESS, index, offset, bytes, kind,
               describe("is not aligned to {}", alignment));
  if (kind != hooks::Load && !region.isWritable)
    failAccess(CUDA_ERROR_ILLEGAL_ADDRESS, index, offset, bytes, kind,
               "changes a read-only buffer");
  if (!region.touches.empty())
    checkRace(index, offset, bytes, kind);
  return region.data + offset;
}

void demi::standin::runGrid(const Kernel &kernel, const GridLaunch &launch,
                            bool backward) {
  Grid running(kernel, launch);
  for (unsigned i = 0; i < launch.blocks; ++i)
    running.runBlock(backward ? launch.blocks - 1 - i : i, backward);
}

void *hooks::access(uint64_t address, uint64_t bytes, uint64_t alignment,
                    Access kind) {
  return grid->access(address, bytes, alignment, kind);
}

void hooks::expect(uint32_t holds, const char *otherwise) {
  if (!holds)
    grid->fail(CUDA_ERROR_LAUNCH_FAILED, "{}", otherwise);
}

uint32_t hooks::threadIndex() { return grid->current->index; }
uint32_t hooks::blockIndex() { return grid->block; }
uint32_t hooks::blockSize() { return grid->launch.threads; }
uint32_t hooks::gridSize() { return grid->launch.blocks; }

void hooks::barrier(uint32_t site, uint32_t name) {
  expect(name == 0, "waits at a barrier other than 0");
  grid->wait(Thread::AtBarrier, site);
}

uint32_t hooks::shuffleButterfly(uint32_t site, uint32_t members,
                                 uint32_t value, uint32_t laneMask,
                                 uint32_t clamp) {
  expect(members == UINT32_MAX, "shuffles with less than the full mask");
  Thread &thread = *grid->current;
  uint32_t lane = thread.index % warpSize, segment = clamp >> 8 & 31;
  uint32_t lastLane = (lane & segment) | (clamp & 31 & ~segment);
  uint32_t source = lane ^ (laneMask & 31);
  thread.offered = value;
  thread.sourceLane = source <= lastLane ? source : lane;
  grid->wait(Thread::AtShuffle, site);
  return thread.received;
}

static float flush(float x) {
  return std::abs(x) < FLT_MIN ? std::copysign(0.0f, x) : x;
}

// These are rounded correctly, where the hardware is a step or two off.
float hooks::approximateExp2(float x) { return flush(std::exp2(flush(x))); }
float hooks::approximateReciprocal(float x) { return flush(1 / flush(x)); }
