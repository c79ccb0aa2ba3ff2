//===- Attention.cpp - Attention and rotary embeddings --------------------===//

#include "passes/Lower/Rules.h"

#include <cmath>

using namespace mlir;
using namespace demi::ir;
using namespace demi::lower;

static Tensor swapHeadsAndPositions(Tensor x) {
  return transpose(x, {0, 2, 1, 3});
}

/// An input as `[batch, head, position, feature]`. One of rank 3 has its heads
/// joined in the last axis, and the attribute `heads` counts them.
static Tensor readHeads(Node &node, size_t input, StringRef heads) {
  Tensor x = node.data(input, 3);
  if (x.rank() == 4)
    return x;
  int64_t count = node.integer(heads);
  node.require(x.rank() == 3 && count >= 1 && x.dim(2) % count == 0,
               "cannot split the shape {0} into {1} heads", describe(x), count);
  return swapHeadsAndPositions(
      reshape(x, {x.dim(0), x.dim(1), count, x.dim(2) / count}));
}

/// Undoes `readHeads`, if the first input needed it.
static Tensor joinHeads(Node &node, Tensor y) {
  if (node.any(0).rank() == 4)
    return y;
  return reshape(swapHeadsAndPositions(y),
                 {y.dim(0), y.dim(2), y.dim(1) * y.dim(3)});
}

static Tensor prependPast(Node &node, size_t input, Tensor x) {
  if (!node.has(input) || node.floats(input).size() == 0)
    return x;
  Tensor past = node.data(input, 4);
  node.requireShape(past, {x.dim(0), x.dim(1), past.dim(2), x.dim(3)},
                    "a cache");
  return concat({past, x}, 2);
}

/// Repeats each head of keys or values for its group of query heads.
static Tensor shareHeads(Tensor x, int64_t heads) {
  Shape grouped = {x.dim(0), x.dim(1), heads / x.dim(1), x.dim(2), x.dim(3)};
  checkShape(grouped);
  return reshape(broadcast(insertAxis(x, 2), grouped),
                 {x.dim(0), heads, x.dim(2), x.dim(3)});
}

/// What to add to the scores: zero, the float mask, or -inf.
static Tensor buildBias(Node &node, ArrayRef<int64_t> scores, int64_t cached) {
  int64_t queries = scores[2], keys = scores[3];
  Tensor bias = node.b.scalar(0), key = node.b.iota({keys}, 0);
  if (node.has(3)) {
    Tensor mask = node.any(3);
    bias = mask.elementType().isInteger(1) ? select(mask, 0, -HUGE_VAL)
                                           : node.toFloats(mask);
    if (node.opset >= 24 && bias.rank() > 0 && bias.dim(-1) > 1 &&
        bias.dim(-1) < keys) {
      Shape rest(bias.shape());
      rest.back() = keys - rest.back();
      bias = concat({bias, node.fill(-HUGE_VAL, rest, bias.elementType())}, -1);
    }
    node.stretch(bias, scores, "a mask");
  }
  if (node.flag("is_causal"))
    bias = select(key <= node.b.iota({queries, 1}, 0) +
                             static_cast<double>(cached),
                  bias, -HUGE_VAL);
  if (node.has(6)) {
    node.requireShape(node.integers(6), scores[0], "key counts");
    bias = select(key < reshape(node.integers(6), {scores[0], 1, 1, 1}), bias,
                  -HUGE_VAL);
  }
  return bias;
}

static void requireFit(Node &node, Tensor q, Tensor k, Tensor v) {
  node.require(
      q.dim(0) == k.dim(0) && q.dim(1) % k.dim(1) == 0 &&
          q.dim(3) == k.dim(3) &&
          k.shape().drop_back() == v.shape().drop_back(),
      "has queries {0}, keys {1} and values {2} that do not fit together",
      describe(q), describe(k), describe(v));
}

static float getDefaultScale(Tensor q) {
  return 1 / std::sqrt(static_cast<float>(q.dim(3)));
}

static Tensor score(Node &node, Tensor q, Tensor k) {
  checkShape({q.dim(0), q.dim(1), q.dim(2), k.dim(2)});
  Tensor scaled = q * node.real("scale", getDefaultScale(q));
  return matmul(scaled, shareHeads(k, q.dim(1)), /*transposeLhs=*/false,
                /*transposeRhs=*/true);
}

static Tensor lowerAttention(Node &node) {
  Tensor q = readHeads(node, 0, "q_num_heads"),
         fresh = readHeads(node, 1, "kv_num_heads");
  Tensor k = prependPast(node, 4, fresh),
         v = prependPast(node, 5, readHeads(node, 2, "kv_num_heads"));
  requireFit(node, q, k, v);
  node.set(1, k);
  node.set(2, v);

  // The stages that the fourth output can show, by `qk_matmul_output_mode`.
  SmallVector<Tensor, 4> stages = {score(node, q, k)};
  float cap = node.real("softcap", 0);
  stages.push_back(cap > 0 ? tanh(stages.back() / cap) * cap : stages.back());
  stages.push_back(stages.back() + buildBias(node, stages.back().shape(),
                                             k.dim(2) - fresh.dim(2)));
  stages.push_back(node.b.make<SoftmaxOp>(
      stages.back().value(), /*zero_if_masked=*/node.has(3) || node.has(6)));
  int64_t mode = node.integer("qk_matmul_output_mode", 0);
  node.require(mode >= 0 && mode < std::ssize(stages),
               "has {0} as its 'qk_matmul_output_mode'", mode);
  node.set(3, stages[mode]);
  return joinHeads(node, matmul(stages.back(), shareHeads(v, q.dim(1))));
}

static Tensor lowerFlexAttention(Node &node) {
  Tensor q = node.data(0, 4), k = node.data(1, 4), v = node.data(2, 4);
  node.require(q.rank() == 4 && k.rank() == 4, "needs inputs of rank 4");
  requireFit(node, q, k, v);
  auto modify = [&](StringRef name, Tensor x) {
    if (!node.findSubgraph(name))
      return x;
    Value y = node.call(name, Binding{x.value(), {}, {}}, 1).front().tensor;
    node.require(y && y.getType() == x.type(),
                 "needs its '{0}' to keep the type and the shape", name);
    return node.b.wrap(y);
  };
  Tensor scores = modify("score_mod", score(node, q, k));
  return matmul(modify("prob_mod", node.b.make<SoftmaxOp>(scores.value())),
                shareHeads(v, q.dim(1)));
}

/// A gate of `LinearAttention`, as `[batch, head, position, feature]`, where
/// one value may serve all heads or all features.
static Tensor readGate(Node &node, size_t input, Tensor keys,
                       int64_t features) {
  Tensor gate = node.data(input, 3);
  gate = gate.rank() == 3 && gate.dim(2) == 1
             ? insertAxis(gate, 1)
             : readHeads(node, input, "kv_num_heads");
  return node.stretch(gate, withSize(keys.shape(), 3, features), "a gate");
}

static Tensor lowerLinearAttention(Node &node) {
  Tensor q = readHeads(node, 0, "q_num_heads"),
         k = readHeads(node, 1, "kv_num_heads"),
         v = readHeads(node, 2, "kv_num_heads");
  requireFit(node, q, k, v);
  node.requireShape(q, withSize(k.shape(), 1, q.dim(1)), "queries");
  StringRef rule =
      node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  Tensor decay = rule.starts_with("gated") ? exp(readGate(node, 4, k, k.dim(3)))
                                           : Tensor();
  Tensor rate = rule.ends_with("delta") ? readGate(node, 5, k, 1) : Tensor();
  Shape memory = withSize(v.shape(), 2, k.dim(3));
  checkShape(withSize(memory, 1, q.dim(1)));
  Tensor state =
      node.has(3) ? node.floats(3) : node.fill(0, memory, v.elementType());
  node.requireShape(state, memory, "a state");

  SmallVector<Tensor> reads;
  for (int64_t position : llvm::seq(q.dim(2))) {
    node.beginTrip();
    auto row = [&](Tensor x) { return slice(x, 2, position, 1); };
    auto column = [&](Tensor x) { return moveAxis(row(x), 2, 3); };
    Tensor key = column(k), value = row(v);
    if (decay)
      state = state * column(decay);
    if (rate)
      value = (value - sum(state * key, {2})) * row(rate);
    state = state + key * value;
    reads.push_back(sum(shareHeads(state, q.dim(1)) * column(q), {2}));
  }
  node.set(1, state);
  float scale = node.real("scale", 0);
  return joinHeads(node, concat(reads, 2) *
                             (scale == 0 ? getDefaultScale(q) : scale));
}

static Tensor lowerRotaryEmbedding(Node &node) {
  Tensor x = readHeads(node, 0, "num_heads");
  int64_t width = node.integer("rotary_embedding_dim", 0);
  if (width == 0)
    width = x.dim(3);
  node.require(width > 0 && width % 2 == 0 && width <= x.dim(3),
               "cannot rotate {0} of {1} features in pairs", width, x.dim(3));
  Shape half = {x.dim(0), x.dim(1), x.dim(2), width / 2};
  auto readTable = [&](size_t input) {
    Tensor table = node.data(input, 2);
    if (node.has(3))
      table = gather(table, node.integers(3), 0);
    return insertAxis(
        node.stretch(table, {half[0], half[2], half[3]}, "a table"), 1);
  };
  Tensor cos = readTable(1), sin = readTable(2);

  bool isInterleaved = node.flag("interleaved");
  auto take = [&](int64_t second) {
    return slice(x, {0, 0, 0, isInterleaved ? second : second * half[3]},
                 {1, 1, 1, isInterleaved ? 2 : 1}, half);
  };
  Tensor real = take(0) * cos - take(1) * sin,
         imaginary = take(0) * sin + take(1) * cos;
  Tensor y =
      isInterleaved
          ? reshape(concat({insertAxis(real, 4), insertAxis(imaginary, 4)}, 4),
                    {half[0], half[1], half[2], width})
          : concat({real, imaginary}, 3);
  if (width < x.dim(3))
    y = concat({y, slice(x, 3, width, x.dim(3) - width)}, 3);
  return joinHeads(node, y);
}

void demi::lower::addAttentionRules(Rules &rules) {
  rules.add("Attention", 24, lowerAttention);
  rules.add({"ai.onnx.preview", "FlexAttention"}, 1, lowerFlexAttention);
  rules.add("LinearAttention", 27, lowerLinearAttention, "Unrolled.");
  rules.add("RotaryEmbedding", 23, lowerRotaryEmbedding);
}
