//===- Block.h - The softmax of a block of queries --------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CPU_ATTENTION_BLOCK_H
#define DEMI_RUNTIME_CPU_ATTENTION_BLOCK_H

#include "runtime/cpu/attention/Dropout.h"
#include "runtime/cpu/attention/Task.h"

#include <algorithm>
#include <limits>

namespace demi::cpu::attention {

/// All that happens to a block's scores between the products. Each query has
/// its whole row at hand, so backward finds the softmax's sums again, exactly.
template <typename Isa>
class Block {
  using V = Vectors<Isa>;
  using Floats = typename Isa::Floats;
  using Ints = typename Isa::Ints;
  static constexpr int lanes = Isa::lanes;
  static constexpr float infinity = std::numeric_limits<float>::infinity();

public:
  /// `index` counts through the blocks of the task's group of heads.
  DEMI_VECTORS Block(const Problem &problem, const Task &task,
                     const Tiles &tiles, int64_t index)
      : head(index / problem.blocksPerHead),
        first(index % problem.blocksPerHead * problem.blockRows),
        count(std::min(problem.blockRows, problem.queries - first)),
        end(problem.paddedKeys), problem(problem), task(task), tiles(tiles),
        dropout(problem.op.ratio, task.counter, problem.op.stream) {}

  /// Leaves out the keys at either end that have no weight for any query, given
  /// that no score, before its bias, is larger in magnitude than `bound`.
  DEMI_VECTORS void skipHiddenKeys(float bound) {
    // What is not finite must still spread, through a weight of 0.
    if (!std::isfinite(bound))
      return;
    end = roundUp(countSeen(count - 1), lanes);
    if (!task.bias)
      return;
    bool rowsDiffer = problem.op.causal || problem.biasStrides.query != 0;
    Ints last = {}, negatedFirst = Ints{} - INT32_MAX;
    for (int64_t row = 0; row < (rowsDiffer ? count : 1); ++row) {
      Mask mask = maskOf(row);
      Floats top = V::splat(-infinity);
      for (int64_t key = 0; key < end; key += lanes)
        top = V::maximum(mask.apply(Floats{}, key), top);
      constexpr float underflow = 104;
      float least = V::largest(top) - (2 * bound + underflow);
      for (int64_t key = 0; key < end; key += lanes) {
        Ints isHidden = mask.apply(Floats{}, key) < least;
        Ints here = Ints{} + static_cast<int32_t>(key);
        last = isHidden ? last : V::maximum(here, last);
        negatedFirst =
            isHidden ? negatedFirst : V::maximum(-here, negatedFirst);
      }
    }
    begin = -V::largest(negatedFirst);
    end = V::largest(last) + lanes;
  }

  /// Turns the scores into the weights that dropout keeps, each row short of
  /// the factor that `normalize` applies.
  DEMI_VECTORS void weigh() const {
    // Rows do not wait for each other's sums if each stage takes them all.
    for (int64_t row = 0; row < count; ++row)
      tiles.offsets[row] = maskScores(row);
    for (int64_t row = 0; row < count; ++row)
      tiles.factors[row] = exponentiate(row, tiles.offsets[row]);
    if (task.statistics)
      for (int64_t row = 0; row < count; ++row)
        task.statistics[placeOf(row)] =
            tiles.offsets[row] + std::log(tiles.factors[row]);
  }

  DEMI_VECTORS void normalize(Tile mixed) const {
    for (int64_t row = 0; row < count; ++row) {
      float factor = invert(tiles.factors[row]) * dropoutGain();
      for (float *y = mixed[row]; y < mixed[row + 1]; y += lanes)
        V::store(V::load(y) * factor, y);
    }
  }

  /// Turns the scores into the weights after dropout, and the gradients of
  /// those weights into those of the products of q and k.
  DEMI_VECTORS void differentiate() const {
    for (int64_t row = 0; row < count; ++row)
      sumGradients(row);
    for (int64_t row = 0; row < count; ++row)
      spreadGradients(row);
  }

  /// Within the group.
  const int64_t head;
  /// The queries.
  const int64_t first, count;
  /// The keys, in whole vectors.
  int64_t begin = 0, end;

private:
  /// What lies between a row's products and its softmax. The loops below take
  /// copies of all they need, since any store might change a member.
  struct Mask {
    const float *bias;
    float scale;
    bool fills;
    int32_t seen;

    DEMI_VECTORS Ints isFilled(int64_t key) const {
      return V::load(bias + key) <= -1e4F;
    }
    DEMI_VECTORS Floats apply(Floats products, int64_t key) const {
      if (fills)
        products = isFilled(key) ? Floats{} : products;
      Floats scores = products * scale + V::load(bias + key);
      if (key + lanes <= seen)
        return scores;
      return V::countFrom(key) < seen ? scores : V::splat(-infinity);
    }
  };

  DEMI_VECTORS Mask maskOf(int64_t row) const {
    const float *bias = tiles.bias;
    if (task.bias) {
      const float *given = task.bias + head * problem.biasStrides.head +
                           (first + row) * problem.biasStrides.query;
      if (problem.keys == problem.paddedKeys)
        bias = given;
      else
        std::copy_n(given, problem.keys, tiles.bias);
    }
    return {bias, problem.op.scale, problem.op.bias_fills,
            static_cast<int32_t>(countSeen(row))};
  }

  int64_t countSeen(int64_t row) const {
    return problem.op.causal ? std::min(problem.keys, first + row + 1)
                             : problem.keys;
  }
  /// Among the queries of the group.
  int64_t placeOf(int64_t row) const {
    return head * problem.queries + first + row;
  }
  /// Of the row's first score, among those of the launch.
  int64_t positionOf(int64_t row) const {
    return (task.queriesBefore + placeOf(row)) * problem.keys;
  }
  float dropoutGain() const { return 1 / (1 - problem.op.ratio); }
  /// Only a row that is all -inf has a total of 0.
  float invert(float total) const {
    return total == 0 && !problem.op.nan_if_masked ? 0 : 1 / total;
  }
  static float makeFinite(float offset) {
    return std::max(offset, std::numeric_limits<float>::lowest());
  }

  /// Returns the row's largest score.
  DEMI_VECTORS float maskScores(int64_t row) const {
    Mask mask = maskOf(row);
    float *scores = tiles.scores[row];
    Floats top = V::splat(-infinity);
    for (int64_t key = begin, stop = end; key < stop; key += lanes) {
      Floats masked = mask.apply(V::load(scores + key), key);
      V::store(masked, scores + key);
      top = V::maximum(masked, top);
    }
    return V::largest(top);
  }

  /// Returns the sum of the powers, from before dropout.
  DEMI_VECTORS float exponentiate(int64_t row, float top) const {
    float *scores = tiles.scores[row];
    float offset = makeFinite(top);
    Dropout<Isa> draw = dropout;
    bool drops = problem.op.ratio != 0;
    int64_t position = positionOf(row);
    Floats total = {};
    for (int64_t key = begin, stop = end; key < stop; key += lanes) {
      Floats powers = V::exp(V::load(scores + key) - offset);
      total += powers;
      if (drops)
        powers = draw.keeps(position + key) ? powers : Floats{};
      V::store(powers, scores + key);
    }
    return V::sum(total);
  }

  /// Leaves the powers, negated where they are dropped; their gradients; what
  /// makes them sum to 1; and the weighted mean of the gradients.
  DEMI_VECTORS void sumGradients(int64_t row) const {
    Mask mask = maskOf(row);
    float *scores = tiles.scores[row], *gradients = tiles.scoreGradients[row];
    // The statistic only keeps the powers in range. It cannot also stand for
    // their sum: a mask of -3e38 over the whole row swallows that.
    float offset = makeFinite(task.statistics[placeOf(row)]);
    Dropout<Isa> draw = dropout;
    bool drops = problem.op.ratio != 0;
    Floats gain = V::splat(dropoutGain());
    int64_t position = positionOf(row);
    Floats total = {}, weighted = {};
    for (int64_t key = begin, stop = end; key < stop; key += lanes) {
      Floats powers = V::exp(mask.apply(V::load(scores + key), key) - offset);
      Floats gradient = V::load(gradients + key), marked = powers;
      if (drops) {
        Ints keeps = draw.keeps(position + key);
        gradient *= keeps ? gain : Floats{};
        marked = keeps ? powers : -powers;
        V::store(gradient, gradients + key);
      }
      V::store(marked, scores + key);
      total += powers;
      weighted += powers * gradient;
    }
    float factor = invert(V::sum(total));
    tiles.factors[row] = factor;
    tiles.offsets[row] = V::sum(weighted) * factor;
  }

  DEMI_VECTORS void spreadGradients(int64_t row) const {
    Mask mask = maskOf(row);
    float *scores = tiles.scores[row], *gradients = tiles.scoreGradients[row];
    float mean = tiles.offsets[row];
    float toWeight = tiles.factors[row] * dropoutGain();
    float toGradient = tiles.factors[row] * mask.scale;
    for (int64_t key = begin, stop = end; key < stop; key += lanes) {
      Floats marked = V::load(scores + key);
      Floats gradient = V::maximum(marked, -marked) * toGradient *
                        (V::load(gradients + key) - mean);
      if (mask.fills)
        gradient = mask.isFilled(key) ? Floats{} : gradient;
      V::store(gradient, gradients + key);
      V::store(V::maximum(Floats{}, marked) * toWeight, scores + key);
    }
  }

  const Problem &problem;
  const Task &task;
  const Tiles &tiles;
  Dropout<Isa> dropout;
};

} // namespace demi::cpu::attention

#endif // DEMI_RUNTIME_CPU_ATTENTION_BLOCK_H
