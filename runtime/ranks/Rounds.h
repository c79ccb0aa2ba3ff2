//===- Rounds.h - A collective as a list of small steps ---------*- C++ -*-===//
//
// MPI only moves bytes here, and each rank sums a part. Its own reductions know
// no BF16 and promise no order, and the nonblocking ones allocate and copy
// whole buffers, which takes twice as long.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_RUNTIME_RANKS_ROUNDS_H
#define DEMI_RUNTIME_RANKS_ROUNDS_H

#include "runtime/format/Program.h"

#include <cstddef>
#include <span>
#include <vector>

namespace demi::ranks {

/// One of MPI's collectives, and the sum that follows it. Each rank has a slice
/// of `bytes`, which fits an `int`. That of rank `r` lies at `r * stride`.
struct Round {
  enum class Kind {
    /// Each rank sums all ranks' copies of its slice of `source`, into
    /// `destination`.
    Sum,
    /// Each rank's slice of `destination` reaches all others.
    Gather,
    /// `destination` becomes the one that `root` has.
    Broadcast
  };

  Kind kind;
  const std::byte *source;
  std::byte *destination;
  size_t bytes, stride;
  format::ElementType type = {};
  int root = 0;
};

/// As `format::Collective` defines it, for one of `size` ranks.
std::vector<Round> planCollective(format::CollectiveKind kind,
                                  format::ElementType type,
                                  std::span<const std::byte> source,
                                  std::span<std::byte> destination, int rank,
                                  int size);
/// For parts that are in their places already.
std::vector<Round> planGather(std::span<std::byte> all, int size);
std::vector<Round> planBroadcast(std::span<std::byte> bytes, int root);

/// Adds the terms in FP32, from first to last. `sum` may be one of them.
void addUp(format::ElementType type, std::span<const std::byte *const> terms,
           std::span<std::byte> sum);

} // namespace demi::ranks

#endif // DEMI_RUNTIME_RANKS_ROUNDS_H
