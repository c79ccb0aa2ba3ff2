//===- KernelLibrary.cpp - A program's generated code, loaded -------------===//

#include "runtime/cpu/KernelLibrary.h"

#include "runtime/cpu/Threads.h"
#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

#include <cerrno>
#include <dlfcn.h>
#include <linux/memfd.h>
#include <sys/syscall.h>
#include <system_error>

namespace demi::cpu {
namespace {

using KernelFunction = void (*)(void *const *buffers, int64_t begin,
                                int64_t end);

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

// glibc has had a wrapper for memfd_create only since 2.27.
KernelLibrary::KernelLibrary(const Program &program)
    : file(static_cast<int>(
          syscall(SYS_memfd_create, "demi-kernels", MFD_CLOEXEC))),
      path("/proc/self/fd/" + std::to_string(file.get())) {
  std::span code = std::span(program.data)
                       .subspan(program.description.code_offset,
                                program.description.code_bytes);
  if (code.empty())
    return;
  while (!code.empty()) {
    ssize_t written =
        file.isOpen() ? write(file.get(), code.data(), code.size()) : -1;
    if (written < 0)
      failToLoad(std::generic_category().message(errno));
    code = code.subspan(written);
  }
  handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle)
    failToLoad(dlerror());
}

KernelLibrary::~KernelLibrary() {
  if (!handle)
    return;
  dlclose(handle);
  // The loader knows a library by its path. While this one is loaded, a program
  // that got the same descriptor would be given this one's code.
  if (dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD))
    file.release();
}

std::unique_ptr<Operator>
KernelLibrary::createOperator(const format::KernelT &kernel) const {
  void *address = dlsym(handle, kernel.symbol.c_str());
  if (!address)
    throw Error("the program is damaged: its code lacks the kernel " +
                quoted(kernel.symbol));
  return std::make_unique<GeneratedKernel>(
      reinterpret_cast<KernelFunction>(address), kernel);
}

} // namespace demi::cpu
