//===- Attention.cpp - Attention that stores no scores --------------------===//

#include "runtime/cpu/attention/Attention.h"

#include "runtime/cpu/Threads.h"
#include "runtime/cpu/attention/Task.h"
#include "runtime/format/CpuFeatures.h"

#include <algorithm>
#include <array>
#include <atomic>

using namespace demi::format;
using namespace demi::cpu::attention;

namespace demi::cpu {
namespace {

/// A launch's buffers, at the first head of the first sample.
struct Operands {
  Operands(const Problem &problem, bool hasStatistics, void *const *buffers);

  std::array<Rows, 3> heads, gradients;
  Rows y, dy;
  const float *bias = nullptr;
  float *statistics = nullptr;
  int64_t counter = 0;
};

/// Cuts a launch into tasks, and shares them among the threads.
class Attention final : public Operator {
public:
  Attention(const AttentionT &op, const LaunchT &launch,
            const InstructionSet &code);

  void run(void *const *buffers, std::byte *workspace) override;
  size_t workspaceBytes() const override {
    return std::ssize(shares) * tileBytes + countSums() * sumBytes();
  }
  std::string implementation() const override {
    return std::string(code.name) + " in " + std::to_string(countTasks()) +
           " tasks";
  }

private:
  /// The tasks that are left of those that one thread starts with.
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  int64_t countTasks() const {
    return problem.batch * problem.keyHeads * parts;
  }
  /// Sums of dk and dv belong to a thread, unless they must wait for others.
  int64_t countSums() const {
    return parts > 1 ? countTasks() : std::ssize(shares);
  }
  int64_t sumBytes() const {
    return problem.isBackward
               ? 2 * problem.paddedKeys * problem.paddedWidth * sizeof(float)
               : 0;
  }
  std::array<Tile, 2> sumsAt(std::byte *workspace, int64_t index) const;
  /// `keyHead` counts through all samples.
  Rows ofKeyHead(const Rows &rows, int64_t keyHead) const {
    return rows.from(keyHead / problem.keyHeads * problem.keys,
                     keyHead % problem.keyHeads);
  }

  void runTask(const Operands &operands, std::byte *workspace, int64_t thread,
               int64_t index) const;
  void addUpParts(const Operands &operands, std::byte *workspace,
                  int64_t keyHead, int which) const;

  const InstructionSet &code;
  Problem problem;
  bool hasStatistics;
  /// The tasks of each key head.
  int64_t parts;
  size_t tileBytes;
  std::vector<Share> shares;
};

} // namespace

Operands::Operands(const Problem &problem, bool hasStatistics,
                   void *const *buffers) {
  auto takeRows = [&](int64_t count) {
    return Rows{problem.type, static_cast<std::byte *>(*buffers++),
                problem.width, count * problem.width};
  };
  auto takeHeads = [&]() -> std::array<Rows, 3> {
    if (!problem.op.packed)
      return {takeRows(problem.heads), takeRows(problem.keyHeads),
              takeRows(problem.keyHeads)};
    Rows all = takeRows(problem.heads + 2 * problem.keyHeads);
    return {all, all.from(0, problem.heads),
            all.from(0, problem.heads + problem.keyHeads)};
  };
  heads = takeHeads();
  if (problem.op.has_bias)
    bias = static_cast<const float *>(*buffers++);
  if (problem.op.ratio != 0)
    counter = *static_cast<const int64_t *>(*buffers++);
  y = takeRows(problem.heads);
  if (hasStatistics)
    statistics = static_cast<float *>(*buffers++);
  if (problem.isBackward) {
    dy = takeRows(problem.heads);
    gradients = takeHeads();
  }
}

/// Each part lays the keys out again, so a key head is cut only where there are
/// too few of them, and only into parts of many queries.
static int64_t countParts(const Problem &problem) {
  // Backward adds the parts up, so their number must not follow the threads.
  int64_t wantedTasks = problem.isBackward ? 32 : 4 * countTeam();
  int64_t leastQueries = problem.isBackward ? 256 : 128;
  return std::max<int64_t>(
      1, std::min(divideUp(wantedTasks, problem.batch * problem.keyHeads),
                  problem.group * problem.queries / leastQueries));
}

Attention::Attention(const AttentionT &op, const LaunchT &launch,
                     const InstructionSet &code)
    : code(code), problem(op, launch, code.lanes),
      hasStatistics(problem.isBackward || launch.outputs.size() == 2),
      parts(countParts(problem)), tileBytes(Tiles(problem, nullptr).bytes),
      shares(std::min<int64_t>(countTeam(), countTasks())) {}

std::array<Tile, 2> Attention::sumsAt(std::byte *workspace,
                                      int64_t index) const {
  std::byte *sums = workspace + shares.size() * tileBytes + index * sumBytes();
  Tile dk = {reinterpret_cast<float *>(sums), problem.paddedWidth};
  return {dk, dk.from(problem.paddedKeys)};
}

void Attention::runTask(const Operands &operands, std::byte *workspace,
                        int64_t thread, int64_t index) const {
  int64_t keyHead = index / parts, sample = keyHead / problem.keyHeads;
  int64_t head = keyHead % problem.keyHeads * problem.group;
  auto ofGroup = [&](const Rows &rows) {
    return rows.from(sample * problem.queries, head);
  };
  Task task;
  task.q = ofGroup(operands.heads[0]);
  task.k = ofKeyHead(operands.heads[1], keyHead);
  task.v = ofKeyHead(operands.heads[2], keyHead);
  task.result =
      ofGroup(problem.isBackward ? operands.gradients[0] : operands.y);
  if (operands.bias)
    task.bias = operands.bias + sample * problem.biasStrides.sample +
                head * problem.biasStrides.head;
  task.queriesBefore = keyHead * problem.group * problem.queries;
  if (operands.statistics)
    task.statistics = operands.statistics + task.queriesBefore;
  task.counter = operands.counter;
  // Parts take turns, since later queries may see more keys.
  task.firstBlock = index % parts;
  task.blockStep = parts;
  if (problem.isBackward) {
    task.dy = ofGroup(operands.dy);
    auto [dk, dv] = sumsAt(workspace, parts > 1 ? index : thread);
    task.dk = dk;
    task.dv = dv;
  }

  code.run(problem, task, Tiles(problem, workspace + thread * tileBytes));
  if (problem.isBackward && parts == 1) {
    narrow(task.dk, ofKeyHead(operands.gradients[1], keyHead), problem.keys);
    narrow(task.dv, ofKeyHead(operands.gradients[2], keyHead), problem.keys);
  }
}

/// `which` is 0 for dk, and 1 for dv.
void Attention::addUpParts(const Operands &operands, std::byte *workspace,
                           int64_t keyHead, int which) const {
  Tile total = sumsAt(workspace, keyHead * parts)[which];
  for (int64_t part = 1; part < parts; ++part)
    std::transform(total[0], total[problem.keys],
                   sumsAt(workspace, keyHead * parts + part)[which][0],
                   total[0], std::plus());
  narrow(total, ofKeyHead(operands.gradients[1 + which], keyHead),
         problem.keys);
}

void Attention::run(void *const *buffers, std::byte *workspace) {
  Operands operands(problem, hasStatistics, buffers);
  int64_t threads = std::ssize(shares);
  for (int64_t thread = 0; thread < threads; ++thread) {
    shares[thread].next.store(countTasks() * thread / threads,
                              std::memory_order_relaxed);
    shares[thread].end = countTasks() * (thread + 1) / threads;
  }
  int64_t scoreBytes = problem.batch * problem.heads * problem.queries *
                       problem.paddedKeys * sizeof(float);
  // A thread begins with the samples that its cache holds. Masks make tasks
  // unequal, so it then helps the others.
  parallelFor(threads, scoreBytes / threads, [&](int64_t thread, int64_t) {
    for (int64_t i = 0; i < threads; ++i) {
      Share &share = shares[(thread + i) % threads];
      for (int64_t index = share.next++; index < share.end;
           index = share.next++)
        runTask(operands, workspace, thread, index);
    }
  });
  if (!problem.isBackward || parts == 1)
    return;
  parallelFor(2 * problem.batch * problem.keyHeads,
              [&](int64_t begin, int64_t end) {
                for (int64_t i = begin; i < end; ++i)
                  addUpParts(operands, workspace, i / 2, i % 2);
              });
}

static const InstructionSet &chooseInstructionSet(ElementType type) {
  if (!std::ranges::all_of(
          std::array{"avx512f", "avx512bw", "avx512dq", "avx512vl"},
          hostHasFeature))
    return avx2;
  // AMD's cores multiply pairs of BF16 twice as fast as FP32. Intel's keep that
  // speed for AMX.
  return type == ElementType::BF16 && hostHasFeature("avx512bf16") &&
                 __builtin_cpu_is("amd")
             ? avx512BF16
             : avx512;
}

std::unique_ptr<Operator> createAttention(const AttentionT &op,
                                          const LaunchT &launch,
                                          const InstructionSet &code) {
  return std::make_unique<Attention>(op, launch, code);
}

std::unique_ptr<Operator> createAttention(const AttentionT &op,
                                          const LaunchT &launch) {
  return createAttention(op, launch,
                         chooseInstructionSet(launch.outputs[0]->type));
}

} // namespace demi::cpu
