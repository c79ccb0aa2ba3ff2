//===- OutputFile.h - A file that appears whole or not at all ---*- C++ -*-===//

#ifndef DEMI_RUNTIME_FORMAT_OUTPUTFILE_H
#define DEMI_RUNTIME_FORMAT_OUTPUTFILE_H

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>

namespace demi {

/// Writes beside the destination, and renames on `commit`. Until then the
/// destination is untouched, and the destructor removes what was written.
/// Failures throw `demi::Error`.
///
/// A symbolic link is followed. A device or a pipe, such as /dev/null, cannot
/// be replaced, so it is written directly.
class OutputFile {
public:
  /// The file may have a name of its own before `commit`: `temporaryName` if
  /// that is given, and otherwise a random one.
  explicit OutputFile(std::filesystem::path path,
                      std::string_view temporaryName = {});
  OutputFile(const OutputFile &) = delete;
  OutputFile &operator=(const OutputFile &) = delete;
  ~OutputFile();

  OutputFile &write(std::span<const std::byte> bytes);
  OutputFile &write(std::string_view text);
  void commit();

  /// For a library that writes by itself. It stays open until `commit`.
  int descriptor() const { return file; }

private:
  [[noreturn]] void fail(int code) const;

  std::filesystem::path path;
  /// `path` with links resolved.
  std::filesystem::path destination;
  std::filesystem::path temporary;
  int file = -1;
  /// Whether the file is at `temporary` now.
  bool isNamed = false;
  bool isDirect = false;
};

} // namespace demi

#endif // DEMI_RUNTIME_FORMAT_OUTPUTFILE_H
