//===- NoNpz.cpp - What a build without libzip says -----------------------===//

#include "runtime/data/Npz.h"
#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

namespace demi {

static Error unsupported(const std::filesystem::path &path) {
  return Error(escaped(path.string()) +
               ": this build has no libzip, so it cannot use .npz files\n"
               "note: use .safetensors, or unzip the file into a folder");
}

void requireNpzSupport(const std::filesystem::path &path) {
  throw unsupported(path);
}

Catalog readNpz(const std::filesystem::path &path,
                std::shared_ptr<const MappedFile>) {
  throw unsupported(path);
}

void writeNpz(std::span<const Array>, const std::filesystem::path &path) {
  throw unsupported(path);
}

} // namespace demi
