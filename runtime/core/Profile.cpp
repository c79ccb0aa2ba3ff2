//===- Profile.cpp - Where the time of an entry goes ----------------------===//

#include "runtime/core/Profile.h"

#include "runtime/core/Work.h"
#include "runtime/format/Buffer.h"
#include "runtime/format/Text.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>

using namespace demi::format;

namespace demi {

/// Lists of buffers and nodes are cut to this length.
constexpr size_t maxListed = 4;

template <typename Items, typename Print>
static std::string list(const Items &items, Print print) {
  std::string text;
  for (size_t i = 0; i < std::min(items.size(), maxListed); ++i)
    text += " " + print(items[i]);
  if (items.size() > maxListed)
    text += " +" + std::to_string(items.size() - maxListed);
  return text;
}

static std::string signature(const LaunchT &launch) {
  auto print = [](const std::unique_ptr<BufferT> &buffer) {
    constexpr std::array names = {"f32", "f16", "bf16", "i64", "bool"};
    static_assert(names.size() == static_cast<size_t>(ElementType::MAX) + 1);
    return names[static_cast<size_t>(buffer->type)] +
           formatShape(buffer->shape);
  };
  return list(launch.inputs, print) + " ->" + list(launch.outputs, print);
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
  return operation.AsScatterAdd() ? "scatter" : "copy";
}

std::string describe(const LaunchT &launch) {
  return kindOf(launch.operation) + signature(launch);
}

bool Profile::isRequested() {
  const char *setting = std::getenv("DEMI_PROFILE");
  return setting && *setting && std::string_view(setting) != "0";
}

Profile::Profile(const EntryT &entry,
                 const std::vector<std::string> &implementations, int decimals)
    : title(EnumNameEntryKind(entry.kind)), decimals(decimals) {
  title += list(entry.inputs, [](const std::unique_ptr<PortT> &port) {
    return escaped(port->name) + formatShape(port->buffer->shape);
  });
  for (size_t i = 0; i < entry.launches.size(); ++i) {
    const LaunchT &launch = *entry.launches[i];
    Row &row = rows.emplace_back();
    row.kind = kindOf(launch.operation);
    row.details = "#" + std::to_string(i) + signature(launch) + " | " +
                  implementations[i] + " |" + list(launch.nodes, escaped);
    row.flops = countFlops(launch);
    row.bytes = countBytes(launch);
  }
}

void Profile::record(size_t launch, std::chrono::duration<double> time) {
  Row &row = rows[launch];
  ++row.calls;
  row.totalSeconds += time.count();
  row.leastSeconds = std::min(row.leastSeconds, time.count());
}

void Profile::discount(std::chrono::duration<double> overhead) {
  for (Row &row : rows) {
    // The overhead is a mean, and no launch takes no time.
    double seconds = std::min(overhead.count(), 0.9 * row.leastSeconds);
    row.leastSeconds -= seconds;
    row.totalSeconds -= seconds * row.calls;
  }
}

std::string Profile::table() const {
  if (rows.empty() || rows.back().calls == 0)
    return "";
  int64_t calls = rows.back().calls;
  std::string text = "profile of " + title + ", " + std::to_string(calls) +
                     " calls\n  mean ms   best ms    best rate     kind\n";
  auto print = [&](const Row &row) {
    std::array<char, 128> numbers = {};
    std::snprintf(
        numbers.data(), numbers.size(), "%9.*f %9.*f %8.1f %-7s %-9s ",
        decimals, 1e3 * row.totalSeconds / calls, decimals,
        1e3 * row.leastSeconds,
        1e-9 * (row.flops > 0 ? row.flops : row.bytes) / row.leastSeconds,
        row.flops > 0 ? "GFLOP/s" : "GB/s", row.kind.c_str());
    text += numbers.data() + row.details + "\n";
  };

  std::map<std::string, std::vector<const Row *>> kinds;
  for (const Row &row : rows) {
    print(row);
    kinds[row.kind].push_back(&row);
    kinds["total"].push_back(&row);
  }
  for (const auto &[kind, members] : kinds) {
    Row sum;
    sum.kind = kind;
    sum.details = std::to_string(members.size()) + " launches";
    sum.leastSeconds = 0;
    for (const Row *row : members) {
      sum.flops += row->flops;
      sum.bytes += row->bytes;
      sum.totalSeconds += row->totalSeconds;
      sum.leastSeconds += row->leastSeconds;
    }
    print(sum);
  }
  return text;
}

} // namespace demi
