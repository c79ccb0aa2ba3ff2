//===- Runtime.h - The runtime's public interface ---------------*- C++ -*-===//
//
//   Runtime runtime(readProgram("model.demi"));
//   const format::EntryT *step = runtime.findEntry(EntryKind::Train, shapes);
//   std::ranges::copy(batch, runtime.view<float>(*step->inputs[0]).begin());
//   runtime.call(*step);
//   float loss = runtime.scalarOutput(*step, "loss");
//
// Functions throw `demi::Error`.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_RUNTIME_RUNTIME_H
#define DEMI_RUNTIME_RUNTIME_H

#include "runtime/format/Buffer.h"
#include "runtime/format/Controls.h"
#include "runtime/format/Error.h"
#include "runtime/format/Program.h"
#include "runtime/format/ProgramFile.h"

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace demi {

class Communicator;
class Profiler;

struct RuntimeOptions {
  /// 0 for `OMP_NUM_THREADS` or, without it, one per core that the process may
  /// use. With a GPU they only assemble batches, and 0 is at most 8.
  int threads = 0;
  /// What errors call the program: usually its file.
  std::string name = "program";
  /// The GPU for a CUDA program, from 0.
  int device = 0;
  /// Whether to time a few algorithms for each of a GPU's library calls, rather
  /// than take the library's first suggestion.
  bool autotune = true;
  /// Null for one process. Otherwise all ranks must load equal programs, and
  /// call the entries that have collectives in the same order.
  std::shared_ptr<Communicator> ranks = nullptr;
  /// Whether `submit` throws `IndexError` itself, before the call has changed a
  /// variable. With a GPU it must then wait for the part that checks indices.
  bool checksIndicesFirst = false;
  /// If not null, it is told the time of each launch.
  std::shared_ptr<Profiler> profile = nullptr;
};

/// The target that suits a GPU best, such as "cuda:sm_90". If there is no such
/// GPU or no driver for it, the error says what is needed.
std::string findGpuTarget(int device);

/// The GPU that a program runs on.
struct DeviceUse {
  /// As in "GPU 0 (NVIDIA H100, sm_90)".
  std::string name;
  /// What the runtime has allocated so far, without the libraries' own memory.
  size_t bytes;
};

/// A call that has been submitted.
struct Ticket {
  const format::EntryT *entry = nullptr;
  int64_t number = 0;
};

/// A call met an index outside the axis that it selects from.
class IndexError : public Error {
public:
  IndexError(const std::string &program, std::string node, int64_t row,
             int64_t extent);

  std::string node;
  /// Along the first axis of the node's indices, from 0.
  int64_t row;
  int64_t extent;
};

/// A loaded program and its state. One thread at a time may use it.
class Runtime {
public:
  /// Validates the program, loads its initial values and calls `prepare`.
  explicit Runtime(Program program, const RuntimeOptions &options = {});
  Runtime(Runtime &&) noexcept;
  Runtime &operator=(Runtime &&) noexcept;
  ~Runtime();

  /// Adds the entries of another compilation of the same model, such as one for
  /// new shapes, to work on the state that is here. Its own weights are not
  /// read, but for those that are new. Entries and variables keep their
  /// addresses, but all views end. The new entries come last, except that the
  /// first `Update` is always one that ends a step over any `Accumulate`. No
  /// call may be under way. If it throws, nothing has changed.
  void extend(Program program);

  /// Entries, ports and variables passed to this class must come from here.
  const format::DescriptionT &description() const;
  const RuntimeOptions &options() const;
  int threads() const;
  /// Absent on the CPU.
  std::optional<DeviceUse> deviceUse() const;

  /// The entries of one kind: one for each set of input shapes.
  std::vector<const format::EntryT *> entries(format::EntryKind kind) const;
  /// The entry whose first inputs have these shapes, or null.
  const format::EntryT *
  findEntry(format::EntryKind kind,
            const std::vector<std::vector<int64_t>> &inputShapes) const;
  /// Null if there is none.
  const format::VariableT *findVariable(format::Role role,
                                        std::string_view name) const;

  /// The memory of a port or a variable, at a fixed address. Entries share the
  /// memory of their ports: fill the inputs just before a call, and read its
  /// outputs before filling or calling another entry.
  ///
  /// With a GPU this is a mirror. All that has been viewed is copied to the GPU
  /// before each later call and back after it, until `releaseViews`.
  std::span<std::byte> bytes(const format::BufferT &buffer);
  std::span<std::byte> bytes(const format::PortT &port) {
    return bytes(*port.buffer);
  }
  /// A variable that is sharded is gathered, so all ranks must ask for it. That
  /// view ends with the next call.
  std::span<std::byte> bytes(const format::VariableT &variable);
  /// `bytes`, as elements of type `T`.
  template <typename T, typename Tensor>
  std::span<T> view(const Tensor &tensor) {
    std::span<std::byte> memory = bytes(tensor);
    return {reinterpret_cast<T *>(memory.data()), memory.size() / sizeof(T)};
  }
  /// Promises that no memory from `bytes` or `view` is used until it is asked
  /// for again. What has been written to it is kept.
  void releaseViews();
  /// An `F32` scalar output of the last call, such as "loss".
  float scalarOutput(const format::EntryT &entry, std::string_view name);

  /// Controls are named in Controls.h. A program has only those that it reads;
  /// getting or setting another is an error.
  bool hasControl(std::string_view name) const;
  float control(std::string_view name);
  void setControl(std::string_view name, float value);
  /// As above, for the `I64` controls.
  int64_t counter(std::string_view name);
  void setCounter(std::string_view name, int64_t value);

  /// Brings the half copies up to date. Call it after writing to a weight, and
  /// before filling any input.
  void prepare();
  /// Does now what the entry's first call would do first: creates its library
  /// calls and their work space. It changes no port and no variable.
  void warmUp(const format::EntryT &entry);
  /// Runs the entry to its end. Throws `IndexError` if it met a bad index.
  void call(const format::EntryT &entry);

  /// The functions below let the host prepare a call while a GPU runs the one
  /// before. A ticket lasts until this many later calls have been staged: 2
  /// with a GPU, and 1 on the CPU, where `submit` does all the work.
  int queueDepth() const;
  /// Where to put an input of the next `submit`, which needs all of them.
  std::span<std::byte> stagedInput(const format::EntryT &entry, size_t input);
  /// Queues a call. Memory from `bytes` must be left alone until the last
  /// ticket has been waited for.
  Ticket submit(const format::EntryT &entry);
  /// Returns when the call has ended. Throws `IndexError` as `call` does.
  void wait(Ticket ticket);
  /// An `F32` scalar output of that call, which it waits for.
  float scalarOutput(Ticket ticket, std::string_view name);

  /// Reads a buffer as it is now. The bytes last until the next read.
  using Peek =
      std::function<std::span<const std::byte>(const format::BufferT &)>;
  using Observer = std::function<void(const format::LaunchT &, const Peek &)>;
  /// As `submit`, but it runs one launch at a time, and calls `observe` after
  /// each. Earlier calls must have been waited for.
  Ticket trace(const format::EntryT &entry, const Observer &observe);

private:
  struct Impl;
  std::unique_ptr<Impl> impl;
};

} // namespace demi

#endif // DEMI_RUNTIME_RUNTIME_H
