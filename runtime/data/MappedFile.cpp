//===- MappedFile.cpp - A file as read-only memory ------------------------===//

#include "runtime/data/MappedFile.h"

#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

#include <cerrno>
#include <cstdint>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>

namespace demi {

MappedFile::MappedFile(const std::filesystem::path &path) {
  // Without O_NONBLOCK, opening a pipe waits for its writer.
  int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  auto systemFault = [] {
    return "cannot read the file: " + std::generic_category().message(errno);
  };
  std::string fault;
  struct stat status = {};
  if (file < 0 || fstat(file, &status) != 0)
    fault = errno == ENOENT ? "the file does not exist" : systemFault();
  else if (!S_ISREG(status.st_mode))
    fault = "this is not a plain file";
  else if (status.st_size == 0)
    fault = "the file is empty";
  else if (void *start =
               mmap(nullptr, status.st_size, PROT_READ, MAP_SHARED, file, 0);
           start != MAP_FAILED)
    contents = {static_cast<const std::byte *>(start),
                static_cast<size_t>(status.st_size)};
  else
    fault = systemFault();

  if (file >= 0)
    close(file);
  if (!fault.empty())
    throw Error(escaped(path.string()) + ": " + fault);
}

MappedFile::~MappedFile() {
  munmap(const_cast<std::byte *>(contents.data()), contents.size());
}

void MappedFile::evict(std::span<const std::byte> part) {
  size_t skew = reinterpret_cast<uintptr_t>(part.data()) % getpagesize();
  madvise(const_cast<std::byte *>(part.data()) - skew, part.size() + skew,
          MADV_DONTNEED);
}

} // namespace demi
