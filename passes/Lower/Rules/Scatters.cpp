//===- Scatters.cpp - Writing into tensors at indices ---------------------===//
//
// The dialect's only scatter adds floats. Everything else is a lookup from the
// other side, or compares each index with each place.
//
//===----------------------------------------------------------------------===//

#include "passes/Lower/Rules.h"
#include "passes/Lower/Rules/Indexing.h"

using namespace mlir;
using namespace demi::ir;
using namespace demi::lower;

/// Up to this many updates along an axis, as in the routing of a mixture of
/// experts, comparisons that fuse cost less than scatters.
static constexpr int64_t maxCompared = 32;

static StringRef readReduction(Node &node) {
  return node.choice("reduction", {"none", "add", "mul", "max", "min"});
}

Tensor demi::lower::resolveIndices(Node &node, Tensor indices, int64_t size) {
  checkKnownIndices(node, indices, size);
  return gather(node.b.iota({size}, 0), indices, 0);
}

static Tensor scatterAdd(Tensor updates, Tensor positions, int64_t size) {
  return updates.builder().make<ScatterAddOp>(
      updates.type().clone(withSize(updates.shape(), 0, size)), updates.value(),
      positions.value(), 0);
}

/// The maximum or minimum of `old` and the `values` that hit it along `axis`.
/// One reduction of both would have to store every pair of update and place.
static Tensor keepExtremes(bool isMax, Tensor old, Tensor hits, Tensor values,
                           int64_t axis) {
  ReduceKind kind = isMax ? ReduceKind::Max : ReduceKind::Min;
  Tensor best =
      reduce(kind, select(hits, values, neutralElement(kind, old)), axis);
  Tensor result = isMax ? maximum(old, best) : minimum(old, best);
  if (!isFloat(old))
    return result;
  // All values that tie share the gradient alike.
  Tensor ties = sum(cast(hits & equal(values, best), old.elementType()), axis);
  Tensor gap = old - best;
  return select(equal(gap, 0), best + gap / (ties + 1), result);
}

/// Compares each position with each place along `axis`. `positions` broadcast
/// to `updates`, which differ from `x` only along that axis.
static Tensor scatterByComparing(Node &node, Tensor x, Tensor positions,
                                 Tensor updates, int64_t axis) {
  StringRef reduction = readReduction(node);
  bool isBool = x.elementType().isInteger(1);
  Tensor old = insertAxis(isBool ? node.toIntegers(x) : x, axis);
  Tensor values = insertAxis(cast(updates, old.elementType()), axis + 1);
  node.commonShape(old.shape(), values.shape());
  Tensor hits =
      equal(insertAxis(positions, axis + 1), countAlong(old, axis + 1));
  Tensor result;
  if (reduction == "none") {
    Tensor order = countAlong(values, axis);
    Tensor last = reduce(ReduceKind::Max, select(hits, order, -1), axis);
    result =
        select(last < 0, old, sum(select(equal(order, last), values, 0), axis));
  } else if (reduction == "add") {
    result = old + sum(select(hits, values, 0), axis);
  } else if (reduction == "mul") {
    result = old * multiplyAlong(select(hits, values, 1), axis);
  } else {
    result = keepExtremes(reduction == "max", old, hits, values, axis);
  }
  return cast(removeAxis(result, axis), x.elementType());
}

/// For each of `size` places, one more than the last of `positions` that names
/// it, or 0.
static Tensor findLastWriters(Node &node, Tensor positions, int64_t size) {
  const Literal *known = node.tryKnow(positions);
  if (known && std::max(size, positions.size()) <= Evaluator::maxElements) {
    Shape writers(size, 0);
    for (auto [i, position] : llvm::enumerate(known->expand()))
      writers[position.integer()] = static_cast<int64_t>(i) + 1;
    return node.constant(writers);
  }
  // Sums find a maximum bit by bit: each round asks whether any writer that
  // agrees with the bits so far has the next one too.
  Tensor own = countAlong(positions, 0) + 1,
         last = node.fill(0, size, positions.elementType());
  for (uint64_t bit = std::bit_floor<uint64_t>(positions.size()); bit > 0;
       bit /= 2) {
    Tensor guess = last + static_cast<double>(bit);
    Tensor reaches = node.toFloats(own >= gather(guess, positions, 0));
    last = select(scatterAdd(reaches, positions, size) > 0, guess, last);
  }
  return last;
}

Tensor demi::lower::scatterRows(Node &node, Tensor table, Tensor positions,
                                Tensor updates) {
  Shape expected(positions.shape());
  llvm::append_range(expected, table.shape().drop_front());
  node.requireShape(updates, expected, "updates");
  if (updates.size() == 0)
    return table;
  int64_t size = table.dim(0), count = positions.size();
  positions = reshape(positions, count);
  if (!node.tryKnow(positions))
    positions = resolveIndices(node, positions, size);
  updates = reshape(updates, withSize(table.shape(), 0, count));

  StringRef reduction = readReduction(node);
  if (reduction == "add" && isFloat(table))
    return table + scatterAdd(updates, positions, size);
  if (reduction != "none")
    return scatterByComparing(
        node, table,
        reshape(positions, withSize(Shape(table.rank(), 1), 0, count)), updates,
        0);
  Tensor writers = findLastWriters(node, positions, size);
  Tensor sources = select(writers > 0, writers + static_cast<double>(size - 1),
                          node.b.iota({size}, 0));
  return gather(concat({table, updates}, 0), sources, 0);
}

static Tensor lowerScatterElements(Node &node) {
  Tensor x = node.any(0), updates = node.like(2, x), indices = node.integers(1);
  Tensor flatPositions = locateElements(node, x);
  node.requireShape(updates, indices.shape(), "updates");
  int64_t axis = node.axisOf(x, 0), count = indices.dim(axis);
  StringRef reduction = readReduction(node);
  bool hasScatter = reduction == "none" || (reduction == "add" && isFloat(x));
  if (updates.size() == 0 || (hasScatter && count > maxCompared))
    return reshape(
        scatterRows(node, reshape(x, x.size()), flatPositions, updates),
        x.shape());
  // The indices may cover only a corner of the other axes.
  auto extend = [&](Tensor part) {
    return pad(part, Shape(x.rank(), 0), Shape(x.rank(), 1),
               withSize(x.shape(), axis, count));
  };
  Tensor positions = resolveIndices(node, indices, x.dim(axis));
  return scatterByComparing(node, x, extend(positions + 1) - 1, extend(updates),
                            axis);
}

static Tensor lowerScatterND(Node &node) {
  Tensor x = node.any(0);
  auto [table, positions] = locateSlices(node, x, 0);
  return reshape(scatterRows(node, table, positions, node.like(2, x)),
                 x.shape());
}

/// Writes a run of positions into each sample's cache of keys or values.
static Tensor lowerTensorScatter(Node &node) {
  Tensor input = node.any(0), updates = node.like(1, input);
  int64_t axis = node.axisOf(input, -2);
  node.require(axis > 0 && updates.rank() == input.rank() &&
                   updates.dim(axis) <= input.dim(axis),
               "cannot write {0} into {1} along axis {2}", describe(updates),
               describe(input), axis);
  int64_t batch = input.dim(0), size = input.dim(axis),
          count = updates.dim(axis);
  node.requireShape(updates, withSize(input.shape(), axis, count), "updates");
  if (updates.size() == 0)
    return input;
  Tensor starts =
      node.has(2) ? node.integers(2) : node.fill(0, batch, node.b.getI64Type());
  node.requireShape(starts, batch, "write indices");
  starts = reshape(starts, {batch, 1});
  auto length = static_cast<double>(size);
  if (node.choice("mode", {"linear", "circular"}) == "circular")
    starts = wrapInto(starts, size);
  else
    starts = resolveIndices(node, select(starts < 0, length, starts),
                            size - count + 1);

  // Which update each place of each sample takes, if that is below `count`.
  Tensor offsets = node.b.iota({1, size}, 1) - starts;
  offsets = select(offsets < 0, offsets + length, offsets);
  auto written = static_cast<double>(count);
  Tensor rows =
      node.b.iota({batch, 1}, 0) * written + minimum(offsets, written - 1);
  Tensor cache = moveAxis(input, axis, 1);
  Shape table = withSize(cache.shape().drop_front(), 0, batch * count),
        mask = {batch, size};
  mask.resize(cache.rank(), 1);
  Tensor fresh = gather(reshape(moveAxis(updates, axis, 1), table), rows, 0);
  return moveAxis(select(reshape(offsets < written, mask), fresh, cache), 1,
                  axis);
}

void demi::lower::addScatterRules(Rules &rules) {
  StringRef cost = "`mul`, `max`, `min` and a sum of integers compare every "
                   "index with every place.";
  rules.add("Scatter", 11, lowerScatterElements);
  rules.add("ScatterElements", 18, lowerScatterElements, cost);
  rules.add("ScatterND", 18, lowerScatterND, cost);
  rules.add("TensorScatter", 24, lowerTensorScatter);
}
