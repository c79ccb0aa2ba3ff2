//===- TraceFile.cpp - A profile in Chrome's trace format -----------------===//

#include "runtime/cli/TraceFile.h"

#include "runtime/cli/Quantities.h"
#include "runtime/format/OutputFile.h"

#include <nlohmann/json.hpp>
#include <numeric>

namespace demi {
namespace {

using Json = nlohmann::ordered_json;
using Event = Profiler::Event;

/// The first three are in the order of `Event::Kind`.
constexpr const char *trackNames[] = {"Steps", "Calls", "Host", "Launches"};
constexpr size_t launchTrack = 3;

/// Events are written as text, since a launch's arguments repeat in each call.
class TimelineWriter {
public:
  explicit TimelineWriter(const Findings &findings) : findings(findings) {}

  /// The items of `traceEvents`.
  std::string write();

private:
  /// `fields` holds the name and any arguments.
  void addSlice(size_t track, double start, double seconds,
                const std::string &fields);
  const std::vector<std::string> &launchFieldsOf(size_t profile);

  const Findings &findings;
  std::map<size_t, std::vector<std::string>> launchFields;
  std::string text;
};

} // namespace

static std::string dump(const Json &json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

static std::string nameField(const std::string &name) {
  return "\"name\":" + dump(name);
}

/// `list` makes what it will of each list of names.
static Json describeLaunch(const Findings &findings, const Profile &profile,
                           size_t index,
                           Json (*list)(const std::vector<std::string> &)) {
  const Profile::Row &row = profile.rows[index];
  Profile::Times times = profile.timesOf(index);
  Findings::Cost cost = findings.costOf(profile, index);
  Json launch = {{"index", index},
                 {"kind", row.kind},
                 {"nodes", list(row.nodes)},
                 {"inputs", list(row.inputs)},
                 {"outputs", list(row.outputs)},
                 {"implementation", row.implementation},
                 {"flops", row.flops},
                 {"padding_flops", row.paddingFlops},
                 {"bytes", row.bytes},
                 {"least_ms", 1e3 * times.least},
                 {"median_ms", 1e3 * times.median},
                 {"mean_ms", 1e3 * times.mean},
                 {"roofline_ms", 1e3 * cost.rooflineSeconds},
                 {"roofline_share", cost.rooflineShare()}};
  if (row.flops > 0)
    launch["product_type"] = spell(row.productType);
  return launch;
}

const std::vector<std::string> &TimelineWriter::launchFieldsOf(size_t place) {
  const Profile &profile = *findings.profiler.profiles()[place];
  auto abridged = [](const std::vector<std::string> &items) -> Json {
    return abridge(items, /*most=*/12);
  };
  std::vector<std::string> &fields = launchFields[place];
  for (size_t i = fields.size(); i < profile.rows.size(); ++i)
    fields.push_back(nameField(profile.rows[i].kind) + ",\"args\":" +
                     dump(describeLaunch(findings, profile, i, abridged)));
  return fields;
}

void TimelineWriter::addSlice(size_t track, double start, double seconds,
                              const std::string &fields) {
  // Perfetto drops a slice that overlaps its neighbour, even by a rounding.
  constexpr double gap = 3e-9;
  text += ",\n{\"ph\":\"X\",\"pid\":1,\"tid\":" + std::to_string(track + 1) +
          ",\"ts\":" + formatFixed(1e6 * start, 3) +
          ",\"dur\":" + formatFixed(1e6 * std::max(seconds - gap, 0.), 3) +
          "," + fields + "}";
}

static std::string label(const char *what, size_t track,
                         const std::string &name) {
  return dump({{"ph", "M"},
               {"pid", 1},
               {"tid", track + 1},
               {"name", what},
               {"args", {{"name", name}}}});
}

std::string TimelineWriter::write() {
  text = label("process_name", 0, "demi on " + findings.device);
  for (size_t track = 0; track < std::size(trackNames); ++track)
    text += ",\n" + label("thread_name", track, trackNames[track]);

  const std::deque<Event> &events = findings.profiler.timeline();
  Profiler::Clock::time_point origin =
      std::ranges::min_element(events, {}, &Event::start)->start;
  double callsEnd = 0;
  for (const Event &event : events) {
    double start = secondsBetween(origin, event.start);
    // A call starts by the host's clock, but may last by a GPU's.
    if (event.kind == Event::Kind::Call) {
      start = std::max(start, callsEnd);
      callsEnd =
          start + std::max(event.seconds, std::reduce(event.launches.begin(),
                                                      event.launches.end()));
    }
    addSlice(static_cast<size_t>(event.kind), start, event.seconds,
             nameField(event.name));
    for (size_t i = 0; i < event.launches.size(); ++i) {
      addSlice(launchTrack, start, event.launches[i],
               launchFieldsOf(event.profile)[i]);
      start += event.launches[i];
    }
  }
  return text;
}

static Json describeRun(const Findings &findings) {
  Json products = Json::object(), entries = Json::array();
  for (auto [type, rate] : findings.roofline.flopsPerSecond)
    products[spell(type)] = rate;
  auto whole = [](const std::vector<std::string> &items) -> Json {
    return items;
  };
  for (const auto &profile : findings.profiler.profiles()) {
    Json launches = Json::array();
    for (size_t i = 0; i < profile->rows.size(); ++i)
      launches.push_back(describeLaunch(findings, *profile, i, whole));
    entries.push_back({{"kind", profile->kind},
                       {"inputs", profile->inputs},
                       {"calls", profile->calls()},
                       {"launches", std::move(launches)}});
  }
  Profiler::Step step = *findings.profiler.findTypicalStep();
  Findings::Cost cost = findings.costOf(step);
  return {{"device", findings.device},
          {"rates",
           {{"bytes_per_second", findings.roofline.bytesPerSecond},
            {"flops_per_second", std::move(products)}}},
          {"step",
           {{"count", findings.profiler.countSteps()},
            {"ms", 1e3 * (cost.seconds + step.secondsOutsideCalls)},
            {"outside_launches_ms", 1e3 * step.secondsOutsideCalls},
            {"roofline_ms", 1e3 * cost.rooflineSeconds},
            {"product_flops", cost.flops},
            {"calls", step.calls}}},
          {"entries", std::move(entries)}};
}

void writeTrace(const Findings &findings, const std::filesystem::path &path) {
  // Perfetto may stop reading at a key that it does not know.
  OutputFile(path)
      .write("{\"traceEvents\":[\n")
      .write(TimelineWriter(findings).write())
      .write("\n],\n\"otherData\":")
      .write(dump(describeRun(findings)))
      .write("}\n")
      .commit();
}

} // namespace demi
