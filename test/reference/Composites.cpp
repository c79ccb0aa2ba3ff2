//===- Composites.cpp - Softmax, norms, GELU, dropout, cross-entropy ------===//

#include "test/reference/Semantics.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>
#include <numbers>

using namespace mlir;
using namespace demi::ir;

namespace demi::reference {

using Row = MutableArrayRef<Number>;

/// Lets `change` rewrite each row along the last axis.
static Array mapRows(Array array, function_ref<void(Row)> change) {
  int64_t length = array.shape.back();
  for (int64_t start = 0; start < array.size(); start += length)
    change(Row(array.values).slice(start, length));
  return array;
}

static void takeLogSoftmax(Row row) {
  Number largest = *llvm::max_element(row), sum = 0;
  for (Number x : row)
    sum += std::exp(x - largest);
  for (Number &x : row)
    x = x - largest - std::log(sum);
}

namespace {
struct Moments {
  explicit Moments(ArrayRef<Number> sample) {
    for (Number x : sample)
      mean += x / sample.size();
    for (Number x : sample)
      variance += (x - mean) * (x - mean) / sample.size();
  }
  Number mean = 0, variance = 0;
};
} // namespace

static Number gelu(Number x, bool byTanh) {
  if (!byTanh)
    return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
  Number slope = std::sqrt(2 / std::numbers::pi);
  return x / 2 * (1 + std::tanh(slope * (x + 0.044715 * x * x * x)));
}

static Arrays normalizeBatch(BatchNormOp op, const Arrays &in) {
  const Array &input = in[0], &scale = in[1], &bias = in[2];
  Array mean = in[3], variance = in[4];
  int64_t channels = scale.size();
  for (int64_t c = 0; op.getTraining() && c < channels; ++c) {
    std::vector<Number> sample;
    for (int64_t i = c; i < input.size(); i += channels)
      sample.push_back(input[i]);
    Moments moments(sample);
    mean[c] = moments.mean;
    variance[c] = moments.variance;
  }
  Number epsilon = op.getEpsilon().convertToDouble();
  Array result = mapRows(input, [&](Row row) {
    for (int64_t c = 0; c < channels; ++c)
      row[c] =
          (row[c] - mean[c]) / std::sqrt(variance[c] + epsilon) * scale[c] +
          bias[c];
  });
  return {result, mean, variance};
}

Arrays evaluateComposite(Operation *operation, const Arrays &in,
                         int64_t randomCounter) {
  return TypeSwitch<Operation *, Arrays>(operation)
      .Case([&](SoftmaxOp op) {
        return Arrays{mapRows(in[0], [&](Row row) {
          bool isZero = op.getZeroIfMasked() && llvm::all_of(row, [](Number x) {
                          return x == -INFINITY;
                        });
          takeLogSoftmax(row);
          for (Number &x : row)
            x = isZero ? 0 : std::exp(x);
        })};
      })
      .Case(
          [&](LogSoftmaxOp) { return Arrays{mapRows(in[0], takeLogSoftmax)}; })
      .Case([&](NormalizeOp op) {
        Number epsilon = op.getEpsilon().convertToDouble();
        return Arrays{mapRows(in[0], [&](Row row) {
          Moments moments(row);
          for (Number &x : row)
            x = (x - moments.mean) / std::sqrt(moments.variance + epsilon);
        })};
      })
      .Case([&](GeluOp op) {
        return Arrays{tabulate(in[0].shape, [&](Index index) {
          return gelu(in[0].at(index), op.getTanh());
        })};
      })
      .Case([&](DropoutOp op) {
        Number ratio = op.getRatio().convertToDouble();
        return Arrays{tabulate(in[0].shape, [&](Index index) {
          int64_t i = in[0].offsetOf(index);
          bool isKept = drawUniform(randomCounter, op.getStream(), i) >= ratio;
          return isKept ? in[0][i] / (1 - ratio) : 0;
        })};
      })
      .Case([&](BatchNormOp op) { return normalizeBatch(op, in); })
      .Case([&](CrossEntropyOp) {
        Array logarithms = mapRows(in[0], takeLogSoftmax);
        return Arrays{tabulate(in[1].shape, [&](Index index) -> Number {
          Shape place(index);
          place.back() = static_cast<int64_t>(in[1].at(index));
          bool isClass = place.back() >= 0 && place.back() < in[0].shape.back();
          return isClass ? -logarithms.at(place) : 0;
        })};
      })
      .Default([](Operation *) { return Arrays(); });
}

} // namespace demi::reference
