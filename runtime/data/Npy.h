//===- Npy.h - NumPy's format for one array ---------------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_DATA_NPY_H
#define DEMI_RUNTIME_DATA_NPY_H

#include "runtime/data/Array.h"

namespace demi {

inline constexpr std::string_view npyMagic = "\x93NUMPY";
/// No header is longer.
inline constexpr size_t maxNpyHeaderBytes = 1 << 16;

struct NpyHeader {
  /// All but its bytes.
  Array array;
  size_t dataOffset = 0;
  size_t dataBytes = 0;
};

/// Reads the header at the `start` of a file of `fileBytes` bytes, and checks
/// that such a file holds the whole array.
NpyHeader parseNpyHeader(const ArrayOrigin &origin,
                         std::span<const std::byte> start, uint64_t fileBytes);

/// The array that `file` holds, which stays in place. The caller sets `owner`.
Array parseNpy(const ArrayOrigin &origin, std::span<const std::byte> file);

/// What precedes the array's bytes in a file.
std::string formatNpyHeader(const Array &array);

} // namespace demi

#endif // DEMI_RUNTIME_DATA_NPY_H
