//===- Backend.h - What runs the launches of one target ---------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CORE_BACKEND_H
#define DEMI_RUNTIME_CORE_BACKEND_H

#include "runtime/format/Program.h"

#include <cstddef>
#include <memory>

namespace demi {

/// An entry made ready to run. It must not outlive its back end.
class Executable {
public:
  virtual ~Executable() = default;
  /// Returns once the outputs can be read.
  virtual void run() = 0;
};

/// Owns the arenas and the code of one validated program. Functions throw
/// `demi::Error`, with a message that leaves the program's name to the caller.
class Backend {
public:
  virtual ~Backend() = default;
  virtual int threads() const = 0;
  /// Where the host reads and writes a buffer. Arenas start as zeros.
  virtual std::byte *address(const format::BufferT &buffer) = 0;
  virtual std::unique_ptr<Executable>
  instantiate(const format::EntryT &entry) = 0;
};

} // namespace demi

#endif // DEMI_RUNTIME_CORE_BACKEND_H
