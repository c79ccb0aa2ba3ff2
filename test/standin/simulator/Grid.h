//===- Grid.h - Running a kernel's blocks and threads -----------*- C++ -*-===//

#ifndef DEMI_TEST_STANDIN_SIMULATOR_GRID_H
#define DEMI_TEST_STANDIN_SIMULATOR_GRID_H

#include "test/standin/simulator/Kernel.h"

namespace demi::standin {

struct GridLaunch {
  unsigned blocks, threads;
  /// The device address of each parameter's buffer.
  std::vector<uint64_t> arguments;
};

/// Runs one block at a time, and each warp for as long as it can go on alone.
/// Throws a `Violation` at the first fault.
void runGrid(const Kernel &kernel, const GridLaunch &launch, bool backward);

/// What instrumented kernels call. A `site` tells instructions apart.
namespace hooks {

enum Access : uint64_t { Load, Store, Atomic };

/// Checks an access, and returns the host's address for it.
void *access(uint64_t address, uint64_t bytes, uint64_t alignment, Access kind);
void expect(uint32_t holds, const char *otherwise);

uint32_t threadIndex();
uint32_t blockIndex();
uint32_t blockSize();
uint32_t gridSize();

void barrier(uint32_t site, uint32_t name);
uint32_t shuffleButterfly(uint32_t site, uint32_t members, uint32_t value,
                          uint32_t laneMask, uint32_t clamp);

float approximateExp2(float x);
float approximateReciprocal(float x);

} // namespace hooks
} // namespace demi::standin

#endif // DEMI_TEST_STANDIN_SIMULATOR_GRID_H
