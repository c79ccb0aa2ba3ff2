//===- Npz.h - NumPy's zip archive of arrays --------------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_DATA_NPZ_H
#define DEMI_RUNTIME_DATA_NPZ_H

#include "runtime/data/Array.h"
#include "runtime/data/MappedFile.h"

namespace demi {

/// Throws if this build has no libzip, as the next two functions then do.
void requireNpzSupport(const std::filesystem::path &path);

/// Stored arrays stay in the mapping; compressed ones are unpacked into memory.
Catalog readNpz(const std::filesystem::path &path,
                std::shared_ptr<const MappedFile> file);

/// The same arrays always give the same bytes.
void writeNpz(std::span<const Array> arrays, const std::filesystem::path &path);

} // namespace demi

#endif // DEMI_RUNTIME_DATA_NPZ_H
