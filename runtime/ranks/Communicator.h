//===- Communicator.h - The processes of one run ----------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_RANKS_COMMUNICATOR_H
#define DEMI_RUNTIME_RANKS_COMMUNICATOR_H

#include "runtime/format/Program.h"

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

namespace demi {

/// All ranks must call the functions that communicate in the same order, and
/// from their first thread. A function that waits does not return if another
/// rank has failed or the deadline has passed: it ends the process, since what
/// is under way could neither be finished nor called back.
class Communicator {
public:
  virtual ~Communicator() = default;

  struct Place {
    int rank = 0, size = 1;
    /// Among the ranks on this machine.
    int localRank = 0, localSize = 1;
    /// How many of those may run on this rank's cores, itself included.
    int coreSharers = 1;
  };
  virtual const Place &place() const = 0;
  int rank() const { return place().rank; }
  int size() const { return place().size; }

  /// `all` gets each rank's `own`, in the order of the ranks. `own` may be this
  /// rank's part of `all`.
  virtual void allGather(std::span<const std::byte> own,
                         std::span<std::byte> all) = 0;
  virtual void broadcast(std::span<std::byte> bytes, int root) = 0;

  /// A `Collective` launch on the host's memory. Transfers end in the order in
  /// which they were started. Sums are made in FP32 and in the order of the
  /// ranks, so all ranks get the same bits.
  class Transfer {
  public:
    virtual ~Transfer() = default;
    virtual void start() = 0;
    /// Moves it on without waiting, and returns whether it has ended.
    virtual bool poll() = 0;
    virtual void wait() = 0;
  };
  /// The result may be started again whenever it has ended.
  virtual std::unique_ptr<Transfer> plan(format::CollectiveKind kind,
                                         format::ElementType type,
                                         std::span<const std::byte> source,
                                         std::span<std::byte> destination) = 0;

  /// Waits for something else that depends on other ranks, such as a GPU.
  /// `abandon` is called if the process is to end instead.
  virtual void waitUntil(const std::function<bool()> &isDone,
                         const std::function<void()> &abandon) = 0;
};

} // namespace demi

#endif // DEMI_RUNTIME_RANKS_COMMUNICATOR_H
