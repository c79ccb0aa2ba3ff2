//===- Accumulators.h - State that most runs never touch --------*- C++ -*-===//

#ifndef DEMI_RUNTIME_FORMAT_ACCUMULATORS_H
#define DEMI_RUNTIME_FORMAT_ACCUMULATORS_H

#include "runtime/format/Buffer.h"

#include <algorithm>

namespace demi {

/// The bytes of the state arena up to the accumulators, which end it. Those
/// are as large as the trained weights, and take memory only once they are
/// used.
inline uint64_t stateBytesInUse(const format::DescriptionT &description) {
  uint64_t first = description.state_bytes, othersEnd = 0;
  for (const auto &variable : description.variables) {
    const format::BufferT &buffer = *variable->buffer;
    if (variable->role == format::Role::Accumulator)
      first = std::min(first, buffer.offset);
    else
      othersEnd = std::max(othersEnd, buffer.offset + byteCount(buffer));
  }
  return othersEnd <= first ? first : description.state_bytes;
}

} // namespace demi

#endif // DEMI_RUNTIME_FORMAT_ACCUMULATORS_H
