//===- Trace.cpp - What the launches of a step stored ---------------------===//

#include "runtime/train/Trace.h"

#include "runtime/format/LossScale.h"

using namespace demi::format;

namespace demi {

/// Half of FP16's largest number. What has come this near on one batch passes
/// it on another, and each widening costs a compilation.
static constexpr double largeValue = 0x1p15;

void NodeList::add(const std::string &node) {
  if (!node.empty() && positions.try_emplace(node, list.size()).second)
    list.push_back(node);
}

void NodeList::add(const std::vector<std::string> &nodes) {
  for (const std::string &node : nodes)
    add(node);
}

static bool isHalf(const BufferT &buffer) {
  return buffer.type == ElementType::F16 || buffer.type == ElementType::BF16;
}

static bool isFloat(const BufferT &buffer) {
  return isHalf(buffer) || buffer.type == ElementType::F32;
}

static Contents contentsOf(const BufferT &buffer, const Runtime::Peek &peek) {
  return isFloat(buffer) ? Contents::of(peek(buffer), buffer.type) : Contents();
}

static bool couldHide(const Contents &contents) {
  return contents.hasMinusInfinity || contents.largestBelow >= largeValue;
}

static const OriginT &originOf(const LaunchT &launch, size_t output) {
  static const OriginT unknown;
  return output < launch.origins.size() ? *launch.origins[output] : unknown;
}

static bool recordsChoices(const LaunchT &launch) {
  const KernelT *kernel = launch.operation.AsKernel();
  return launch.operation.AsPool() || (kernel && kernel->schedule == "pool");
}

bool Trace::Value::isLarge() const {
  double largest = isMask ? contents.largestAbove : contents.largest();
  return largest * (isBackward ? floorScale : 1) >= largeValue;
}

Trace::Value &Trace::valueAt(const BufferT &buffer, const Runtime::Peek &peek) {
  auto [entry, isNew] = values.try_emplace({buffer.arena, buffer.offset});
  Value &value = entry->second;
  if (!isNew)
    return value;
  // No launch has written it, so it is a variable or an input.
  value.contents = contentsOf(buffer, peek);
  auto isThisMask = [&](const auto &port) {
    return port->is_mask && port->buffer->offset == buffer.offset;
  };
  value.isMask = couldHide(value.contents) &&
                 (buffer.arena == Arena::State ||
                  std::ranges::any_of(current->inputs, isThisMask));
  return value;
}

void Trace::noteReader(const Value &operand, const LaunchT &launch) {
  const OriginT &reader = originOf(launch, 0);
  if (operand.isSource && operand.isBackward == reader.backward)
    faults[*operand.blame].surroundings.add(launch.nodes);
  // What stays within one node is never stored in half.
  if (!operand.isLarge() || operand.node == reader.node)
    return;
  makers.add(operand.node);
  holders.add(operand.node);
  holders.add(reader.node);
}

Trace::Inheritance Trace::readOperands(const LaunchT &launch,
                                       const Runtime::Peek &peek) {
  Inheritance inherited;
  const Value *blamed = nullptr, *largest = nullptr;
  // A -inf may yet be harmless, so it is blamed last. Otherwise the earlier
  // fault is.
  auto rank = [](const Value *value) {
    return std::pair(!value->contents.isBroken(), *value->blame);
  };
  for (const auto &input : launch.inputs) {
    const Value &operand = valueAt(*input, peek);
    noteReader(operand, launch);
    inherited.masks |= operand.isMask && launch.operation.AsKernel();
    if (isHalf(*input))
      inherited.halfMakers.push_back(operand.node);
    if (operand.blame && (!blamed || rank(&operand) < rank(blamed)))
      blamed = &operand;
    if (!operand.nearestNode.empty() &&
        (!largest || operand.contents.largest() > largest->contents.largest()))
      largest = &operand;
  }
  if (blamed)
    inherited.blame = blamed->blame;
  if (largest)
    inherited.nearestNode = largest->nearestNode;
  return inherited;
}

size_t Trace::addFault(const LaunchT &launch, size_t output, const Value &value,
                       const Inheritance &inherited) {
  Fault &fault = faults.emplace_back();
  fault.node = value.nearestNode;
  fault.suspect = originOf(launch, output).suspect;
  fault.isHalfOverflow = launch.outputs[output]->type == ElementType::F16 &&
                         !value.contents.hasNaN;
  fault.isOfProduct = launch.operation.AsMatMul() != nullptr;
  fault.nodes = launch.nodes;
  fault.nodesSoFar = nodes().size();
  fault.surroundings.add(launch.nodes);
  if (!fault.isHalfOverflow)
    fault.surroundings.add(inherited.halfMakers);
  return faults.size() - 1;
}

void Trace::observe(const LaunchT &launch, const Runtime::Peek &peek) {
  seen.add(launch.nodes);
  Inheritance inherited = readOperands(launch, peek);
  for (size_t i = 0; i < launch.outputs.size(); ++i) {
    const BufferT &buffer = *launch.outputs[i];
    const OriginT &origin = originOf(launch, i);
    Value value;
    // A pooling's second output only takes the room of floats.
    if (i > 0 && recordsChoices(launch)) {
      values[{buffer.arena, buffer.offset}] = value;
      continue;
    }
    value.contents = contentsOf(buffer, peek);
    value.node = origin.node;
    value.nearestNode =
        origin.node.empty() ? inherited.nearestNode : origin.node;
    value.isBackward = origin.backward;
    value.isMask =
        (origin.masks || inherited.masks) && couldHide(value.contents);
    if (value.isMask ? value.contents.isBroken() : !value.contents.isFinite()) {
      // Later outputs of a kernel may have been computed from this one.
      value.isSource = !inherited.blame;
      if (value.isSource)
        inherited.blame = addFault(launch, i, value, inherited);
      value.blame = inherited.blame;
    }
    record(origin, buffer, value.contents, value.isMask);
    values[{buffer.arena, buffer.offset}] = std::move(value);
  }
}

void Trace::observeHalfGradients(const LaunchT &launch,
                                 const Runtime::Peek &peek) {
  for (size_t i = 0; i < launch.outputs.size(); ++i) {
    const BufferT &buffer = *launch.outputs[i];
    const OriginT &origin = originOf(launch, i);
    if (origin.backward && isHalf(buffer) && buffer.arena == Arena::Scratch)
      record(origin, buffer, contentsOf(buffer, peek), /*isMask=*/false);
  }
}

LayerRange &Trace::layerOf(const std::string &node) {
  layerNames.add(node);
  ranges.resize(layerNames.names().size());
  LayerRange &layer = ranges[layerNames.positionOf(node)];
  layer.node = node;
  return layer;
}

static void include(Magnitudes &known, Magnitudes more) {
  if (more.largest == 0)
    return;
  known.smallest = known.largest > 0 ? std::min(known.smallest, more.smallest)
                                     : more.smallest;
  known.largest = std::max(known.largest, more.largest);
}

void Trace::record(const OriginT &origin, const BufferT &buffer,
                   const Contents &contents, bool isMask) {
  if (buffer.arena == Arena::State || !isFloat(buffer))
    return;
  if (origin.backward && isHalf(buffer))
    halfGradientPeak = std::max(halfGradientPeak, contents.largest());
  if (origin.node.empty())
    return;
  LayerRange &layer = layerOf(origin.node);
  (origin.backward ? layer.hasHalfGradients : layer.hasHalfValues) |=
      isHalf(buffer);
  include(
      origin.backward ? layer.gradients : layer.values,
      {contents.smallest, isMask ? contents.largestAbove : contents.largest()});
}

void Trace::findCulprit(const EntryT &entry) {
  for (std::string_view name : {"loss", "grad_norm"}) {
    for (const auto &port : entry.outputs) {
      auto found = values.find({port->buffer->arena, port->buffer->offset});
      if (!culprit && port->name == name && found != values.end())
        culprit = found->second.blame;
    }
  }
  if (culprit || entry.kind == EntryKind::Train)
    return;
  // Whatever reaches an accumulator reaches the norm, if only by way of a
  // bucket.
  for (const auto &[address, value] : values)
    if (address.first == Arena::State && value.blame)
      culprit = std::min(culprit.value_or(*value.blame), *value.blame);
}

Ticket Trace::follow(Runtime &runtime, const EntryT &entry) {
  current = &entry;
  std::erase_if(values, [](const auto &known) {
    return known.first.first == Arena::Scratch;
  });
  Ticket call = runtime.trace(entry, [&](const LaunchT &launch,
                                         const Runtime::Peek &peek) {
    if (entry.kind == EntryKind::Exchange && launch.operation.AsCollective())
      return;
    if (depth == Depth::Everything)
      observe(launch, peek);
    else
      observeHalfGradients(launch, peek);
  });
  findCulprit(entry);
  return call;
}

void Trace::mergeRanges(const Peers &peers) {
  if (peers.size() == 1)
    return;
  halfGradientPeak = std::ranges::max(peers.gather(halfGradientPeak));
  // Rank 0 always has rows, and so has met every layer.
  std::vector<std::string> nodes = peers.followFirst(layerNames.names());
  struct Measures {
    Magnitudes values, gradients;
    bool hasHalfValues, hasHalfGradients;
  };
  std::vector<LayerRange> merged;
  for (const std::string &node : nodes) {
    const LayerRange &own = layerOf(node);
    LayerRange &layer = merged.emplace_back(own);
    for (const Measures &other :
         peers.gather(Measures{own.values, own.gradients, own.hasHalfValues,
                               own.hasHalfGradients})) {
      include(layer.values, other.values);
      include(layer.gradients, other.gradients);
      layer.hasHalfValues |= other.hasHalfValues;
      layer.hasHalfGradients |= other.hasHalfGradients;
    }
  }
  ranges = std::move(merged);
  layerNames = {};
  layerNames.add(nodes);
}

} // namespace demi
