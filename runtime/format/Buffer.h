//===- Buffer.h - The sizes of tensors --------------------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_FORMAT_BUFFER_H
#define DEMI_RUNTIME_FORMAT_BUFFER_H

#include "runtime/format/Program_generated.h"

#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>

namespace demi {

constexpr size_t elementBytes(format::ElementType type) {
  switch (type) {
  case format::ElementType::Bool:
    return 1;
  case format::ElementType::F16:
  case format::ElementType::BF16:
    return 2;
  case format::ElementType::F32:
    return 4;
  case format::ElementType::I64:
    return 8;
  }
  return 0;
}

/// No part of a shape overflows in a program that has been validated.
inline int64_t elementCount(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1},
                         std::multiplies<>());
}

inline size_t byteCount(const format::BufferT &buffer) {
  return elementCount(buffer.shape) * elementBytes(buffer.type);
}

} // namespace demi

#endif // DEMI_RUNTIME_FORMAT_BUFFER_H
