//===- Attention.cpp - Attention and its gradient, one query at a time ----===//

#include "test/reference/Semantics.h"

#include <cmath>

using namespace mlir;
using namespace demi::ir;

namespace demi::reference {

namespace {
/// One query of one head, and the keys that it looks at.
template <typename Op>
class Query {
public:
  /// `row` is `[batch, head, position, 0]`.
  Query(Op op, const Arrays &in, Index output, Index row)
      : op(op), in(in), output(output), row(row),
        isPacked(op.getHeads().size() == 1),
        groups(isPacked ? (in[0].shape[2] - output[2]) / 2 : in[1].shape[2]) {}

  int64_t countKeys() const { return in[isPacked ? 0 : 1].shape[1]; }
  Shape inOutput(int64_t d) const { return {row[0], row[2], row[1], d}; }

  // Elements of the heads, or of their gradients.
  auto &q(auto &heads, int64_t d) const {
    return heads[0].values[heads[0].offsetOf(inOutput(d))];
  }
  auto &k(auto &heads, int64_t key, int64_t d) const {
    return ofKey(heads[isPacked ? 0 : 1], output[2], key, d);
  }
  auto &v(auto &heads, int64_t key, int64_t d) const {
    return ofKey(heads[isPacked ? 0 : 2], output[2] + groups, key, d);
  }

  Number score(int64_t key) {
    if (op.getCausal() && key > row[2])
      return -INFINITY;
    Number sum = 0;
    for (int64_t d = 0; d < output[3]; ++d)
      sum += q(in, d) * k(in, key, d);
    sum *= op.getScale().convertToFloat();
    return isFilled(key) ? bias(key) : sum + bias(key);
  }

  bool isFilled(int64_t key) { return op.getBiasFills() && bias(key) <= -1e4; }

  /// The statistic only keeps the powers in range: a huge score swallows the
  /// logarithm in it.
  Number probability(int64_t key, Number statistic) {
    if (statistic == -INFINITY)
      return op.getNanIfMasked() ? NAN : 0;
    if (!total) {
      total = 0;
      for (int64_t other = 0; other < countKeys(); ++other)
        *total += std::exp(score(other) - statistic);
    }
    return std::exp(score(key) - statistic) / *total;
  }

  /// What dropout multiplies by. cuDNN's mask is its own; this one is that of a
  /// `dropout` of the probabilities.
  Number dropout(int64_t key) {
    if (!op.getCounter())
      return 1;
    Number counter = in[op.getHeads().size() + (op.getBias() ? 1 : 0)][0];
    Number ratio = op.getRatio().convertToFloat();
    int64_t before = (row[0] * output[2] + row[1]) * output[1] + row[2];
    Number drawn = drawUniform(static_cast<int64_t>(counter), op.getStream(),
                               before * countKeys() + key);
    return drawn >= ratio ? 1 / (1 - ratio) : 0;
  }

private:
  Number bias(int64_t key) {
    if (!op.getBias())
      return 0;
    const Array &all = in[op.getHeads().size()];
    return all.at({row[0] % all.shape[0], row[1] % all.shape[1],
                   row[2] % all.shape[2], key});
  }

  auto &ofKey(auto &array, int64_t packedAt, int64_t key, int64_t d) const {
    int64_t head = row[1] / (output[2] / groups) + (isPacked ? packedAt : 0);
    return array.values[array.offsetOf({row[0], key, head, d})];
  }

  Op op;
  const Arrays &in;
  Index output, row;
  bool isPacked;
  int64_t groups;
  std::optional<Number> total;
};
} // namespace

Arrays attend(AttentionOp op, const Arrays &in) {
  Array y(shapeOf(op.getResult()));
  Array statistics({y.shape[0], y.shape[2], y.shape[1], 1});
  forEachIndex(statistics.shape, [&](Index row) {
    Query query(op, in, y.shape, row);
    Number top = -INFINITY, total = 0;
    for (int64_t key = 0; key < query.countKeys(); ++key)
      top = std::max(top, query.score(key));
    for (int64_t key = 0; key < query.countKeys(); ++key)
      total += top == -INFINITY ? 0 : std::exp(query.score(key) - top);
    Number statistic = statistics.at(row) = top + std::log(total);
    for (int64_t key = 0; key < query.countKeys(); ++key) {
      Number weight = query.probability(key, statistic) * query.dropout(key);
      for (int64_t d = 0; d < y.shape[3]; ++d)
        y.at(query.inOutput(d)) += weight * query.v(in, key, d);
    }
  });
  return op.getStatistics() ? Arrays{y, statistics} : Arrays{y};
}

Arrays attend(AttentionGradOp op, const Arrays &in) {
  const Array &y = in.end()[-3], &statistics = in.end()[-2], &dy = in.back();
  Arrays out;
  for (Value heads : op.getHeads())
    out.emplace_back(shapeOf(heads));
  forEachIndex(statistics.shape, [&](Index row) {
    Query query(op, in, y.shape, row);
    for (int64_t key = 0; key < query.countKeys(); ++key) {
      Number p = query.probability(key, statistics.at(row));
      Number kept = query.dropout(key), byScore = 0;
      for (int64_t d = 0; d < y.shape[3]; ++d) {
        Shape at = query.inOutput(d);
        byScore += p * dy.at(at) * (kept * query.v(in, key, d) - y.at(at));
        query.v(out, key, d) += p * kept * dy.at(at);
      }
      byScore *= query.isFilled(key) ? 0 : op.getScale().convertToFloat();
      for (int64_t d = 0; d < y.shape[3]; ++d) {
        query.q(out, d) += byScore * query.k(in, key, d);
        query.k(out, key, d) += byScore * query.q(in, d);
      }
    }
  });
  return out;
}

} // namespace demi::reference
