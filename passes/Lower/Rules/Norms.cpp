//===- Norms.cpp - Normalization ------------------------------------------===//

#include "passes/Lower/Rules.h"

using namespace mlir;
using namespace demi::ir;
using namespace demi::lower;

static float readEpsilon(Node &node) { return node.real("epsilon", 1e-5f); }

/// Normalizes `x` as if it had the shape `rows`, and one more axis for the
/// rest.
static Tensor normalize(Node &node, Tensor x, Shape rows) {
  rows.push_back(x.size() / product(rows));
  return reshape(node.b.make<NormalizeOp>(reshape(x, rows).value(),
                                          APFloat(readEpsilon(node))),
                 x.shape());
}

static Shape axesFrom(int64_t first, Tensor x) {
  return llvm::to_vector<4>(llvm::seq(first, x.rank()));
}

static Tensor lowerLayerNorm(Node &node) {
  Tensor x = node.data(0, 1);
  int64_t axis = node.axisOf(x, -1);
  if (node.wants(1) || node.wants(2)) {
    Tensor center = mean(x, axesFrom(axis, x)), offset = x - center;
    node.set(1, center);
    node.set(2, 1 / sqrt(mean(offset * offset, axesFrom(axis, x)) +
                         readEpsilon(node)));
  }
  Tensor y = normalize(node, x, Shape(x.shape().take_front(axis)));
  y = y * node.stretch(node.floats(1), x.shape(), "a scale");
  return node.has(2) ? y + node.stretch(node.floats(2), x.shape(), "a bias")
                     : y;
}

static Tensor lowerRmsNorm(Node &node) {
  Tensor x = node.data(0, 1);
  Tensor squares = mean(x * x, axesFrom(node.axisOf(x, -1), x));
  return x * (1 / sqrt(squares + readEpsilon(node))) *
         node.stretch(node.floats(1), x.shape(), "a scale");
}

/// Applies inputs 1 and 2, which have a value for each position on axis 1.
static Tensor scaleAndShift(Node &node, Tensor y) {
  Shape column(y.rank() - 1, 1);
  column.front() = y.dim(1);
  node.requireShape(node.floats(1), y.dim(1), "a scale");
  node.requireShape(node.floats(2), y.dim(1), "a bias");
  return y * reshape(node.floats(1), column) + reshape(node.floats(2), column);
}

static Tensor lowerInstanceNorm(Node &node) {
  Tensor x = node.data(0, 3);
  return scaleAndShift(node, normalize(node, x, {x.dim(0), x.dim(1)}));
}

static Tensor lowerGroupNorm(Node &node) {
  Tensor x = node.data(0, 2);
  int64_t groups = node.integer("num_groups");
  node.require(groups >= 1 && x.dim(1) % groups == 0,
               "cannot split {0} channels into {1} groups", x.dim(1), groups);
  Tensor y = normalize(node, x, {x.dim(0), groups});
  // Opset 18 has a scale for each group, and later ones for each channel.
  if (node.opset < 21 && node.floats(1).size() == groups)
    y = reshape(y, {x.dim(0), groups, x.size() / x.dim(0) / groups});
  return reshape(scaleAndShift(node, y), x.shape());
}

static Tensor lowerLpNorm(Node &node) {
  Tensor x = node.data(0, 1);
  int64_t axis = node.axisOf(x, -1), p = node.integer("p", 2);
  node.require(p == 1 || p == 2, "has {0} as its 'p', which must be 1 or 2", p);
  Tensor total = sum(p == 1 ? abs(x) : x * x, axis);
  total = select(equal(total, 0), 1, total);
  return x / (p == 1 ? total : sqrt(total));
}

static Tensor lowerMeanVarianceNorm(Node &node) {
  Tensor x = node.data(0, 1);
  Shape axes =
      node.resolveAxes(node.list("axes").value_or(Shape{0, 2, 3}), x.rank());
  Tensor offset = x - mean(x, axes);
  return offset / (normRoot(mean(offset * offset, axes), 2) + 1e-9);
}

static Tensor lowerLocalResponseNorm(Node &node) {
  Tensor x = node.data(0, 2), squares = x * x, total = squares;
  int64_t size = node.integer("size"), channels = x.dim(1);
  node.require(size >= 1, "needs a positive 'size', not {0}", size);
  for (int64_t distance : llvm::seq<int64_t>(1, channels)) {
    auto addNeighbors = [&](int64_t from, int64_t to) {
      total = total + pad(slice(squares, 1, from, channels - distance),
                          withSize(Shape(x.rank(), 0), 1, to),
                          Shape(x.rank(), 1), x.shape());
    };
    if (distance <= (size - 1) / 2)
      addNeighbors(0, distance);
    if (distance <= size / 2)
      addNeighbors(distance, 0);
  }
  double weight = node.real("alpha", 1e-4f) / static_cast<double>(size);
  return x *
         pow(total * weight + node.real("bias", 1), -node.real("beta", 0.75));
}

/// The variable that `statistic` is a state of: its first, or its newest.
static VariableOp findStatistic(Function &function, Tensor statistic) {
  if (VariableOp variable = function.variables.getSource(statistic))
    return variable.getRole() == Role::Statistic ? variable : nullptr;
  for (auto [variable, newest] : function.statistics)
    if (newest == statistic.value())
      return variable;
  return nullptr;
}

static void updateStatistic(Node &node, size_t output, Tensor running,
                            Tensor batch) {
  float momentum = node.real("momentum", 0.9f);
  auto blend = [&](Tensor old) {
    return old * momentum + batch * (1 - momentum);
  };
  Tensor updated = blend(running);
  node.set(output, updated);
  if (VariableOp variable = findStatistic(node.function, running)) {
    // A module that runs twice updates its statistics twice.
    Value &newest = node.function.statistics[variable];
    newest = newest && newest != running.value() ? blend(node.b.wrap(newest))
                                                 : updated;
  }
}

static Tensor lowerBatchNorm(Node &node) {
  Tensor input = node.data(0, 1);
  node.require(node.flag("spatial", true),
               "has 'spatial' set to 0, which is not supported");
  Tensor x = moveAxis(input.rank() == 1 ? insertAxis(input, 1) : input, 1, -1);
  SmallVector<Tensor> perChannel;
  for (StringRef what : {"a scale", "a bias", "a mean", "a variance"}) {
    perChannel.push_back(node.floats(perChannel.size() + 1));
    node.requireShape(perChannel.back(), x.dim(-1), what);
  }
  // Before opset 14, the extra outputs were what meant training.
  bool isTraining =
      node.opset >= 14 ? node.flag("training_mode") : node.numOutputs() > 1;
  Type vector = perChannel[0].type();
  auto op = node.b.create<BatchNormOp>(
      x.type(), vector, vector, x.value(), perChannel[0].value(),
      perChannel[1].value(), perChannel[2].value(), perChannel[3].value(),
      APFloat(readEpsilon(node)), isTraining);
  if (isTraining) {
    Tensor batchMean = node.b.wrap(op.getMean()),
           batchVariance = node.b.wrap(op.getVariance());
    updateStatistic(node, 1, perChannel[2], batchMean);
    updateStatistic(node, 2, perChannel[3], batchVariance);
    node.set(3, batchMean);
    node.set(4, batchVariance);
  }
  return reshape(moveAxis(node.b.wrap(op.getResult()), -1, 1), input.shape());
}

void demi::lower::addNormRules(Rules &rules) {
  rules.add("BatchNormalization", 15, lowerBatchNorm, "`spatial` is 1.");
  rules.add("LayerNormalization", 17, lowerLayerNorm);
  rules.add("RMSNormalization", 23, lowerRmsNorm);
  rules.add("InstanceNormalization", 22, lowerInstanceNorm);
  rules.add("GroupNormalization", 21, lowerGroupNorm);
  rules.add("LpNormalization", 22, lowerLpNorm);
  rules.add("MeanVarianceNormalization", 13, lowerMeanVarianceNorm);
  rules.add("LRN", 13, lowerLocalResponseNorm);
}
