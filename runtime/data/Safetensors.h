//===- Safetensors.h - The safetensors format -------------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_DATA_SAFETENSORS_H
#define DEMI_RUNTIME_DATA_SAFETENSORS_H

#include "runtime/data/Array.h"
#include "runtime/data/MappedFile.h"

namespace demi {

/// The format has no magic number, but its header is a JSON object.
bool looksLikeSafetensors(std::span<const std::byte> file);

Catalog readSafetensors(const std::filesystem::path &path,
                        std::shared_ptr<const MappedFile> file);

/// The arrays are little-endian and row-major.
void writeSafetensors(std::span<const Array> arrays,
                      const std::filesystem::path &path);

} // namespace demi

#endif // DEMI_RUNTIME_DATA_SAFETENSORS_H
