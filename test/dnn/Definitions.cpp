//===- Definitions.cpp - What the launches should give --------------------===//

#include "test/dnn/Definitions.h"

#include "runtime/format/Buffer.h"

#include <cmath>

namespace demi::test {

static Shape indexAt(int64_t place, const Shape &shape) {
  Shape index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; place /= shape[axis])
    index[axis] = place % shape[axis];
  return index;
}

ConvolutionResults convolve(const ConvolutionCase &of, const Values &x,
                            const Values &w, const Values &dy) {
  ConvolutionResults results{Values(dy.size()), Values(x.size()),
                             Values(w.size())};
  Shape yShape = of.yShape();
  int64_t filterSize = w.size() / of.w.front();
  int64_t filtersPerGroup = of.w.front() / (of.x.back() / of.w.back());
  for (size_t out = 0; out < dy.size(); ++out) {
    Shape at = indexAt(out, yShape);
    for (int64_t element = 0; element < filterSize; ++element) {
      int64_t weight = at.back() * filterSize + element;
      Shape tap = indexAt(weight, of.w);
      int64_t in = at.front();
      bool isPadding = false;
      for (size_t axis = 0; axis < of.strides.size(); ++axis) {
        int64_t source = at[axis + 1] * of.strides[axis] +
                         tap[axis + 1] * of.dilations[axis] -
                         of.padsBegin[axis];
        isPadding |= source < 0 || source >= of.x[axis + 1];
        in = in * of.x[axis + 1] + source;
      }
      if (isPadding)
        continue;
      in = in * of.x.back() + at.back() / filtersPerGroup * of.w.back() +
           tap.back();
      results.y[out] += x[in] * w[weight];
      results.dx[in] += dy[out] * w[weight];
      results.dw[weight] += dy[out] * x[in];
    }
  }
  return results;
}

HeadPlace::HeadPlace(const AttentionCase &of, Part part, int64_t sample,
                     int64_t position, int64_t head)
    : buffer(of.packed ? 0 : part) {
  if (part != Query)
    head /= of.heads / of.keyHeads;
  if (part != Query && of.packed)
    head += of.heads + (part == Value ? of.keyHeads : 0);
  Shape shape = of.headShapes()[buffer];
  offset = ((sample * shape[1] + position) * shape[2] + head) * shape[3];
}

static double biasAt(const Values &bias, const Shape &shape,
                     const Shape &index) {
  int64_t place = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    place = place * shape[axis] + index[axis] % shape[axis];
  return bias.empty() ? 0 : bias[place];
}

AttentionResults attend(const AttentionCase &of,
                        const std::vector<Values> &heads, const Values &bias,
                        const Values &kept, const Values &dy) {
  AttentionResults results{Values(dy.size()), {}, {}};
  for (const Values &buffer : heads)
    results.headGradients.emplace_back(buffer.size());
  auto dot = [&](const double *a, const double *b) {
    return std::inner_product(a, a + of.features, b, 0.0);
  };
  auto addScaled = [&](double *sum, double factor, const double *values) {
    for (int64_t feature = 0; feature < of.features; ++feature)
      sum[feature] += factor * values[feature];
  };
  auto value = [&](HeadPlace place) {
    return &heads[place.buffer][place.offset];
  };
  auto gradient = [&](HeadPlace place) {
    return &results.headGradients[place.buffer][place.offset];
  };

  Shape rows = {of.batch, of.heads, of.queries};
  for (int64_t row = 0; row < elementCount(rows); ++row) {
    Shape at = indexAt(row, rows);
    int64_t sample = at[0], head = at[1], query = at[2];
    int64_t out =
        ((sample * of.queries + query) * of.heads + head) * of.features;
    HeadPlace q(of, HeadPlace::Query, sample, query, head);
    auto k = [&](int64_t key) {
      return HeadPlace(of, HeadPlace::Key, sample, key, head);
    };
    auto v = [&](int64_t key) {
      return HeadPlace(of, HeadPlace::Value, sample, key, head);
    };
    auto dropout = [&](int64_t key) {
      return kept.empty() ? 1.0 : (kept[out + key] != 0) / (1.0 - of.ratio);
    };

    int64_t seen = of.causal ? std::min(query + 1, of.keys) : of.keys;
    Values shares;
    for (int64_t key = 0; key < seen; ++key)
      shares.push_back(
          std::exp(of.scale * dot(value(q), value(k(key))) +
                   biasAt(bias, of.bias, {sample, head, query, key})));
    double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    results.statistics.push_back(std::log(total));
    if (total == 0)
      continue;

    for (int64_t key = 0; key < seen; ++key) {
      shares[key] /= total;
      addScaled(&results.y[out], shares[key] * dropout(key), value(v(key)));
      addScaled(gradient(v(key)), shares[key] * dropout(key), &dy[out]);
    }
    double mean = dot(&dy[out], &results.y[out]);
    for (int64_t key = 0; key < seen; ++key) {
      double slope = of.scale * shares[key] *
                     (dot(&dy[out], value(v(key))) * dropout(key) - mean);
      addScaled(gradient(q), slope, value(k(key)));
      addScaled(gradient(k(key)), slope, value(q));
    }
  }
  return results;
}

} // namespace demi::test
