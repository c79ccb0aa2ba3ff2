//===- KernelRunTest.cpp - Kernels that share their threads ---------------===//

#include "runtime/cpu/KernelRun.h"
#include "runtime/cpu/Threads.h"

#include <array>
#include <catch2/catch_test_macros.hpp>
#include <numeric>
#include <random>

using namespace demi;
using namespace demi::cpu;

namespace {

/// Mixes one stretch of memory, read backwards, into another. So it needs the
/// work of other threads, and any task that is late, left out or repeated
/// shows.
struct Mix {
  static void run(void *const *buffers, int64_t begin, int64_t end) {
    const Mix &mix = *static_cast<Mix *>(buffers[0]);
    for (int64_t i = begin * mix.width; i < end * mix.width; ++i)
      mix.to[i] = mix.to[i] * 31 + mix.from[mix.size() - 1 - i] + 1;
  }

  int64_t size() const { return tasks * width; }
  ByteRange rangeAt(const uint64_t *start) const {
    return {reinterpret_cast<uintptr_t>(start),
            reinterpret_cast<uintptr_t>(start + size())};
  }

  uint64_t *from, *to;
  int64_t tasks, width = 1;
};

KernelRun join(std::vector<Mix> &mixes, int threads) {
  std::vector<KernelRun::Kernel> kernels;
  for (Mix &mix : mixes)
    kernels.push_back({Mix::run,
                       mix.tasks,
                       {&mix},
                       {{mix.rangeAt(mix.from)}, {mix.rangeAt(mix.to)}}});
  return {std::move(kernels), threads};
}

} // namespace

TEST_CASE("kernels that share threads compute what they do in order") {
  constexpr int64_t slotSize = 1024;
  std::mt19937 random(7);
  for (int threads : {1, 2, 3, 7}) {
    for (int slots : {2, 5, 40}) {
      std::vector<uint64_t> memory(slots * slotSize);
      std::vector<Mix> mixes;
      for (int i = 0; i < 20; ++i) {
        int64_t from = random() % slots;
        int64_t to = (from + 1 + random() % (slots - 1)) % slots;
        auto tasks = static_cast<int64_t>(random() % (i % 2 ? 4 : 250));
        mixes.push_back({&memory[from * slotSize], &memory[to * slotSize],
                         tasks, static_cast<int64_t>(1 + random() % 4)});
      }
      auto resultOf = [&](const auto &run) {
        std::iota(memory.begin(), memory.end(), 0);
        run();
        run();
        return memory;
      };
      std::vector<uint64_t> expected = resultOf([&] {
        for (Mix &mix : mixes)
          Mix::run(std::array<void *, 1>{&mix}.data(), 0, mix.tasks);
      });
      KernelRun joined = join(mixes, threads);
      TeamScope team(threads);
      CAPTURE(threads, slots);
      CHECK((resultOf([&] { joined.run(); }) == expected));
    }
  }
}

TEST_CASE("threads wait only where memory conflicts") {
  uint64_t a[8], b[8], c[8], d[8];
  auto barriers = [](std::vector<Mix> mixes, int threads = 2) {
    return join(mixes, threads).countBarriers();
  };
  CHECK(barriers({{a, b, 8}, {a, c, 8}, {a, d, 1}}) == 1);
  CHECK(barriers({{a, b, 4}, {a, b + 4, 4}}) == 1);
  // A read after a write, a write after a read, and two writes.
  CHECK(barriers({{a, b, 8}, {b, c, 8}}) == 2);
  CHECK(barriers({{a, b, 8}, {c, a, 8}}) == 2);
  CHECK(barriers({{a, b, 5}, {c, b + 4, 4}}) == 2);
  // Kernels of one task follow each other on one thread.
  CHECK(barriers({{a, b, 1}, {b, c, 1}, {c, d, 1}}) == 0);
  CHECK(barriers({{a, b, 1}, {b, c, 8}, {c, d, 1}}) == 1);
  CHECK(barriers({{a, b, 8}, {b, c, 1}, {c, d, 1}, {d, a, 8}}) == 3);
  CHECK(barriers({{a, b, 8}, {b, c, 8}}, /*threads=*/1) == 0);
}
