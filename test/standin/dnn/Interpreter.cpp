//===- Interpreter.cpp - Computes an operation graph ----------------------===//

#include "test/standin/dnn/Interpreter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

namespace demi::standin::dnn {
namespace {

/// A tensor's elements, row-major in the order of its dimensions.
using Values = std::vector<float>;

/// For each index of `dims` in turn, the sum over axes of `term(axis, index)`.
template <typename Term>
std::vector<int64_t> offsets(const Shape &dims, Term term) {
  std::vector<int64_t> sums = {0};
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    std::vector<int64_t> terms(dims[axis]), longer;
    for (int64_t index = 0; index < dims[axis]; ++index)
      terms[index] = term(axis, index);
    longer.reserve(sums.size() * terms.size());
    for (int64_t sum : sums)
      for (int64_t addend : terms)
        longer.push_back(sum + addend);
    sums = std::move(longer);
  }
  return sums;
}

std::vector<int64_t> placesInMemory(const Tensor &tensor) {
  return offsets(tensor.dims, [&](size_t axis, int64_t index) {
    return index * tensor.strides[axis];
  });
}

int64_t denseStride(const Shape &dims, size_t axis) {
  int64_t stride = 1;
  while (++axis < dims.size())
    stride *= dims[axis];
  return stride;
}

/// The element of `part` that each one of `whole` shares. Where `part` has
/// fewer, as in broadcasts and grouped heads, neighbours share one.
std::vector<int64_t> sharedPlaces(const Shape &whole, const Shape &part) {
  return offsets(whole, [&](size_t axis, int64_t index) {
    return index * part[axis] / whole[axis] * denseStride(part, axis);
  });
}

Values gather(const Values &memory, const Tensor &tensor) {
  Values values;
  for (int64_t place : placesInMemory(tensor))
    values.push_back(memory[place]);
  return values;
}

Values scatter(const Values &values, const Tensor &tensor) {
  Values memory(tensor.extent());
  auto value = values.begin();
  for (int64_t place : placesInMemory(tensor))
    memory[place] = *value++;
  return memory;
}

/// Indices and truth values are exact as floats.
cudaDataType storageOf(const Tensor &tensor) {
  return tensor.type == CUDNN_DATA_HALF       ? CUDA_R_16F
         : tensor.type == CUDNN_DATA_BFLOAT16 ? CUDA_R_16BF
                                              : CUDA_R_32F;
}

/// Leaves the gaps of a strided view as they are.
void store(const Values &values, const Tensor &tensor, CUdeviceptr address) {
  Values memory = scatter(values, tensor);
  Values isCovered = scatter(Values(values.size(), 1), tensor);
  require(std::ranges::count(isCovered, 1.0f) == tensor.elementCount(),
          "the elements of output {} overlap", tensor.id);
  cudaDataType type = storageOf(tensor);
  for (auto run = isCovered.begin(); run != isCovered.end();) {
    auto gap = std::find(run, isCovered.end(), 0.0f);
    size_t first = run - isCovered.begin();
    storeFloats(address + first * sizeOf(type), type, &memory[first],
                gap - run);
    run = std::find(gap, isCovered.end(), 1.0f);
  }
}

/// The places in y and x that one element of the filter connects.
std::vector<std::array<int64_t, 2>> connections(const Operation &op,
                                                int64_t tap) {
  const Shape &x = op.operands[0].dims, &w = op.operands[1].dims,
              &y = op.operands[2].dims;
  // Far enough below zero that the other axes cannot make up for it.
  constexpr int64_t outside = -(int64_t{1} << 50);
  std::vector<int64_t> sources =
      offsets(Shape(y.begin() + 2, y.end()), [&](size_t axis, int64_t index) {
        int64_t inFilter = tap / denseStride(w, axis + 2) % w[axis + 2];
        int64_t source = index * op.strides[axis] +
                         inFilter * op.dilations[axis] - op.padsBegin[axis];
        return source < 0 || source >= x[axis + 2]
                   ? outside
                   : source * denseStride(x, axis + 2);
      });
  std::vector<std::array<int64_t, 2>> pairs;
  for (size_t place = 0; place < sources.size(); ++place)
    if (sources[place] >= 0)
      pairs.push_back({static_cast<int64_t>(place), sources[place]});
  return pairs;
}

/// The operand that is the result starts as zeros.
void convolve(const Operation &op, float *x, float *w, float *y) {
  const Shape &xDims = op.operands[0].dims, &wDims = op.operands[1].dims,
              &yDims = op.operands[2].dims;
  int64_t taps = denseStride(wDims, 1), xPlane = denseStride(xDims, 1),
          yPlane = denseStride(yDims, 1);
  int64_t filtersPerGroup = wDims[0] / (xDims[1] / wDims[1]);
  for (int64_t tap = 0; tap < taps; ++tap) {
    auto pairs = connections(op, tap);
    for (int64_t sample = 0; sample < xDims[0]; ++sample)
      for (int64_t filter = 0; filter < wDims[0]; ++filter)
        for (int64_t inGroup = 0; inGroup < wDims[1]; ++inGroup) {
          int64_t channel = filter / filtersPerGroup * wDims[1] + inGroup;
          float *in = x + (sample * xDims[1] + channel) * xPlane;
          float *out = y + (sample * yDims[1] + filter) * yPlane;
          float &weight = w[(filter * wDims[1] + inGroup) * taps + tap];
          if (op.outputs[0].id == op.operands[0].id)
            for (auto [to, from] : pairs)
              in[from] += out[to] * weight;
          else if (op.outputs[0].id == op.operands[1].id)
            for (auto [to, from] : pairs)
              weight += out[to] * in[from];
          else
            for (auto [to, from] : pairs)
              out[to] += in[from] * weight;
        }
  }
}

Values multiply(const Values &a, const Shape &aDims, const Values &b,
                const Shape &bDims, bool transposeB = false) {
  int64_t m = aDims[2], k = aDims[3], n = bDims[transposeB ? 2 : 3];
  Shape heads = {aDims[0], aDims[1]};
  std::vector<int64_t> bHeads = sharedPlaces(heads, {bDims[0], bDims[1]});
  Values c(bHeads.size() * m * n);
  for (size_t head = 0; head < bHeads.size(); ++head) {
    const float *rhs = &b[bHeads[head] * k * n];
    for (size_t row = head * m; row < (head + 1) * m; ++row)
      for (int64_t inner = 0; inner < k; ++inner)
        for (int64_t column = 0; column < n; ++column)
          c[row * n + column] +=
              a[row * k + inner] *
              rhs[transposeB ? column * k + inner : inner * n + column];
  }
  return c;
}

/// cuDNN's kernels give zeros for a row of scores that is all -inf, which its
/// graphs alone would not: hence the two special cases.
float apply(cudnnPointwiseMode_t mode, float x, float b, float t) {
  switch (mode) {
  case CUDNN_POINTWISE_ADD:
    return x + b;
  case CUDNN_POINTWISE_SUB:
    return x == -INFINITY ? x : x - b;
  case CUDNN_POINTWISE_MUL:
    return x * b;
  case CUDNN_POINTWISE_DIV:
    return x == 0 ? x : x / b;
  case CUDNN_POINTWISE_EXP:
    return std::exp(x);
  case CUDNN_POINTWISE_LOG:
    return std::log(x);
  case CUDNN_POINTWISE_IDENTITY:
    return x;
  case CUDNN_POINTWISE_CMP_GE:
    return x >= b;
  case CUDNN_POINTWISE_BINARY_SELECT:
    return t != 0 ? x : b;
  default:
    throw Violation(describe("pointwise mode {} is unknown", mode));
  }
}

uint64_t mix(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

class Interpreter {
public:
  explicit Interpreter(const Bindings &bindings) : bindings(bindings) {}

  void load(const Tensor &tensor) {
    if (tensor.isByValue)
      values[tensor.id] = {bindings.scalars.at(tensor.id)};
    else if (tensor.type != CUDNN_DATA_INT64)
      values[tensor.id] =
          gather(loadFloats(rangeOf(tensor), storageOf(tensor)), tensor);
  }

  void run(const Operation &op) {
    for (const Tensor &output : op.outputs)
      values[output.id].resize(output.elementCount());
    compute(op, of(op.outputs[0]));
    for (const Tensor &output : op.outputs) {
      if (cudaDataType type = storageOf(output); type != CUDA_R_32F)
        for (float &value : of(output))
          value = roundTo(type, value);
      if (!output.isVirtual)
        store(of(output), output, rangeOf(output).address);
    }
  }

private:
  Values &of(const Tensor &tensor) { return values.at(tensor.id); }
  Range rangeOf(const Tensor &tensor) const {
    return {bindings.addresses.at(tensor.id), tensor.bytes()};
  }

  void compute(const Operation &op, Values &result) {
    const Tensor &first = op.inputs[0];
    switch (op.kind) {
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
      result =
          multiply(of(first), first.dims, of(op.inputs[1]), op.inputs[1].dims);
      return;
    case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
      result = gather(scatter(of(first), first), op.outputs[0]);
      return;
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
      return map(op, result);
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
      return reduce(op, result);
    case CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR:
      return draw(op, result);
    case CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR:
      return attend(op, result);
    default:
      return convolve(op, of(op.operands[0]).data(), of(op.operands[1]).data(),
                      of(op.operands[2]).data());
    }
  }

  void map(const Operation &op, Values &result) {
    const Shape &dims = op.outputs[0].dims;
    if (op.mode == CUDNN_POINTWISE_GEN_INDEX) {
      auto indices = offsets(dims, [&](size_t axis, int64_t index) {
        return static_cast<int64_t>(axis) == op.axis ? index : 0;
      });
      result.assign(indices.begin(), indices.end());
      return;
    }
    std::array<Values, 3> operands;
    for (size_t index = 0; index < op.inputs.size(); ++index) {
      const Values &source = of(op.inputs[index]);
      for (int64_t place : sharedPlaces(dims, op.inputs[index].dims))
        operands[index].push_back(source[place]);
    }
    for (Values &operand : operands)
      operand.resize(result.size());
    for (size_t place = 0; place < result.size(); ++place)
      result[place] = apply(op.mode, operands[0][place], operands[1][place],
                            operands[2][place]);
  }

  void reduce(const Operation &op, Values &result) {
    bool isMax = op.reduction == CUDNN_REDUCE_TENSOR_MAX;
    std::ranges::fill(result, isMax ? -INFINITY : 0);
    auto value = of(op.inputs[0]).begin();
    for (int64_t place : sharedPlaces(op.inputs[0].dims, op.outputs[0].dims)) {
      result[place] =
          isMax ? std::max(result[place], *value) : result[place] + *value;
      ++value;
    }
  }

  /// Not Philox, but like it in this: offsets that are close give masks that
  /// are shifts of each other.
  void draw(const Operation &op, Values &result) {
    uint64_t seed, offset;
    std::memcpy(&seed, hostView(rangeOf(op.inputs[0])), sizeof seed);
    std::memcpy(&offset, hostView(rangeOf(op.inputs[1])), sizeof offset);
    for (float &kept : result)
      kept = (mix(mix(seed) + offset++) >> 11) * 0x1p-53 < op.probability;
  }

  void attend(const Operation &op, Values &result) {
    const Tensor &q = op.inputs[0], &k = op.inputs[1], &v = op.inputs[2];
    float scale = of(op.inputs[3])[0];
    int64_t keys = k.dims[2];
    Values scores = multiply(of(q), q.dims, of(k), k.dims, /*transposeB=*/true);
    for (size_t row = 0; row < scores.size() / keys; ++row) {
      std::span<float> line(&scores[row * keys], keys);
      float largest = -INFINITY, sum = 0;
      for (float &score : line)
        largest = std::max(largest, score *= scale);
      for (float &score : line)
        sum += score = std::exp(score - largest);
      for (float &score : line)
        score = roundTo(storageOf(q), score / sum);
      if (op.outputs.size() > 1)
        of(op.outputs[1])[row] = largest + std::log(sum);
    }
    result = multiply(scores, {q.dims[0], q.dims[1], q.dims[2], keys}, of(v),
                      v.dims);
  }

  const Bindings &bindings;
  std::map<int64_t, Values> values;
};

} // namespace

void interpret(const Graph &graph, const Bindings &bindings) {
  Interpreter interpreter(bindings);
  for (const Tensor &input : graph.inputs)
    interpreter.load(input);
  for (const Operation &op : graph.operations)
    interpreter.run(op);
}

} // namespace demi::standin::dnn
