//===- Backend.h - What runs the launches of one target ---------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CORE_BACKEND_H
#define DEMI_RUNTIME_CORE_BACKEND_H

#include "runtime/Runtime.h"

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
  virtual std::optional<DeviceUse> deviceUse() const { return std::nullopt; }
  /// Where the host reads and writes a buffer. Arenas start as zeros.
  virtual std::byte *address(const format::BufferT &buffer) = 0;
  virtual void releaseViews() {}
  virtual std::unique_ptr<Executable>
  instantiate(const format::EntryT &entry) = 0;

  /// Whether executables stay valid when `extend` is given this program. If
  /// not, they must be destroyed before, since their memory moves.
  virtual bool keepsExecutables(const format::DescriptionT &added) const = 0;
  /// Loads the code of an `Extension`'s program, adds the state from
  /// `stateBegin` on, and grows the scratch arena. Old state stays in place. No
  /// call is under way, and nothing is in view. If it throws, it has added
  /// nothing.
  virtual void extend(const Program &added, uint64_t stateBegin) = 0;

  /// Submitted calls take turns in this many slots, each with its own inputs
  /// and scalars. By default there is one, which is the arenas themselves.
  virtual int queueDepth() const { return 1; }
  virtual std::byte *stagedInput(int slot, const format::EntryT &entry,
                                 size_t input) {
    return address(*entry.inputs[input]->buffer);
  }
  virtual void submit(int slot, const format::EntryT &entry,
                      Executable &executable) {
    executable.run();
  }
  virtual void trace(int slot, const format::EntryT &entry,
                     Executable &executable,
                     const Runtime::Observer &observe) = 0;
  virtual void wait(int slot) {}
  /// An `F32` scalar output or an index check, after `wait`.
  virtual float scalar(int slot, const format::BufferT &buffer) {
    return *reinterpret_cast<float *>(address(buffer));
  }
};

} // namespace demi

#endif // DEMI_RUNTIME_CORE_BACKEND_H
