//===- MappedFile.h - A file as read-only memory ----------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_DATA_MAPPEDFILE_H
#define DEMI_RUNTIME_DATA_MAPPEDFILE_H

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>

namespace demi {

class MappedFile {
public:
  /// Throws `demi::Error` unless `path` is a plain file that is not empty.
  explicit MappedFile(const std::filesystem::path &path);
  MappedFile(const MappedFile &) = delete;
  MappedFile &operator=(const MappedFile &) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return contents; }

  /// Takes part of a mapped file out of the process's resident memory. It stays
  /// readable.
  static void evict(std::span<const std::byte> part);

private:
  std::span<const std::byte> contents;
};

inline std::string_view asText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char *>(bytes.data()), bytes.size()};
}

} // namespace demi

#endif // DEMI_RUNTIME_DATA_MAPPEDFILE_H
