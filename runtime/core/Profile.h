//===- Profile.h - Where the time of an entry goes --------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CORE_PROFILE_H
#define DEMI_RUNTIME_CORE_PROFILE_H

#include "runtime/format/Program.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <limits>
#include <span>
#include <string>
#include <vector>

namespace demi {

/// As in "bf16".
std::string spell(format::ElementType type);
/// What a launch does, as in "matmul.tn bf16[64, 8] bf16[64, 4] -> f32[8, 4]".
std::string describe(const format::LaunchT &launch);

/// The times of an entry's launches, over all its calls. It may outlive the
/// entry. Its text is safe for a terminal.
class Profile {
public:
  struct Row {
    /// As in "bf16[64, 8] bf16[64, 4] -> f32[8, 4]", with long lists cut short.
    std::string signature() const;

    std::string kind, implementation;
    std::vector<std::string> inputs, outputs, nodes;
    /// See Work.h.
    double flops = 0, paddingFlops = 0, bytes = 0;
    /// Of the operands, if `flops` is not 0.
    format::ElementType productType = format::ElementType::F32;
  };
  /// In seconds.
  struct Times {
    double least, median, mean;
  };

  /// A median is that of so many calls, the latest.
  static constexpr size_t keptCalls = 128;

  /// `implementations` names the code that does each launch.
  Profile(const format::EntryT &entry,
          const std::vector<std::string> &implementations);

  /// Adds a call, given the time of each launch.
  void record(std::span<const double> seconds);
  /// Says what measuring adds to each time, which `timesOf` takes off.
  void setOverhead(double seconds) { overhead = seconds; }

  int64_t calls() const { return callCount; }
  /// There must have been a call.
  Times timesOf(size_t launch) const;
  /// As in "Train x[8, 128] labels[8]".
  std::string title() const;
  /// A line for each launch, then totals by kind, in milliseconds with that
  /// many places. Empty if nothing has run.
  std::string table(int decimals) const;

  std::string kind;
  std::vector<std::string> inputs;
  std::vector<Row> rows;

private:
  struct Tally {
    double total = 0, least = std::numeric_limits<double>::infinity();
    std::deque<double> latest;
  };

  std::vector<Tally> tallies;
  int64_t callCount = 0;
  double overhead = 0;
};

/// Of an even number of items it is the lower, so that of two calls the cold
/// one does not count. There must be an item.
template <typename Items, typename Key = std::identity>
typename Items::value_type findMedian(Items items, Key key = {}) {
  auto middle = items.begin() + (items.size() - 1) / 2;
  std::ranges::nth_element(items, middle, {}, key);
  return *middle;
}

/// The first few items with spaces between them, and a count of the rest.
std::string abridge(const std::vector<std::string> &items, size_t most = 4);

} // namespace demi

#endif // DEMI_RUNTIME_CORE_PROFILE_H
