//===- Exchanges.h - Collectives that run beside launches -------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CPU_EXCHANGES_H
#define DEMI_RUNTIME_CPU_EXCHANGES_H

#include "runtime/ranks/Communicator.h"

#include <vector>

namespace demi::cpu {

/// The `Collective` launches of one entry. MPI has no thread of its own, so
/// they are moved on between the other launches.
class Exchanges {
public:
  using Addresses = std::function<std::byte *(const format::BufferT &)>;

  /// `ranks` is null for one process.
  Exchanges(const format::EntryT &entry, Communicator *ranks,
            const Addresses &addressOf);

  /// Returns once the launch may use its buffers, and starts it if it is one of
  /// these.
  void reach(size_t launch);
  /// Waits for all that have started.
  void finish();

private:
  using Transfer = Communicator::Transfer;
  struct Stop {
    /// The last earlier transfer that touches the launch's buffers.
    Transfer *awaited = nullptr;
    std::unique_ptr<Transfer> started;
  };

  /// By launch.
  std::vector<Stop> stops;
  /// The last one started, until it has ended.
  Transfer *latest = nullptr;
};

} // namespace demi::cpu

#endif // DEMI_RUNTIME_CPU_EXCHANGES_H
