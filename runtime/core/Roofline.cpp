//===- Roofline.cpp - The least time that a launch needs ------------------===//

#include "runtime/core/Roofline.h"

#include <cstring>
#include <random>

using namespace demi::format;

namespace demi {
namespace {

struct Trial {
  /// Operations a second for a product, and bytes for a copy.
  double rate;
  /// Of the quickest call, with all that the host adds to it.
  double hostSeconds;
};

} // namespace

double Roofline::secondsFor(const Profile::Row &launch) const {
  double seconds = bytesPerSecond > 0 ? launch.bytes / bytesPerSecond : 0;
  if (auto rate = flopsPerSecond.find(launch.productType);
      rate != flopsPerSecond.end() && rate->second > 0)
    seconds =
        std::max(seconds, (launch.flops - launch.paddingFlops) / rate->second);
  return seconds;
}

/// A program of one launch, whose buffers all have one type and shape, and
/// whose inputs are all at the start of the scratch arena.
static Program programOf(const DescriptionT &like, OperationUnion operation,
                         int inputs, const BufferT &input) {
  auto launch = std::make_unique<LaunchT>();
  launch->operation = std::move(operation);
  for (int i = 0; i < inputs; ++i)
    launch->inputs.push_back(std::make_unique<BufferT>(input));
  launch->outputs.push_back(std::make_unique<BufferT>(input));
  launch->outputs[0]->offset = byteCount(input);

  Program program;
  DescriptionT &description = program.description;
  description.target = like.target;
  description.features = like.features;
  description.scratch_bytes = 2 * byteCount(input);
  description.entries.push_back(std::make_unique<EntryT>());
  description.entries[0]->kind = EntryKind::Run;
  description.entries[0]->launches.push_back(std::move(launch));
  return program;
}

/// With small numbers of either sign, in any type of float. Zeros would draw
/// less power than real data, and pages never written would all be one page.
static void fillWithNoise(std::span<std::byte> memory) {
  std::vector<uint16_t> noise(8191);
  std::minstd_rand random;
  for (uint16_t &bits : noise)
    bits = (random() & 0x81ff) | 0x3800;
  std::span pattern = std::as_bytes(std::span(noise));
  for (size_t done = 0; done < memory.size(); done += pattern.size())
    std::memcpy(&memory[done], pattern.data(),
                std::min(pattern.size(), memory.size() - done));
}

template <typename Op>
static Trial tryOut(const Runtime &like, int inputs, ElementType type,
                    std::vector<int64_t> shape) {
  constexpr int leastCalls = 4, mostCalls = 40;
  constexpr double enoughSeconds = 0.1;

  BufferT input;
  input.arena = Arena::Scratch;
  input.type = type;
  input.shape = std::move(shape);
  OperationUnion operation;
  operation.Set(Op());
  auto profiler = std::make_shared<Profiler>();
  Runtime runtime(
      programOf(like.description(), std::move(operation), inputs, input),
      {.threads = like.threads(),
       .name = like.options().name,
       .device = like.options().device,
       .autotune = false,
       .profile = profiler});
  fillWithNoise(runtime.bytes(input));
  runtime.releaseViews();

  double least = std::numeric_limits<double>::infinity(), total = 0;
  for (int calls = 0;
       calls < leastCalls || (calls < mostCalls && total < enoughSeconds);
       ++calls) {
    Profiler::Clock::time_point start = Profiler::Clock::now();
    runtime.call(*runtime.description().entries[0]);
    double seconds = secondsBetween(start, Profiler::Clock::now());
    least = std::min(least, seconds);
    total += seconds;
  }
  const Profile &profile = *profiler->profiles()[0];
  const Profile::Row &row = profile.rows[0];
  return {(row.flops > 0 ? row.flops : row.bytes) / profile.timesOf(0).least,
          least};
}

/// The sizes grow until the next would take long. They are no powers of two,
/// whose rows would compete for the same lines of a cache.
static double measureProducts(const Runtime &runtime, ElementType type) {
  constexpr int64_t smallest = 192, largest = 6144;
  constexpr double longSeconds = 0.008;
  double best = 0;
  for (int64_t size = smallest; size <= largest; size *= 2) {
    Trial trial = tryOut<MatMulT>(runtime, 2, type, {size, size});
    best = std::max(best, trial.rate);
    if (trial.hostSeconds > longSeconds)
      break;
  }
  return best;
}

Roofline measureRoofline(const Runtime &runtime, const Profiler &profiler) {
  constexpr int64_t copiedFloats = 32 << 20;
  Roofline roofline;
  roofline.bytesPerSecond =
      tryOut<CopyT>(runtime, 1, ElementType::F32, {copiedFloats}).rate;
  for (const auto &profile : profiler.profiles()) {
    for (size_t i = 0; i < profile->rows.size(); ++i) {
      const Profile::Row &row = profile->rows[i];
      if (row.flops == 0)
        continue;
      auto [rate, isNew] = roofline.flopsPerSecond.try_emplace(row.productType);
      if (isNew)
        rate->second = measureProducts(runtime, row.productType);
      // A shape of the model's may suit the library better than a square.
      if (double least = profile->timesOf(i).least;
          least > 0 && row.kind.starts_with("matmul"))
        rate->second = std::max(rate->second, row.flops / least);
    }
  }
  return roofline;
}

} // namespace demi
