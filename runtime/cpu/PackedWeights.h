//===- PackedWeights.h - Weights kept as oneDNN wants them ------*- C++ -*-===//
//
// A program that only runs forward would widen and reorder the same weights on
// every call. From its second call on, this keeps the results. It does so for
// half copies alone, since only launches write those, whereas the host may
// write a weight at any time.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_RUNTIME_CPU_PACKEDWEIGHTS_H
#define DEMI_RUNTIME_CPU_PACKEDWEIGHTS_H

#include "runtime/cpu/Operator.h"
#include "runtime/cpu/Pages.h"

#include <map>
#include <set>

namespace demi::cpu {

class PackedWeights {
public:
  /// Takes note of a program, and of each that extends it.
  void survey(const format::DescriptionT &description);

  /// Whether the entry may write a half copy.
  static bool isSpoiledBy(const format::EntryT &entry);
  /// Each call of an entry starts with this.
  void beginCall(bool spoils) {
    version += spoils;
    unspoiledCalls = spoils ? 0 : unspoiledCalls + 1;
  }

  /// Whether the launch is a product whose weights are worth keeping. Its entry
  /// must not spoil them.
  bool suits(const format::LaunchT &launch) const;

  /// Runs `product` on what `pack` makes of the weights, which are the second
  /// of `bufferCount` buffers. Operators share the result if they give the same
  /// `layout`, which identifies it.
  std::unique_ptr<Operator> keep(std::unique_ptr<Operator> pack,
                                 std::unique_ptr<Operator> product,
                                 size_t bufferCount, const std::string &layout,
                                 size_t bytes);

private:
  class Product;
  struct Copy {
    std::byte *data = nullptr;
    uint64_t version = 0;
  };
  /// By the address of the weights.
  using Copies = std::map<const void *, Copy>;

  std::byte *allocate(size_t bytes);

  /// Copies lie end to end in these, so that they share huge pages.
  std::vector<Pages> chunks;
  size_t bytesLeft = 0;
  std::map<std::string, Copies> copiesByLayout;
  uint64_t version = 1, unspoiledCalls = 0;
  /// The offsets of the half copies.
  std::set<uint64_t> halfCopies;
  uint64_t halfBytes = 0;
  bool trains = false;
};

} // namespace demi::cpu

#endif // DEMI_RUNTIME_CPU_PACKEDWEIGHTS_H
