//===- Indexing.cpp - Slices, lookups and padding -------------------------===//

#include "passes/Lower/Rules/Indexing.h"

#include "passes/Lower/Rules.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using namespace demi::lower;

static Tensor lowerSlice(Node &node) {
  Tensor x = node.any(0);
  std::optional<Shape> starts = node.list("starts", 1),
                       ends = node.list("ends", 2);
  node.require(starts && ends, "lacks its starts or its ends");
  Shape axes =
      node.resolveAxes(node.list("axes", 3).value_or(
                           llvm::to_vector<4>(llvm::seq(std::ssize(*starts)))),
                       x.rank());
  Shape steps = node.has(4) ? node.knownIntegers(4) : Shape(axes.size(), 1);
  node.require(llvm::all_equal(
                   {starts->size(), ends->size(), axes.size(), steps.size()}),
               "needs as many starts as ends, axes and steps");

  Shape from(x.rank(), 0), by(x.rank(), 1), shape(x.shape());
  for (auto [axis, start, end, step] : llvm::zip(axes, *starts, *ends, steps)) {
    node.require(step != 0, "has a step of 0");
    int64_t size = x.dim(axis);
    if (size == 0)
      continue;
    auto resolve = [&](int64_t bound, int64_t least) {
      return std::clamp(bound < 0 ? bound + size : bound, least,
                        step > 0 ? size : size - 1);
    };
    by[axis] = std::clamp(step, -size, size);
    from[axis] = resolve(start, 0);
    shape[axis] = std::max<int64_t>(
        0, llvm::divideCeilSigned(resolve(end, step > 0 ? 0 : -1) - from[axis],
                                  by[axis]));
    if (shape[axis] == 1)
      by[axis] = 1;
  }
  return slice(x, from, by, shape);
}

void lower::checkKnownIndices(Node &node, Tensor indices, int64_t size) {
  if (const Literal *known = node.tryKnow(indices))
    for (Element index : known->getStored())
      node.require(index.integer() >= -size && index.integer() < size,
                   "looks up the index {0} along an axis of size {1}",
                   index.integer(), size);
}

/// Evenly spaced indices, such as positions, are a slice. Its gradient needs no
/// scatter.
static Tensor gatherAsSlice(Tensor x, const Literal &indices, int64_t axis) {
  Shape positions =
      llvm::map_to_vector<4>(indices.getStored(), [&](Element index) {
        return index.integer() < 0 ? index.integer() + x.dim(axis)
                                   : index.integer();
      });
  int64_t step = positions.size() > 1 ? positions[1] - positions[0] : 1;
  for (auto [previous, next] :
       llvm::zip(positions, llvm::drop_begin(positions)))
    if (step == 0 || next - previous != step)
      return {};
  Shape starts(x.rank(), 0), steps(x.rank(), 1), sliced(x.shape());
  starts[axis] = positions.front();
  steps[axis] = step;
  sliced[axis] = std::ssize(positions);
  auto inPlaceOfAxis = [&](ArrayRef<int64_t> sizes) {
    Shape shape(x.shape());
    shape.insert(shape.erase(shape.begin() + axis), sizes.begin(), sizes.end());
    return shape;
  };
  return broadcast(reshape(slice(x, starts, steps, sliced),
                           inPlaceOfAxis(indices.getStoredShape())),
                   inPlaceOfAxis(indices.getType().getShape()));
}

static Tensor lookUp(Node &node, Tensor x, Tensor indices, int64_t axis) {
  checkKnownIndices(node, indices, x.dim(axis));
  if (const Literal *known = node.tryKnow(indices); known && indices.size() > 0)
    if (Tensor sliced = gatherAsSlice(x, *known, axis))
      return sliced;
  return gather(x, indices, axis);
}

static Tensor lowerGather(Node &node) {
  Tensor x = node.any(0);
  return lookUp(node, x, node.integers(1), node.axisOf(x, 0));
}

/// The row-major positions of coordinates in `extents`. A coordinate that is
/// out of range gives a position that is too, so that the error is still found.
static Tensor linearize(Node &node, ArrayRef<Tensor> coordinates,
                        ArrayRef<int64_t> extents) {
  Tensor position = node.constant(0, {}),
         inside = node.fill(1, {}, node.b.getI1Type());
  for (auto [coordinate, extent] : llvm::zip(coordinates, extents)) {
    checkKnownIndices(node, coordinate, extent);
    auto size = static_cast<double>(extent);
    position =
        position * size + select(coordinate < 0, coordinate + size, coordinate);
    if (!node.tryKnow(coordinate))
      inside = inside & (coordinate >= -size) & (coordinate < size);
  }
  return select(inside, position, static_cast<double>(product(extents)));
}

Tensor lower::locateElements(Node &node, Tensor x) {
  Tensor indices = node.integers(1);
  int64_t axis = node.axisOf(x, 0);
  SmallVector<Tensor> coordinates;
  for (int64_t i : llvm::seq(x.rank())) {
    node.require(indices.rank() == x.rank() &&
                     (i == axis || indices.dim(i) <= x.dim(i)),
                 "has indices of shape {0} for the shape {1}",
                 describe(indices), describe(x));
    coordinates.push_back(i == axis ? indices : countAlong(indices, i));
  }
  return linearize(node, coordinates, x.shape());
}

static Tensor lowerGatherElements(Node &node) {
  Tensor x = node.any(0);
  return lookUp(node, reshape(x, x.size()), locateElements(node, x), 0);
}

std::pair<Tensor, Tensor> lower::locateSlices(Node &node, Tensor x,
                                              int64_t batchAxes) {
  Tensor indices = node.integers(1);
  node.require(batchAxes >= 0 && batchAxes < indices.rank() &&
                   indices.dim(-1) >= 1 &&
                   batchAxes + indices.dim(-1) <= x.rank() &&
                   indices.shape().take_front(batchAxes) ==
                       x.shape().take_front(batchAxes),
               "has indices of shape {0} for the shape {1}", describe(indices),
               describe(x));
  SmallVector<Tensor> coordinates;
  for (int64_t axis : llvm::seq(batchAxes))
    coordinates.push_back(
        removeAxis(countAlong(indices, axis), indices.rank() - 1));
  for (int64_t i : llvm::seq(indices.dim(-1)))
    coordinates.push_back(
        removeAxis(slice(indices, -1, i, 1), indices.rank() - 1));
  ArrayRef<int64_t> extents = x.shape().take_front(coordinates.size());
  Shape table = {product(extents)};
  llvm::append_range(table, x.shape().drop_front(extents.size()));
  return {reshape(x, table), linearize(node, coordinates, extents)};
}

static Tensor lowerGatherND(Node &node) {
  auto [table, positions] =
      locateSlices(node, node.any(0), node.integer("batch_dims", 0));
  return lookUp(node, table, positions, 0);
}

/// Extends one axis with elements of `x` itself.
static Tensor padFromWithin(Node &node, Tensor x, int64_t axis, int64_t before,
                            int64_t size, StringRef mode) {
  int64_t inner = x.dim(axis), period = std::max<int64_t>(1, 2 * (inner - 1));
  node.require(inner > 0 && size <= Evaluator::maxElements,
               "cannot pad an axis of size {0} to {1} in the mode '{2}'", inner,
               size, mode);
  Shape sources;
  for (int64_t i : llvm::seq(-before, size - before))
    sources.push_back(
        mode == "edge" ? std::clamp<int64_t>(i, 0, inner - 1)
        : mode == "wrap"
            ? llvm::mod(i, inner)
            : std::min(llvm::mod(i, period), period - llvm::mod(i, period)));
  return gather(x, node.constant(sources), axis);
}

static Tensor lowerPad(Node &node) {
  Tensor x = node.any(0);
  StringRef mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  Shape pads = node.list("pads", 1).value_or(Shape());
  Shape axes = node.has(3) ? node.resolveAxes(node.knownIntegers(3), x.rank())
                           : llvm::to_vector<4>(llvm::seq(x.rank()));
  node.require(pads.size() == 2 * axes.size(), "has the pads {0} for {1} axes",
               formatShape(pads), axes.size());

  Shape starts(x.rank(), 0), shape(x.shape());
  for (auto [i, axis] : llvm::enumerate(axes)) {
    int64_t before = pads[i], after = pads[i + axes.size()], size = x.dim(axis);
    // Negative pads crop.
    int64_t front = std::min<int64_t>(before, 0),
            back = std::min<int64_t>(after, 0);
    node.require(front >= -size && back >= -size - front &&
                     std::max(before, after) <= INT32_MAX,
                 "has the pads {0} for the shape {1}", formatShape(pads),
                 describe(node.any(0)));
    x = slice(x, axis, -front, size + front + back);
    starts[axis] = before - front;
    shape[axis] = size + before + after;
  }
  checkShape(shape);
  if (mode != "constant") {
    for (int64_t axis : axes)
      if (shape[axis] != x.dim(axis))
        x = padFromWithin(node, x, axis, starts[axis], shape[axis], mode);
    return x;
  }

  Tensor value = node.has(2) ? node.like(2, x)
                             : node.fill(isFloat(x) ? node.real("value", 0) : 0,
                                         {}, x.elementType());
  node.require(value.size() == 1,
               "needs one value to pad with, not the shape {0}",
               describe(value));
  if (x.size() == 0)
    return broadcast(reshape(value, {}), shape);
  Shape steps(x.rank(), 1);
  Tensor padded = pad(x, starts, steps, shape);
  if (node.tryKnowSplat(value) == 0.0)
    return padded;
  Tensor inside =
      pad(node.fill(1, x.shape(), node.b.getI1Type()), starts, steps, shape);
  return select(inside, padded, reshape(value, {}));
}

static Tensor lowerCenterCropPad(Node &node) {
  Tensor x = node.any(0);
  Shape sizes = node.knownIntegers(1);
  Shape axes = node.resolveAxes(
      node.list("axes").value_or(llvm::to_vector<4>(llvm::seq(x.rank()))),
      x.rank());
  node.require(sizes.size() == axes.size(), "has the sizes {0} for {1} axes",
               formatShape(sizes), axes.size());
  Shape starts(x.rank(), 0), shape(x.shape());
  for (auto [axis, size] : llvm::zip(axes, sizes)) {
    shape[axis] = size;
    checkShape(shape);
    if (size < x.dim(axis))
      x = slice(x, axis, (x.dim(axis) - size) / 2, size);
    starts[axis] = (size - x.dim(axis)) / 2;
  }
  return pad(x, starts, Shape(x.rank(), 1), shape);
}

static Tensor lowerReverseSequence(Node &node) {
  Tensor x = node.any(0);
  int64_t time = node.integer("time_axis", 0),
          batch = node.integer("batch_axis", 1);
  node.require(x.rank() >= 2 && (time == 0 || time == 1) && batch == 1 - time,
               "needs its time and its batch as the first two axes of {0}",
               describe(x));
  node.requireShape(node.integers(1), x.dim(batch), "lengths");
  Shape grid(x.shape().take_front(2));
  Tensor lengths = insertAxis(node.integers(1), time),
         steps = node.b.iota(grid, time), samples = node.b.iota(grid, batch);
  SmallVector<Tensor, 2> coordinates = {samples, samples};
  coordinates[time] = select(steps < lengths, lengths - 1 - steps, steps);
  Tensor rows = reshape(x, withSize(x.shape().drop_front(), 0, product(grid)));
  return gather(rows, linearize(node, coordinates, grid), 0);
}

void demi::lower::addIndexingRules(Rules &rules) {
  rules.add("Slice", 13, lowerSlice);
  rules.add("Gather", 13, lowerGather);
  rules.add("GatherElements", 13, lowerGatherElements);
  rules.add("GatherND", 13, lowerGatherND);
  rules.add("Pad", 25, lowerPad);
  rules.add("CenterCropPad", 18, lowerCenterCropPad);
  rules.add("ReverseSequence", 10, lowerReverseSequence);
}
