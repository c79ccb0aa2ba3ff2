//===- Setting.cpp - Pointing a test at the stand-ins ---------------------===//

#include "test/standin/Setting.h"

#include <cstdlib>
#include <fstream>
#include <sstream>

using namespace demi::standin;
namespace fs = std::filesystem;

Setting::Setting(const char *name, const std::string &value) : name(name) {
  if (const char *old = std::getenv(name))
    previous = old;
  setenv(name, value.c_str(), /*overwrite=*/1);
}

Setting::~Setting() {
  if (previous)
    setenv(name, previous->c_str(), /*overwrite=*/1);
  else
    unsetenv(name);
}

static fs::path createFolder() {
  std::string path = fs::temp_directory_path() / "demi-kernels-XXXXXX";
  if (!mkdtemp(path.data()))
    throw std::runtime_error("cannot create " + path);
  return path;
}

KernelFolder::KernelFolder()
    : path(createFolder()),
      libraries("DEMI_CUDA_LIBRARY_PATH", DEMI_STAND_IN_DIR),
      kernels("DEMI_STAND_IN_KERNELS", path) {}

KernelFolder::~KernelFolder() {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

std::string KernelFolder::read(const char *file) const {
  return (std::ostringstream() << std::ifstream(path / file).rdbuf()).str();
}

void KernelFolder::write(const char *file, const std::string &text) const {
  std::ofstream(path / file) << text;
}

std::string KernelFolder::provide(const std::string &ir) const {
  std::string ptx = ".version 6.3\n.target sm_75\n";
  write("kernels.ptx", ptx);
  write("kernels.ll", ir);
  return ptx;
}
