//===- Trace.h - What the launches of a step stored -------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_TRACE_H
#define DEMI_RUNTIME_TRAIN_TRACE_H

#include "runtime/Runtime.h"
#include "runtime/format/RunRecord.h"
#include "runtime/ranks/Agreement.h"
#include "runtime/train/Contents.h"

#include <map>

namespace demi {

/// Distinct names, in the order in which they came.
class NodeList {
public:
  /// An empty name is no node's.
  void add(const std::string &node);
  void add(const std::vector<std::string> &nodes);
  bool contains(const std::string &node) const {
    return positions.contains(node);
  }
  size_t positionOf(const std::string &node) const {
    return positions.at(node);
  }
  const std::vector<std::string> &names() const { return list; }

private:
  std::vector<std::string> list;
  std::map<std::string, size_t> positions;
};

/// A launch that made inf or NaN of finite operands.
struct Fault {
  /// The node of the output at fault, or else the last one that led to it.
  std::string node;
  /// As in `format::Origin`.
  std::string suspect;
  /// Whether that output is FP16, and holds infinities but no NaN.
  bool isHalfOverflow = false;
  /// Whether that output may hold those of several products, side by side.
  bool isOfProduct = false;
  /// The launch's own nodes.
  std::vector<std::string> nodes;
  /// Those, and the nodes that make its half operands or read that output.
  NodeList surroundings;
  /// How many of `Trace::nodes` had run by then.
  size_t nodesSoFar = 0;
};

/// Looks at each output of each launch, over the calls of one step.
///
/// The first value that is not finite need not be at fault: a mask's -inf ends
/// in a softmax, and a sigmoid can swallow an overflow. So every such value
/// carries the blame for it downstream, and the fault is the one whose blame
/// reaches the loss or the gradients' norm.
class Trace {
public:
  enum class Depth { HalfGradients, Everything };

  explicit Trace(Depth depth) : depth(depth) {}

  /// Submits a call, whose inputs have been staged.
  Ticket follow(Runtime &runtime, const format::EntryT &entry);

  /// Makes `layers` and `largestHalfGradient` those of all ranks together.
  void mergeRanges(const Peers &peers);

  /// Null if the loss and the norm were finite.
  const Fault *fault() const { return culprit ? &faults[*culprit] : nullptr; }
  /// In the order in which they first ran.
  const std::vector<std::string> &nodes() const { return seen.names(); }
  const std::vector<LayerRange> &layers() const { return ranges; }
  /// Also of those that belong to no node, such as the loss's own.
  double largestHalfGradient() const { return halfGradientPeak; }
  /// The nodes that pass on a value too near FP16's limit, or a gradient that
  /// would be so at the lowest loss scale, if it was traced at a scale of 1.
  const NodeList &makersOfLargeValues() const { return makers; }
  /// Those, and the nodes that read such a value.
  const NodeList &holdersOfLargeValues() const { return holders; }

private:
  /// What is known of the tensor that a buffer holds now.
  struct Value {
    Contents contents;
    /// `nearestNode` is `node` or, if that is empty, the last one upstream.
    std::string node, nearestNode;
    bool isBackward = false;
    /// Its large negative elements hide scores from a softmax.
    bool isMask = false;
    /// An index into `faults`, and whether the fault's launch made this value.
    std::optional<size_t> blame;
    bool isSource = false;

    bool isLarge() const;
  };
  using Address = std::pair<format::Arena, uint64_t>;
  /// What a launch's operands hand on to its outputs.
  struct Inheritance {
    std::optional<size_t> blame;
    std::string nearestNode;
    bool masks = false;
    /// The nodes of its half operands, which an output may overwrite.
    std::vector<std::string> halfMakers;
  };

  Value &valueAt(const format::BufferT &buffer, const Runtime::Peek &peek);
  Inheritance readOperands(const format::LaunchT &launch,
                           const Runtime::Peek &peek);
  void noteReader(const Value &operand, const format::LaunchT &launch);
  size_t addFault(const format::LaunchT &launch, size_t output,
                  const Value &value, const Inheritance &inherited);
  void observe(const format::LaunchT &launch, const Runtime::Peek &peek);
  void observeHalfGradients(const format::LaunchT &launch,
                            const Runtime::Peek &peek);
  void findCulprit(const format::EntryT &entry);
  LayerRange &layerOf(const std::string &node);
  void record(const format::OriginT &origin, const format::BufferT &buffer,
              const Contents &contents, bool isMask);

  Depth depth;
  const format::EntryT *current = nullptr;
  std::map<Address, Value> values;
  std::vector<Fault> faults;
  std::optional<size_t> culprit;
  NodeList seen, layerNames, makers, holders;
  /// One for each of `layerNames`.
  std::vector<LayerRange> ranges;
  double halfGradientPeak = 0;
};

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_TRACE_H
