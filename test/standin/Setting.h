//===- Setting.h - Pointing a test at the stand-ins -------------*- C++ -*-===//

#ifndef DEMI_TEST_STANDIN_SETTING_H
#define DEMI_TEST_STANDIN_SETTING_H

#include <filesystem>
#include <optional>
#include <string>

namespace demi::standin {

/// Sets an environment variable for as long as it lives.
class Setting {
public:
  Setting(const char *name, const std::string &value);
  Setting(const Setting &) = delete;
  ~Setting();

private:
  const char *name;
  std::optional<std::string> previous;
};

/// While it lives, the runtime loads the stand-ins, and they take their kernels
/// from a new, empty folder.
class KernelFolder {
public:
  KernelFolder();
  ~KernelFolder();

  /// For `StageDump`.
  const std::filesystem::path path;

  std::string read(const char *file) const;
  void write(const char *file, const std::string &text) const;
  /// Makes `ir` the folder's kernels, and returns the PTX that stands for it.
  std::string provide(const std::string &ir) const;

private:
  Setting libraries, kernels;
};

} // namespace demi::standin

#endif // DEMI_TEST_STANDIN_SETTING_H
