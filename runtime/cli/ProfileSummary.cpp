//===- ProfileSummary.cpp - A profile, for people -------------------------===//

#include "runtime/cli/ProfileSummary.h"

#include "runtime/cli/Quantities.h"

#include <array>
#include <iomanip>

namespace demi {

using Cost = Findings::Cost;

void Cost::add(const Cost &other) {
  launches += other.launches;
  seconds += other.seconds;
  rooflineSeconds += other.rooflineSeconds;
  flops += other.flops;
  bytes += other.bytes;
}

Cost Findings::costOf(const Profile &profile, size_t launch) const {
  const Profile::Row &row = profile.rows[launch];
  return {1, profile.timesOf(launch).median, roofline.secondsFor(row),
          row.flops, row.bytes};
}

/// Calls `visit(row, cost)` for each launch of each call.
template <typename Visit>
static void forEachLaunch(const Findings &findings, const Profiler::Step &step,
                          Visit visit) {
  std::map<size_t, std::vector<Cost>> costs;
  for (size_t call : step.calls) {
    const Profile &profile = *findings.profiler.profiles()[call];
    std::vector<Cost> &known = costs[call];
    for (size_t i = 0; i < profile.rows.size(); ++i) {
      if (i == known.size())
        known.push_back(findings.costOf(profile, i));
      visit(profile.rows[i], known[i]);
    }
  }
}

Cost Findings::costOf(const Profiler::Step &step) const {
  Cost total;
  forEachLaunch(*this, step, [&](const Profile::Row &, const Cost &cost) {
    total.add(cost);
  });
  return total;
}

namespace {

/// Launches that are summed up on one line.
struct Group {
  Cost cost;
  /// The first of them.
  const Profile::Row *example = nullptr;
};

using Groups = std::map<std::string, Group>;

} // namespace

static std::vector<Group> sortSlowestFirst(const Groups &groups) {
  std::vector<Group> sorted;
  for (const auto &[key, group] : groups)
    sorted.push_back(group);
  std::ranges::stable_sort(sorted, std::greater(), [](const Group &group) {
    return group.cost.seconds;
  });
  return sorted;
}

static std::string formatPercent(double share) {
  return formatFixed(100 * share, 0) + "%";
}

static std::string formatFlops(double perSecond) {
  return perSecond < 1e13 ? formatFixed(perSecond / 1e9, 1) + " GFLOP/s"
                          : formatFixed(perSecond / 1e12, 1) + " TFLOP/s";
}

static std::string formatBandwidth(double perSecond) {
  return formatFixed(perSecond / 1e9, 1) + " GB/s";
}

static void printColumns(std::ostream &text,
                         const std::array<std::string, 6> &cells) {
  constexpr std::array widths = {10, 6, 9, 9, 15};
  for (size_t i = 0; i < widths.size(); ++i)
    text << " " << std::setw(widths[i] - 1) << cells[i];
  text << "  " << cells.back() << "\n";
}

static void printLine(std::ostream &text, const Cost &cost, double stepSeconds,
                      const std::string &name) {
  std::string rate;
  if (cost.seconds > 0 && cost.bytes > 0)
    rate = cost.flops > 0 ? formatFlops(cost.flops / cost.seconds)
                          : formatBandwidth(cost.bytes / cost.seconds);
  printColumns(
      text,
      {formatFixed(1e3 * cost.seconds, 3),
       formatPercent(stepSeconds > 0 ? cost.seconds / stepSeconds : 0),
       cost.launches > 0 ? std::to_string(cost.launches) : "",
       cost.rooflineSeconds > 0 ? formatPercent(cost.rooflineShare()) : "",
       rate, name});
}

static void printFloor(std::ostream &text, const Roofline &roofline,
                       const Cost &total, double stepSeconds) {
  if (roofline.bytesPerSecond == 0)
    return;
  text << "Here a plain copy moves "
       << formatBandwidth(roofline.bytesPerSecond);
  for (auto [type, rate] : roofline.flopsPerSecond)
    text << "; " << spell(type) << " products reach " << formatFlops(rate);
  text << "\nWith every launch at its roofline, the floor is "
       << formatSeconds(total.rooflineSeconds) << ": "
       << formatPercent(total.rooflineSeconds / stepSeconds)
       << " of the time taken\n";
}

void summarizeProfile(const Findings &findings, const std::string &noun,
                      std::ostream &text) {
  constexpr size_t slowestShown = 10, nodesShown = 2;
  Profiler::Step step = *findings.profiler.findTypicalStep();
  Cost total;
  // Each layer repeats the launches of the one before, and would fill the list.
  Groups kinds, repeats;
  forEachLaunch(findings, step, [&](const Profile::Row &row, const Cost &cost) {
    total.add(cost);
    for (Group *group :
         {&kinds[row.kind],
          &repeats[row.kind + row.signature() + row.implementation]}) {
      group->cost.add(cost);
      if (!group->example)
        group->example = &row;
    }
  });
  double seconds = total.seconds + step.secondsOutsideCalls;

  text << "\nProfile of " << formatCount(findings.profiler.countSteps(), noun)
       << " on " << findings.device << ": a typical one takes "
       << formatSeconds(seconds) << "\n";
  printColumns(text, {"ms", "share", "launches", "roofline", "rate", "kind"});
  for (const Group &kind : sortSlowestFirst(kinds))
    printLine(text, kind.cost, seconds, kind.example->kind);
  printLine(text, {.seconds = step.secondsOutsideCalls}, seconds,
            "outside launches");

  text << "The slowest launches, with like ones added up:\n";
  std::vector<Group> slowest = sortSlowestFirst(repeats);
  slowest.resize(std::min(slowest.size(), slowestShown));
  for (const auto &[cost, row] : slowest)
    printLine(text, cost, seconds,
              row->kind + " " + row->signature() +
                  (row->nodes.empty() ? "" : " | ") +
                  abridge(row->nodes, nodesShown));
  printFloor(text, findings.roofline, total, seconds);
}

} // namespace demi
