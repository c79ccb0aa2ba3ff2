//===- Pages.cpp - Memory straight from the kernel ------------------------===//

#include "runtime/cpu/Pages.h"

#include "runtime/format/Error.h"

#include <string>
#include <sys/mman.h>
#include <sys/sysinfo.h>

namespace demi::cpu {

constexpr size_t hugePageBytes = size_t{2} << 20;

[[noreturn]] static void failForMemory(size_t bytes, const std::string &cause) {
  throw Error("the program needs " + std::to_string(bytes >> 20) +
              " MiB of memory, " + cause + "\nnote: use a smaller batch");
}

void checkFitsInMemory(size_t bytes) {
  struct sysinfo system = {};
  if (sysinfo(&system) != 0)
    return;
  size_t total = (system.totalram + system.totalswap) * system.mem_unit;
  if (bytes > total)
    failForMemory(bytes, "and this machine has " + std::to_string(total >> 20) +
                             " MiB");
}

void Pages::Unmap::operator()(void *address) const { munmap(address, bytes); }

Pages::Pages(size_t bytes) : mapping(nullptr, Unmap{}), bytes(bytes) {
  checkFitsInMemory(bytes);
  // One spare huge page aligns the start. The other completes the last page,
  // and lets a vector load run past the last buffer.
  size_t room = bytes + 2 * hugePageBytes;
  void *address = mmap(nullptr, room, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED)
    failForMemory(bytes, "which the system refused");
  mapping = {address, Unmap{room}};
  // Only advice: small pages work too, and waste less on a few constants.
  madvise(address, room,
          bytes >= hugePageBytes / 16 ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  start =
      static_cast<std::byte *>(std::align(hugePageBytes, bytes, address, room));
}

} // namespace demi::cpu
