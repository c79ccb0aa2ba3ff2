//===- Profile.cpp - Where the time of an entry goes ----------------------===//

#include "runtime/core/Profile.h"

#include "runtime/core/Work.h"
#include "runtime/format/Buffer.h"
#include "runtime/format/Text.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <map>

using namespace demi::format;

namespace demi {

std::string abridge(const std::vector<std::string> &items, size_t most) {
  std::string text;
  for (size_t i = 0; i < std::min(items.size(), most); ++i)
    text += (i == 0 ? "" : " ") + items[i];
  if (items.size() > most)
    text += " +" + std::to_string(items.size() - most);
  return text;
}

std::string spell(ElementType type) {
  constexpr std::array names = {"f32", "f16", "bf16", "i64", "bool"};
  static_assert(names.size() == static_cast<size_t>(ElementType::MAX) + 1);
  return names[static_cast<size_t>(type)];
}

static std::string suffix(Direction direction) {
  if (direction == Direction::Forward)
    return "";
  return direction == Direction::InputGradient ? ".dx" : ".dw";
}

static std::string kindOf(const OperationUnion &operation) {
  if (const KernelT *op = operation.AsKernel())
    return escaped(op->schedule);
  if (const MatMulT *op = operation.AsMatMul())
    return std::string("matmul.") + (op->transpose_lhs ? 't' : 'n') +
           (op->transpose_rhs ? 't' : 'n');
  if (const ConvolutionT *op = operation.AsConvolution())
    return "conv" + suffix(op->direction);
  if (const PoolT *op = operation.AsPool())
    return "pool" + suffix(op->direction);
  if (const AttentionT *op = operation.AsAttention())
    return "attn" + suffix(op->direction);
  if (const CollectiveT *op = operation.AsCollective())
    return op->kind == CollectiveKind::AllReduce   ? "all_reduce"
           : op->kind == CollectiveKind::AllGather ? "all_gather"
                                                   : "reduce_scatter";
  if (operation.AsLookup())
    return "lookup";
  if (operation.AsNumberRows())
    return "number_rows";
  return operation.AsScatterAdd() ? "scatter" : "copy";
}

static Profile::Row rowOf(const LaunchT &launch) {
  Profile::Row row;
  row.kind = kindOf(launch.operation);
  for (auto [buffers, names] : {std::pair(&launch.inputs, &row.inputs),
                                std::pair(&launch.outputs, &row.outputs)})
    for (const auto &buffer : *buffers)
      names->push_back(spell(buffer->type) + formatShape(buffer->shape));
  for (const std::string &node : launch.nodes)
    row.nodes.push_back(escaped(node));
  return row;
}

std::string Profile::Row::signature() const {
  return abridge(inputs) + (inputs.empty() ? "-> " : " -> ") + abridge(outputs);
}

std::string describe(const LaunchT &launch) {
  Profile::Row row = rowOf(launch);
  return row.kind + " " + row.signature();
}

Profile::Profile(const EntryT &entry,
                 const std::vector<std::string> &implementations)
    : kind(EnumNameEntryKind(entry.kind)), tallies(entry.launches.size()) {
  for (const auto &port : entry.inputs)
    inputs.push_back(escaped(port->name) + formatShape(port->buffer->shape));
  for (size_t i = 0; i < entry.launches.size(); ++i) {
    const LaunchT &launch = *entry.launches[i];
    Row &row = rows.emplace_back(rowOf(launch));
    row.implementation = implementations[i];
    row.flops = countFlops(launch);
    row.paddingFlops = countPaddingFlops(launch);
    row.bytes = countBytes(launch);
    if (row.flops > 0)
      row.productType = launch.inputs[0]->type;
  }
}

void Profile::record(std::span<const double> seconds) {
  ++callCount;
  for (size_t i = 0; i < tallies.size(); ++i) {
    Tally &tally = tallies[i];
    tally.total += seconds[i];
    tally.least = std::min(tally.least, seconds[i]);
    tally.latest.push_back(seconds[i]);
    if (tally.latest.size() > keptCalls)
      tally.latest.pop_front();
  }
}

Profile::Times Profile::timesOf(size_t launch) const {
  const Tally &tally = tallies[launch];
  // The overhead is a mean, and no launch takes no time.
  double discount = std::min(overhead, 0.9 * tally.least);
  return {tally.least - discount, findMedian(tally.latest) - discount,
          tally.total / callCount - discount};
}

std::string Profile::title() const {
  return kind + (inputs.empty() ? "" : " ") + abridge(inputs);
}

std::string Profile::table(int decimals) const {
  if (rows.empty() || callCount == 0)
    return "";
  struct Line {
    int64_t launches = 0;
    double flops = 0, bytes = 0, mean = 0, least = 0;
  };
  std::string text = "profile of " + title() + ", " +
                     std::to_string(callCount) +
                     " calls\n  mean ms   best ms    best rate     kind\n";
  auto print = [&](const Line &line, const std::string &kind,
                   const std::string &details) {
    std::array<char, 128> numbers = {};
    std::snprintf(
        numbers.data(), numbers.size(), "%9.*f %9.*f %8.1f %-7s %-9s ",
        decimals, 1e3 * line.mean, decimals, 1e3 * line.least,
        1e-9 * (line.flops > 0 ? line.flops : line.bytes) / line.least,
        line.flops > 0 ? "GFLOP/s" : "GB/s", kind.c_str());
    text += numbers.data() + details + "\n";
  };

  std::map<std::string, Line> kinds;
  for (size_t i = 0; i < rows.size(); ++i) {
    const Row &row = rows[i];
    Times times = timesOf(i);
    Line own;
    for (Line *line : {&own, &kinds[row.kind], &kinds["total"]}) {
      ++line->launches;
      line->flops += row.flops;
      line->bytes += row.bytes;
      line->mean += times.mean;
      line->least += times.least;
    }
    print(own, row.kind,
          "#" + std::to_string(i) + " " + row.signature() + " | " +
              row.implementation + (row.nodes.empty() ? " |" : " | ") +
              abridge(row.nodes));
  }
  for (const auto &[kind, sum] : kinds)
    print(sum, kind, std::to_string(sum.launches) + " launches");
  return text;
}

} // namespace demi
