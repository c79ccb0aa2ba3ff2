//===- Sequences.cpp - Splitting, joining and lists of tensors ------------===//
//
//
// A sequence exists only at compile time, as a list of its tensors.
//
//
//===----------------------------------------------------------------------===//

#include "passes/Lower/Rules.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using namespace demi::lower;

/// Each item of a sequence costs ops of its own.
static constexpr int64_t maxItems = 1 << 16;

static Tensor join(Node &node, ArrayRef<Tensor> parts, int64_t axis) {
  SmallVector<Tensor> filled;
  Tensor first = parts.front();
  for (Tensor part : parts) {
    node.require(part.elementType() == first.elementType(),
                 "joins tensors of different types");
    // PyTorch lets an empty vector join anything, and so do its exports.
    if (part.size() > 0)
      filled.push_back(part);
  }
  if (filled.empty())
    filled.assign(parts.begin(), parts.end());
  first = filled.front();
  axis = node.resolveAxis(axis, first.rank());
  for (Tensor part : filled) {
    Shape shape(first.shape());
    if (part.rank() == first.rank())
      shape[axis] = part.dim(axis);
    if (part.shape() != ArrayRef(shape))
      node.refuse("cannot join the shapes {0} and {1} along axis {2}",
                  describe(first), describe(part), axis);
  }
  return concat(filled, axis);
}

static SmallVector<Tensor> readAll(Node &node) {
  return llvm::map_to_vector(llvm::seq(node.numInputs()),
                             [&](size_t i) { return node.any(i); });
}

static Tensor lowerConcat(Node &node) {
  node.require(node.numInputs() > 0, "has no inputs");
  return join(node, readAll(node), node.integer("axis"));
}

static SmallVector<Tensor> split(Node &node, Tensor x, int64_t axis,
                                 ArrayRef<int64_t> sizes) {
  SmallVector<Tensor> parts;
  int64_t start = 0;
  for (int64_t size : sizes) {
    if (size < 0 || size > x.dim(axis) - start)
      break;
    parts.push_back(slice(x, axis, start, size));
    start += size;
  }
  node.require(parts.size() == sizes.size() && start == x.dim(axis),
               "cannot split axis {0} of {1} into {2}", axis, describe(x),
               formatShape(sizes));
  return parts;
}

/// `count` chunks, of which the last ones get what is left.
static Shape chunks(int64_t total, int64_t chunk, int64_t count) {
  Shape sizes;
  for (; count > 0; --count, total -= sizes.back())
    sizes.push_back(std::min(chunk, total));
  return sizes;
}

static Tensor lowerSplit(Node &node) {
  Tensor x = node.any(0);
  // The last outputs may be left out.
  int64_t axis = node.axisOf(x, 0),
          outputs = static_cast<int64_t>(node.numOutputs()),
          count = node.integer("num_outputs", outputs);
  node.require(count >= outputs && count <= maxItems,
               "has {0} outputs for {1} parts", outputs, count);
  Shape sizes =
      node.list("split", 1)
          .value_or(chunks(x.dim(axis),
                           llvm::divideCeilSigned(x.dim(axis), count), count));
  node.require(std::ssize(sizes) >= outputs, "has {0} outputs for {1} parts",
               outputs, sizes.size());
  for (auto [i, part] : llvm::enumerate(split(node, x, axis, sizes)))
    node.set(i, part);
  return {};
}

static Tensor setSequence(Node &node, ArrayRef<Tensor> items) {
  node.require(std::ssize(items) <= maxItems,
               "makes a sequence past the limit of {0} tensors", maxItems);
  node.set(0, Binding{{}, std::vector<Value>(items.begin(), items.end()), {}});
  return {};
}

static Tensor lowerSplitToSequence(Node &node) {
  Tensor x = node.any(0);
  int64_t axis = node.axisOf(x, 0);
  if (node.has(1) && node.any(1).rank() > 0)
    return setSequence(node, split(node, x, axis, node.knownIntegers(1)));
  int64_t chunk = node.has(1) ? node.knownInteger(1) : 1;
  node.require(chunk > 0, "has the chunk size {0}", chunk);
  int64_t count = llvm::divideCeilSigned(x.dim(axis), chunk);
  node.require(count <= maxItems,
               "makes a sequence past the limit of {0} tensors", maxItems);
  SmallVector<Tensor> parts =
      split(node, x, axis, chunks(x.dim(axis), chunk, count));
  if (!node.has(1) && !node.flag("keepdims", true))
    for (Tensor &part : parts)
      part = removeAxis(part, axis);
  return setSequence(node, parts);
}

/// A position in a sequence of `size` items, up to `last`.
static int64_t readPosition(Node &node, size_t input, int64_t size,
                            int64_t last) {
  int64_t position = node.knownInteger(input);
  node.require(position >= -size && position <= last,
               "has the position {0} in a sequence of {1}", position, size);
  return position < 0 ? position + size : position;
}

static Tensor lowerSequenceAt(Node &node) {
  SmallVector<Tensor> items = node.sequence(0);
  return items[readPosition(node, 1, std::ssize(items), std::ssize(items) - 1)];
}

static Tensor lowerSequenceInsert(Node &node) {
  SmallVector<Tensor> items = node.sequence(0);
  int64_t size = std::ssize(items);
  items.insert(items.begin() +
                   (node.has(2) ? readPosition(node, 2, size, size) : size),
               node.any(1));
  return setSequence(node, items);
}

static Tensor lowerSequenceErase(Node &node) {
  SmallVector<Tensor> items = node.sequence(0);
  int64_t size = std::ssize(items);
  node.require(size > 0, "erases from an empty sequence");
  items.erase(items.begin() +
              (node.has(1) ? readPosition(node, 1, size, size - 1) : size - 1));
  return setSequence(node, items);
}

static Tensor lowerConcatFromSequence(Node &node) {
  SmallVector<Tensor> items = node.sequence(0);
  node.require(!items.empty(), "joins an empty sequence");
  int64_t axis = node.integer("axis");
  if (node.flag("new_axis"))
    for (Tensor &item : items)
      item = insertAxis(item, node.resolveAxis(axis, item.rank() + 1));
  return join(node, items, axis);
}

void demi::lower::addSequenceRules(Rules &rules) {
  rules.add("Concat", 13, lowerConcat);
  rules.add("Split", 18, lowerSplit);
  rules.add("SplitToSequence", 24, lowerSplitToSequence);
  auto construct = [](Node &node) { return setSequence(node, readAll(node)); };
  rules.add("SequenceConstruct", 11, construct);
  rules.add("SequenceEmpty", 11, construct);
  rules.add("SequenceInsert", 11, lowerSequenceInsert);
  rules.add("SequenceErase", 11, lowerSequenceErase);
  rules.add("SequenceAt", 11, lowerSequenceAt);
  rules.add("SequenceLength", 11, [](Node &node) {
    return node.constant(std::ssize(node.sequence(0)), {});
  });
  rules.add("ConcatFromSequence", 11, lowerConcatFromSequence);
}
