//===- Linker.h - From object files to a shared object ----------*- C++ -*-===//

#ifndef DEMI_COMPILER_LINKER_H
#define DEMI_COMPILER_LINKER_H

#include <string>
#include <vector>

namespace demi {

/// Links with lld, in this process. Throws `demi::Error`.
std::string linkSharedObject(const std::vector<std::string> &objects);

} // namespace demi

#endif // DEMI_COMPILER_LINKER_H
