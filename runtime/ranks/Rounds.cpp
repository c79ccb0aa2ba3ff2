//===- Rounds.cpp - A collective as a list of small steps -----------------===//

#include "runtime/ranks/Rounds.h"

#include "runtime/cpu/Lanes.h"

#include <algorithm>

using namespace demi::format;

namespace demi::ranks {

static constexpr size_t mebibyte = size_t{1} << 20;
/// Of a round that needs no work space.
static constexpr size_t movedBytes = 4 * mebibyte;
/// Up to here, to send each rank everything costs less than a second round.
static constexpr size_t tinyBytes = 1024;

/// Cuts a round into ones of at most `most` bytes a rank.
static void append(std::vector<Round> &rounds, const Round &whole,
                   size_t most) {
  for (size_t offset = 0; offset < whole.bytes; offset += most) {
    Round &round = rounds.emplace_back(whole);
    round.bytes = std::min(most, whole.bytes - offset);
    round.destination += offset;
    if (round.source)
      round.source += offset;
  }
}

std::vector<Round> planGather(std::span<std::byte> all, int size) {
  std::vector<Round> rounds;
  size_t part = all.size() / size;
  append(rounds, {Round::Kind::Gather, nullptr, all.data(), part, part},
         movedBytes);
  return rounds;
}

std::vector<Round> planBroadcast(std::span<std::byte> bytes, int root) {
  std::vector<Round> rounds;
  append(rounds,
         {Round::Kind::Broadcast, nullptr, bytes.data(), bytes.size(), 0,
          ElementType(), root},
         movedBytes);
  return rounds;
}

std::vector<Round> planCollective(CollectiveKind kind, ElementType type,
                                  std::span<const std::byte> source,
                                  std::span<std::byte> destination, int rank,
                                  int size) {
  if (kind == CollectiveKind::AllGather)
    return planGather(destination, size);

  // What arrives should still be in the cache when it is summed.
  size_t width = elementBytes(type);
  size_t summedBytes =
      std::clamp(16 * mebibyte / size / width * width, width, mebibyte);
  std::vector<Round> rounds;
  auto sum = [&](size_t from, size_t to, size_t bytes, size_t stride) {
    append(rounds,
           {Round::Kind::Sum, source.data() + from, destination.data() + to,
            bytes, stride, type},
           summedBytes);
  };
  if (kind == CollectiveKind::ReduceScatter) {
    sum(0, 0, destination.size(), destination.size());
    return rounds;
  }

  size_t part =
      source.size() <= tinyBytes ? 0 : source.size() / width / size * width;
  size_t divided = part * size;
  sum(0, rank * part, part, part);
  std::ranges::copy(planGather(destination.first(divided), size),
                    std::back_inserter(rounds));
  // With no stride, all ranks have the same slice.
  sum(divided, divided, source.size() - divided, 0);
  return rounds;
}

template <ElementType Type>
DEMI_AVX2 static void addUpAs(std::span<const std::byte *const> terms,
                              std::span<std::byte> sum) {
  using Lanes = cpu::Lanes<Type>;
  int64_t elements = sum.size() / elementBytes(Type);
  for (int64_t index = 0; index < elements; index += cpu::laneCount) {
    int64_t count = std::min(cpu::laneCount, elements - index);
    __m256 total = Lanes::load(terms.front(), index, count);
    for (const std::byte *term : terms.subspan(1))
      total = _mm256_add_ps(total, Lanes::load(term, index, count));
    Lanes::store(total, sum.data(), index, count);
  }
}

void addUp(ElementType type, std::span<const std::byte *const> terms,
           std::span<std::byte> sum) {
  if (type == ElementType::F16)
    addUpAs<ElementType::F16>(terms, sum);
  else if (type == ElementType::BF16)
    addUpAs<ElementType::BF16>(terms, sum);
  else
    addUpAs<ElementType::F32>(terms, sum);
}

} // namespace demi::ranks
