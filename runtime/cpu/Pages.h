//===- Pages.h - Memory straight from the kernel ----------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CPU_PAGES_H
#define DEMI_RUNTIME_CPU_PAGES_H

#include <cstddef>
#include <memory>

namespace demi::cpu {

/// Throws `demi::Error` if the machine has less memory and swap than this.
/// Linux would grant the request, and kill the process once it was used.
void checkFitsInMemory(size_t bytes);

/// Zeroed memory, in huge pages where the system grants them: a step sweeps
/// far more memory than the TLB covers with small ones.
class Pages {
public:
  explicit Pages(size_t bytes);

  std::byte *data() const { return start; }
  size_t size() const { return bytes; }

private:
  struct Unmap {
    size_t bytes;
    void operator()(void *address) const;
  };

  std::unique_ptr<void, Unmap> mapping;
  std::byte *start = nullptr;
  size_t bytes;
};

} // namespace demi::cpu

#endif // DEMI_RUNTIME_CPU_PAGES_H
