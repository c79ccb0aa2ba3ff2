//===- Shapes.cpp - Ops that rearrange a whole tensor ---------------------===//

#include "passes/Lower/Rules.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using namespace demi::lower;

/// The dynamo exporter transposes attention's keys with their batch axes
/// joined. Gives that reshape of `x` as the one transpose that it is, or null.
static Tensor asBatchedTranspose(Tensor x, ArrayRef<int64_t> shape) {
  auto swap = x.value().getDefiningOp<TransposeOp>();
  if (!swap || swap.getPermutation() != ArrayRef<int64_t>{0, 2, 1} ||
      shape.size() <= 3 || shape.take_back(2) != x.shape().take_back(2))
    return {};
  Shape matrices(shape);
  std::swap(matrices[shape.size() - 2], matrices.back());
  return moveAxis(reshape(x.builder().wrap(swap.getInput()), matrices), -1, -2);
}

static Tensor lowerReshape(Node &node) {
  Tensor x = node.any(0);
  const Shape requested = node.knownIntegers(1);
  auto requireFit = [&](bool fits) {
    if (!fits)
      throw Refusal{"cannot reshape " + describe(x) + " to " +
                        formatShape(requested),
                    "if the export fixed a size that should vary, export again "
                    "with that axis dynamic"};
  };
  Shape shape = requested;
  int64_t *inferred = nullptr;
  for (auto [axis, size] : llvm::enumerate(shape)) {
    if (size == -1) {
      requireFit(!inferred);
      inferred = &size;
      size = 1;
    } else if (size == 0 && !node.flag("allowzero")) {
      requireFit(axis < x.shape().size());
      size = x.shape()[axis];
    }
  }
  checkShape(shape);
  if (inferred) {
    requireFit(product(shape) != 0);
    *inferred = x.size() / product(shape);
  }
  requireFit(product(shape) == x.size());
  if (Tensor transposed = asBatchedTranspose(x, shape))
    return transposed;
  return reshape(x, shape);
}

static Tensor lowerFlatten(Node &node) {
  Tensor x = node.any(0);
  int64_t axis = node.integer("axis", 1);
  if (axis != x.rank())
    axis = node.resolveAxis(axis, x.rank());
  return reshape(x, {product(x.shape().take_front(axis)),
                     product(x.shape().drop_front(axis))});
}

static Tensor lowerSqueeze(Node &node) {
  Tensor x = node.any(0);
  Shape axes =
            node.resolveAxes(node.list("axes", 1).value_or(Shape()), x.rank()),
        shape;
  for (auto [axis, size] : llvm::enumerate(x.shape())) {
    if (axes.empty() ? size != 1 : !llvm::is_contained(axes, axis))
      shape.push_back(size);
    else
      node.require(size == 1, "cannot squeeze axis {0} of {1}", axis,
                   describe(x));
  }
  return reshape(x, shape);
}

static Tensor lowerUnsqueeze(Node &node) {
  Tensor x = node.any(0);
  std::optional<Shape> given = node.list("axes", 1);
  node.require(given.has_value(), "lacks its axes");
  checkShape(Shape(x.rank() + given->size(), 1));
  Shape axes = node.resolveAxes(*given, x.rank() + std::ssize(*given)),
        shape(x.shape());
  llvm::sort(axes);
  for (int64_t axis : axes)
    shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

static Tensor lowerTranspose(Node &node) {
  Tensor x = node.any(0);
  Shape permutation = node.list("perm").value_or(
      llvm::to_vector<4>(llvm::reverse(llvm::seq(x.rank()))));
  node.require(std::ssize(permutation) == x.rank(),
               "has the permutation {0} for the shape {1}",
               formatShape(permutation), describe(x));
  return transpose(x, node.resolveAxes(permutation, x.rank()));
}

static Tensor lowerExpand(Node &node) {
  Tensor x = node.any(0);
  return broadcast(x, node.commonShape(x.shape(), node.knownIntegers(1)));
}

static Tensor lowerTile(Node &node) {
  Tensor x = node.any(0);
  Shape repeats = node.knownIntegers(1);
  node.require(std::ssize(repeats) == x.rank(),
               "has the repeats {0} for the shape {1}", formatShape(repeats),
               describe(x));
  for (auto [axis, count] : llvm::enumerate(repeats)) {
    if (count == 1)
      continue;
    Shape copies(x.shape()), joined(x.shape());
    copies.insert(copies.begin() + axis, count);
    checkShape(copies);
    joined[axis] *= count;
    x = joined[axis] == count
            ? broadcast(x, joined)
            : reshape(broadcast(insertAxis(x, axis), copies), joined);
  }
  return x;
}

static int64_t readBlockSize(Node &node, Tensor x) {
  int64_t block = node.integer("blocksize");
  node.require(x.rank() == 4, "needs rank 4, not the shape {0}", describe(x));
  node.require(block >= 1 && block <= x.size(),
               "has the block size {0} for the shape {1}", block, describe(x));
  return block;
}

static Tensor lowerDepthToSpace(Node &node) {
  Tensor x = node.any(0);
  int64_t block = readBlockSize(node, x), n = x.dim(0),
          c = x.dim(1) / block / block, h = x.dim(2), w = x.dim(3);
  node.require(c * block * block == x.dim(1),
               "has the block size {0} for the shape {1}", block, describe(x));
  Tensor blocks = node.choice("mode", {"DCR", "CRD"}) == "DCR"
                      ? transpose(reshape(x, {n, block, block, c, h, w}),
                                  {0, 3, 4, 1, 5, 2})
                      : transpose(reshape(x, {n, c, block, block, h, w}),
                                  {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {n, c, h * block, w * block});
}

static Tensor lowerSpaceToDepth(Node &node) {
  Tensor x = node.any(0);
  int64_t block = readBlockSize(node, x), n = x.dim(0), c = x.dim(1),
          h = x.dim(2) / block, w = x.dim(3) / block;
  node.require(h * block == x.dim(2) && w * block == x.dim(3),
               "has the block size {0} for the shape {1}", block, describe(x));
  return reshape(
      transpose(reshape(x, {n, c, h, block, w, block}), {0, 3, 5, 1, 2, 4}),
      {n, c * block * block, h, w});
}

void demi::lower::addShapeRules(Rules &rules) {
  rules.add("Identity", 25, [](Node &node) {
    node.set(0, node.binding(0));
    return Tensor();
  });
  rules.add("Reshape", 25, lowerReshape);
  rules.add("Flatten", 25, lowerFlatten);
  rules.add("Squeeze", 25, lowerSqueeze);
  rules.add("Unsqueeze", 25, lowerUnsqueeze);
  rules.add("Transpose", 25, lowerTranspose);
  rules.add("Expand", 13, lowerExpand);
  rules.add("Tile", 13, lowerTile);
  rules.add("DepthToSpace", 13, lowerDepthToSpace);
  rules.add("SpaceToDepth", 13, lowerSpaceToDepth);
}
