//===- KernelLibrary.cpp - A program's generated code, loaded -------------===//

#include "runtime/cpu/KernelLibrary.h"

#include "runtime/core/Launches.h"
#include "runtime/cpu/Threads.h"
#include "runtime/format/Error.h"
#include "runtime/format/FileDescriptor.h"
#include "runtime/format/Text.h"

#include <cerrno>
#include <dlfcn.h>
#include <linux/memfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <system_error>

namespace demi::cpu {
namespace {

class GeneratedKernel final : public Operator {
public:
  GeneratedKernel(KernelFunction function, const format::KernelT &kernel)
      : function(function), symbol(kernel.symbol), tasks(kernel.tasks) {}

  void run(void *const *buffers, std::byte *) override {
    parallelFor(tasks, [&](int64_t begin, int64_t end) {
      function(buffers, begin, end);
    });
  }

  std::string implementation() const override {
    return escaped(symbol) + " in " + std::to_string(tasks) + " tasks";
  }

private:
  KernelFunction function;
  std::string symbol;
  int64_t tasks;
};

} // namespace

[[noreturn]] static void failToLoad(const std::string &cause) {
  throw Error("cannot load the program's code: " + escaped(cause));
}

/// The loader knows a library by its path, and descriptors are used again. So
/// the path spells the file's inode too, in steps that lead nowhere. Keeping
/// each file open instead would limit how many shapes a run can have.
static std::string findUniquePath(const FileDescriptor &file) {
  struct stat status = {};
  if (fstat(file.get(), &status) != 0)
    failToLoad(std::generic_category().message(errno));
  std::string path = "/proc/self/fd/";
  for (auto bits = status.st_ino; bits != 0; bits >>= 1)
    path += bits & 1 ? "./" : "/";
  return path + std::to_string(file.get());
}

void KernelLibrary::Unload::operator()(void *handle) const { dlclose(handle); }

void KernelLibrary::add(const Program &program) {
  std::span code = std::span(program.data)
                       .subspan(program.description.code_offset,
                                program.description.code_bytes);
  if (code.empty()) {
    modules.emplace_back();
    return;
  }
  // glibc has had a wrapper for memfd_create only since 2.27.
  FileDescriptor file(
      static_cast<int>(syscall(SYS_memfd_create, "demi-kernels", MFD_CLOEXEC)));
  while (!code.empty()) {
    ssize_t written =
        file.isOpen() ? write(file.get(), code.data(), code.size()) : -1;
    if (written < 0)
      failToLoad(std::generic_category().message(errno));
    code = code.subspan(written);
  }
  // Kernels call `sinf` and its kin, and look for them only among the global
  // symbols, where a host that has opened the runtime need not have them.
  [[maybe_unused]] static void *libm =
      dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL);
  void *handle = dlopen(findUniquePath(file).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle)
    failToLoad(dlerror());
  modules.emplace_back(handle);
}

KernelFunction KernelLibrary::find(const format::KernelT &kernel) const {
  auto [module, symbol] = KernelName::parse(kernel.symbol);
  void *address = module < modules.size()
                      ? dlsym(modules[module].get(), symbol.c_str())
                      : nullptr;
  if (!address)
    throw Error("the program is damaged: its code lacks the kernel " +
                quoted(kernel.symbol));
  return reinterpret_cast<KernelFunction>(address);
}

std::unique_ptr<Operator>
KernelLibrary::createOperator(const format::KernelT &kernel) const {
  return std::make_unique<GeneratedKernel>(find(kernel), kernel);
}

} // namespace demi::cpu
