//===- Packing.h - Places for buffers with known lives ----------*- C++ -*-===//

#ifndef DEMI_PASSES_MEMORY_PACKING_H
#define DEMI_PASSES_MEMORY_PACKING_H

#include "llvm/ADT/ArrayRef.h"

#include <cstdint>
#include <vector>

namespace demi {

/// A buffer that is in use from launch `first` to launch `last`, inclusive.
struct Lifetime {
  int64_t bytes;
  size_t first, last;
};

struct Packing {
  /// One for each buffer.
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

/// The most bytes that are in use at once, which no packing can beat.
int64_t findPeak(llvm::ArrayRef<Lifetime> buffers);

/// Keeps buffers apart unless their lives are. They must be sorted by `first`.
/// Each offset is a sum of sizes, and so is as aligned as all of those.
Packing pack(llvm::ArrayRef<Lifetime> buffers);

} // namespace demi

#endif // DEMI_PASSES_MEMORY_PACKING_H
