//===- Agreement.h - Keeps the hosts of a run in step -----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_RANKS_AGREEMENT_H
#define DEMI_RUNTIME_RANKS_AGREEMENT_H

#include "runtime/ranks/Communicator.h"

#include <functional>
#include <type_traits>

namespace demi {

/// The ranks of a run, which may be one process. All of them must call each
/// function but the first three. In one process only the `gather`s allocate.
class Peers {
public:
  explicit Peers(const std::shared_ptr<Communicator> &ranks)
      : ranks(ranks.get()) {}

  int rank() const { return ranks ? ranks->rank() : 0; }
  int size() const { return ranks ? ranks->size() : 1; }
  /// Whether this is the rank that writes files.
  bool isFirst() const { return rank() == 0; }

  /// Each rank's value, in the order of the ranks.
  template <typename T>
    requires std::is_trivially_copyable_v<T>
  std::vector<T> gather(const T &own) const {
    std::vector<T> all(size(), own);
    if (ranks)
      ranks->allGather(std::as_bytes(std::span(&own, 1)),
                       std::as_writable_bytes(std::span(all)));
    return all;
  }
  std::vector<std::string> gather(const std::string &own) const;
  int64_t findLargest(int64_t own) const;
  bool any(bool own) const { return findLargest(own) != 0; }

  /// Returns once all ranks have come this far.
  void meet() const { any(false); }

  /// Rank 0's value.
  template <typename T>
    requires std::is_trivially_copyable_v<T>
  T followFirst(T value) const {
    copyFromFirst(std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }
  std::string followFirst(std::string text) const;
  std::vector<std::string> followFirst(std::vector<std::string> texts) const;
  void copyFromFirst(std::span<std::byte> bytes) const;

  /// If `action` throws `demi::Error` on any rank, all throw the first's.
  void together(const std::function<void()> &action) const;

  /// As in {"--seed", "3"}.
  using Facts = std::vector<std::pair<std::string, std::string>>;
  /// Throws on all ranks if any has other facts than rank 0.
  void requireSame(const Facts &facts) const;

private:
  Communicator *ranks;
};

} // namespace demi

#endif // DEMI_RUNTIME_RANKS_AGREEMENT_H
