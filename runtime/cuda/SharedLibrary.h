//===- SharedLibrary.h - Finds and opens NVIDIA's libraries -----*- C++ -*-===//

#ifndef DEMI_RUNTIME_CUDA_SHAREDLIBRARY_H
#define DEMI_RUNTIME_CUDA_SHAREDLIBRARY_H

#include <optional>
#include <string>

namespace demi::cuda {

/// A library from the folders of `DEMI_CUDA_LIBRARY_PATH`, else from the
/// loader's path, else from the usual places of a toolkit. It is never closed,
/// since NVIDIA's libraries leave threads and exit handlers behind.
class SharedLibrary {
public:
  /// `file` is a name such as "libcudnn.so.9". If it cannot be opened, the
  /// `demi::Error` says that the program needs `product`, and notes `remedy`.
  SharedLibrary(const std::string &file, const std::string &product,
                const std::string &remedy);
  /// For a library that another one opens by name, and would not find alone.
  static std::optional<SharedLibrary> tryOpen(const std::string &file);

  /// Throws if the library lacks the symbol.
  template <typename Pointer>
  Pointer get(const char *symbol) const {
    return reinterpret_cast<Pointer>(require(symbol));
  }
  /// Null if the library lacks the symbol.
  void *find(const char *symbol) const;
  /// For `dlsym`.
  void *handle() const { return library; }
  /// Where it was found, escaped for messages.
  std::string path() const;

private:
  explicit SharedLibrary(void *library) : library(library) {}
  void *require(const char *symbol) const;

  void *library;
};

} // namespace demi::cuda

#endif // DEMI_RUNTIME_CUDA_SHAREDLIBRARY_H
