//===- HeapFile.cpp - MappedFile on the heap ------------------------------===//
//
// AddressSanitizer does not know where a mapped file ends. The fuzzers link
// this in the place of MappedFile.cpp, so that a read past the end is a
// finding.
//
//===----------------------------------------------------------------------===//

#include "runtime/data/MappedFile.h"
#include "runtime/format/Error.h"
#include "runtime/format/FileDescriptor.h"
#include "test/fuzz/Harness.h"

#include <fcntl.h>

using namespace demi;

MappedFile::MappedFile(const std::filesystem::path &path) {
  size_t size = file_size(path);
  if (size == 0)
    throw Error(path.string() + ": the file is empty");
  auto *memory = new std::byte[size];
  contents = {memory, size};
  FileDescriptor file(open(path.c_str(), O_RDONLY));
  fuzz::require(read(file.get(), memory, size) == std::ssize(contents),
                "the scratch file can be read");
}

MappedFile::~MappedFile() { delete[] contents.data(); }

void MappedFile::evict(std::span<const std::byte>) {}
