//===- Exchanges.cpp - Collectives that run beside launches ---------------===//

#include "runtime/cpu/Exchanges.h"

#include "runtime/format/Buffer.h"

#include <algorithm>
#include <utility>

using namespace demi::format;

namespace demi::cpu {
namespace {

/// Any collective among one rank.
class LoneTransfer final : public Communicator::Transfer {
public:
  LoneTransfer(std::span<const std::byte> source,
               std::span<std::byte> destination)
      : source(source), destination(destination) {}

  void start() override {
    if (source.data() != destination.data())
      std::ranges::copy(source, destination.begin());
  }
  bool poll() override { return true; }
  void wait() override {}

private:
  std::span<const std::byte> source;
  std::span<std::byte> destination;
};

} // namespace

static bool touches(const LaunchT &launch, const BufferT &buffer) {
  auto overlaps = [&](const auto &other) {
    return other->arena == buffer.arena &&
           other->offset < buffer.offset + byteCount(buffer) &&
           buffer.offset < other->offset + byteCount(*other);
  };
  return std::ranges::any_of(launch.inputs, overlaps) ||
         std::ranges::any_of(launch.outputs, overlaps);
}

Exchanges::Exchanges(const EntryT &entry, Communicator *ranks,
                     const Addresses &addressOf)
    : stops(entry.launches.size()) {
  for (size_t i = 0; i < stops.size(); ++i) {
    const LaunchT &launch = *entry.launches[i];
    const CollectiveT *collective = launch.operation.AsCollective();
    if (!collective)
      continue;
    const BufferT &source = *launch.inputs[0];
    const BufferT &destination = *launch.outputs[0];
    std::span from(addressOf(source), byteCount(source));
    std::span to(addressOf(destination), byteCount(destination));
    stops[i].started =
        ranks ? ranks->plan(collective->kind, source.type, from, to)
              : std::make_unique<LoneTransfer>(from, to);
    for (size_t later = i + 1; later < stops.size(); ++later)
      if (touches(*entry.launches[later], source) ||
          touches(*entry.launches[later], destination))
        stops[later].awaited = stops[i].started.get();
  }
}

void Exchanges::reach(size_t launch) {
  const Stop &stop = stops[launch];
  if (stop.awaited)
    stop.awaited->wait();
  if (stop.started) {
    latest = stop.started.get();
    latest->start();
  }
  if (latest && latest->poll())
    latest = nullptr;
}

void Exchanges::finish() {
  if (latest)
    std::exchange(latest, nullptr)->wait();
}

} // namespace demi::cpu
