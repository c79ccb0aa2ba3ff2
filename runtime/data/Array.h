//===- Array.h - An array as a data file holds it ---------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_DATA_ARRAY_H
#define DEMI_RUNTIME_DATA_ARRAY_H

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace demi {

enum class ScalarType {
  Bool,
  I8,
  I16,
  I32,
  I64,
  U8,
  U16,
  U32,
  U64,
  F16,
  BF16,
  F32,
  F64,
};

struct ScalarInfo {
  ScalarType type;
  size_t bytes;
  std::string_view numpyName;
  /// As in a `.npy` header, less the byte order. Empty if NumPy has none.
  std::string_view npyCode;
  std::string_view safetensorsCode;
};

const ScalarInfo &infoOf(ScalarType type);
/// The type that has `spelling` in the given column, or null.
const ScalarInfo *findScalar(std::string_view ScalarInfo::*column,
                             std::string_view spelling);
inline bool isFloat(ScalarType type) { return type >= ScalarType::F16; }

/// Where an array comes from, for messages.
struct ArrayOrigin {
  /// Empty for an array in the caller's memory.
  std::string file;
  std::string name;

  /// Throws "FILE: array 'NAME' " followed by `complaint`.
  [[noreturn]] void refuse(const std::string &complaint) const;
};

struct Array {
  ArrayOrigin origin;
  ScalarType type = ScalarType::F32;
  std::vector<int64_t> shape;
  bool isBigEndian = false;
  /// Fortran's order: the first index varies fastest.
  bool isColumnMajor = false;
  /// Not aligned.
  std::span<const std::byte> bytes;
  /// Keeps `bytes` alive, unless they are the caller's.
  std::shared_ptr<const void> owner;
  /// Whether `bytes` lie in a `MappedFile`.
  bool isMapped = false;

  /// A scalar counts as one row.
  int64_t rows() const { return shape.empty() ? 1 : shape.front(); }
  int64_t rowElements() const;
  /// The size that the type and the shape call for. Refuses a shape that is
  /// negative, too deep or too large, so that no later arithmetic overflows.
  size_t checkedByteCount() const;
  /// Refuses `bytes` of another size than that.
  void checkSize() const;
};

/// NumPy's own limit.
inline constexpr size_t maxRank = 64;

/// A file's arrays by name. They are read on demand, so an array that nobody
/// wants costs nothing and may be of any type.
using Catalog = std::map<std::string, std::function<Array()>>;

} // namespace demi

#endif // DEMI_RUNTIME_DATA_ARRAY_H
