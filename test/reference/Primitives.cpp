//===- Primitives.cpp - Sources, pointwise ops, views and reductions ------===//

#include "test/reference/Semantics.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace demi::ir;

namespace demi::reference {

static uint32_t mix(uint32_t h) {
  h = (h ^ h >> 16) * 0x7feb352d;
  h = (h ^ h >> 15) * 0x846ca68b;
  return h ^ h >> 16;
}

Number drawUniform(int64_t counter, int64_t stream, int64_t position) {
  uint32_t low = counter, high = counter >> 32;
  uint32_t a = mix(mix(low ^ 0x9e3779b9) + high);
  uint32_t b = mix(a + stream);
  uint32_t c = mix(b ^ a ^ 0x85ebca6b);
  return (mix(mix(position + b) ^ c) >> 8) / 16777216.0;
}

//===----------------------------------------------------------------------===//
// Functions of elements
//===----------------------------------------------------------------------===//

static Number wrap(__int128 exact) { return static_cast<int64_t>(exact); }

static Number apply(UnaryKind kind, Number x, bool isFloat) {
  auto real = static_cast<double>(x);
  switch (kind) {
  case UnaryKind::Neg:
    return isFloat ? -x : wrap(-static_cast<__int128>(x));
  case UnaryKind::Abs:
    return std::signbit(x) ? apply(UnaryKind::Neg, x, isFloat) : x;
  case UnaryKind::Relu:
    return x < 0 ? 0 : x;
  case UnaryKind::Floor:
    return std::floor(real);
  case UnaryKind::Ceil:
    return std::ceil(real);
  case UnaryKind::Round:
    return std::rint(real);
  case UnaryKind::Exp:
    return std::exp(real);
  case UnaryKind::Log:
    return std::log(real);
  case UnaryKind::Sqrt:
    return std::sqrt(real);
  case UnaryKind::Tanh:
    return std::tanh(real);
  case UnaryKind::Sigmoid:
    return 1 / (1 + std::exp(-real));
  case UnaryKind::Erf:
    return std::erf(real);
  case UnaryKind::Sin:
    return std::sin(real);
  case UnaryKind::Cos:
    return std::cos(real);
  case UnaryKind::Not:
    return x == 0;
  }
  llvm_unreachable("covered switch");
}

static Number apply(BinaryKind kind, Number a, Number b, bool isFloat) {
  auto arithmetic = [&](auto function) {
    if (isFloat)
      return function(a, b);
    return wrap(function(static_cast<__int128>(a), static_cast<__int128>(b)));
  };
  switch (kind) {
  case BinaryKind::Add:
    return arithmetic(std::plus<>());
  case BinaryKind::Sub:
    return arithmetic(std::minus<>());
  case BinaryKind::Mul:
    return arithmetic(std::multiplies<>());
  case BinaryKind::Div:
    return !isFloat && b == 0 ? 0 : arithmetic(std::divides<>());
  case BinaryKind::Max:
    return std::isnan(a) || a > b ? a : b;
  case BinaryKind::Min:
    return std::isnan(a) || a < b ? a : b;
  case BinaryKind::Pow:
    return std::pow(static_cast<double>(a), static_cast<double>(b));
  case BinaryKind::And:
    return a != 0 && b != 0;
  case BinaryKind::Or:
    return a != 0 || b != 0;
  case BinaryKind::Xor:
    return a != b;
  }
  llvm_unreachable("covered switch");
}

static bool holds(Predicate predicate, Number a, Number b) {
  switch (predicate) {
  case Predicate::Eq:
    return a == b;
  case Predicate::Ne:
    return a != b;
  case Predicate::Lt:
    return a < b;
  case Predicate::Le:
    return a <= b;
  case Predicate::Gt:
    return a > b;
  case Predicate::Ge:
    return a >= b;
  }
  llvm_unreachable("covered switch");
}

/// Floats are rounded later, with every other result.
static Number convert(Number x, Type type) {
  if (type.isInteger(1))
    return x != 0;
  if (!type.isInteger(64))
    return x;
  if (std::isnan(x))
    return 0;
  return static_cast<int64_t>(std::clamp<Number>(x, INT64_MIN, INT64_MAX));
}

//===----------------------------------------------------------------------===//
// Views and reductions
//===----------------------------------------------------------------------===//

Shape lookUp(Index table, const Array &indices, size_t axis, Index index) {
  size_t rank = indices.shape.size();
  auto position = static_cast<int64_t>(indices.at(index.slice(axis, rank)));
  if (position < 0)
    position += table[axis];
  Shape source(index.take_front(axis));
  source.push_back(std::clamp<int64_t>(position, 0, table[axis] - 1));
  llvm::append_range(source, index.drop_front(axis + rank));
  return source;
}

/// `index`, with 0 along the axes where `shape` has size 1.
static Shape collapse(Index index, Index shape) {
  Shape result(index);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] == 1)
      result[axis] = 0;
  return result;
}

template <typename Op>
static Shape placeInWhole(Op op, Index index) {
  Shape result;
  for (auto [i, start, step] : llvm::zip(index, op.getStarts(), op.getSteps()))
    result.push_back(start + i * step);
  return result;
}

/// Combines each element of `input` into the result's element at `target`.
template <typename Op>
static Array reduce(Op op, const Array &input,
                    function_ref<Shape(Index)> target) {
  BinaryKind kind = op.getKind() == ReduceKind::Sum   ? BinaryKind::Add
                    : op.getKind() == ReduceKind::Max ? BinaryKind::Max
                                                      : BinaryKind::Min;
  Array result(shapeOf(op));
  std::vector<bool> isStarted(result.size());
  bool takesFloats = isFloat(op);
  forEachIndex(input.shape, [&](Index index) {
    int64_t offset = result.offsetOf(target(index));
    Number x = input.at(index);
    result[offset] =
        isStarted[offset] ? apply(kind, result[offset], x, takesFloats) : x;
    isStarted[offset] = true;
  });
  return result;
}

Arrays evaluatePrimitive(Operation *operation, const Arrays &in) {
  Index shape = shapeOf(operation->getResult(0));
  Type type = elementTypeOf(operation->getResult(0));
  bool givesFloats = isa<FloatType>(type);
  auto byIndex = [&](auto element) { return Arrays{tabulate(shape, element)}; };
  auto byOffset = [&](auto element) {
    int64_t offset = 0;
    return byIndex([&](Index) { return element(offset++); });
  };

  return TypeSwitch<Operation *, Arrays>(operation)
      .Case([&](ConstantOp op) { return Arrays{Array(op.getValue())}; })
      .Case([&](IotaOp op) {
        return byIndex([&](Index index) { return index[op.getAxis()]; });
      })
      .Case([&](RandomOp op) {
        auto counter = static_cast<int64_t>(in[0][0]);
        return byOffset(
            [&](int64_t i) { return drawUniform(counter, op.getStream(), i); });
      })
      .Case([&](UnaryOp op) {
        return byOffset([&](int64_t i) {
          return apply(op.getKind(), in[0][i], givesFloats);
        });
      })
      .Case([&](BinaryOp op) {
        return byOffset([&](int64_t i) {
          return apply(op.getKind(), in[0][i], in[1][i], givesFloats);
        });
      })
      .Case([&](CompareOp op) {
        return byOffset([&](int64_t i) {
          return holds(op.getPredicate(), in[0][i], in[1][i]);
        });
      })
      .Case([&](SelectOp) {
        return byOffset(
            [&](int64_t i) { return in[0][i] != 0 ? in[1][i] : in[2][i]; });
      })
      .Case([&](CastOp) {
        return byOffset([&](int64_t i) { return convert(in[0][i], type); });
      })
      .Case([&](ReshapeOp) {
        return byOffset([&](int64_t i) { return in[0][i]; });
      })
      .Case([&](BroadcastOp) {
        return byIndex([&](Index index) {
          return in[0].at(collapse(index, in[0].shape));
        });
      })
      .Case([&](TransposeOp op) {
        return byIndex([&](Index index) {
          Shape source(index.size());
          for (auto [i, axis] : llvm::zip(index, op.getPermutation()))
            source[axis] = i;
          return in[0].at(source);
        });
      })
      .Case([&](SliceOp op) {
        return byIndex(
            [&](Index index) { return in[0].at(placeInWhole(op, index)); });
      })
      .Case([&](PadOp op) {
        Array result(shape);
        forEachIndex(in[0].shape, [&](Index index) {
          result.at(placeInWhole(op, index)) = in[0].at(index);
        });
        return Arrays{result};
      })
      .Case([&](ConcatOp op) {
        return byIndex([&, axis = op.getAxis()](Index index) {
          Shape source(index);
          const Array *part = in.data();
          for (; source[axis] >= part->shape[axis]; ++part)
            source[axis] -= part->shape[axis];
          return part->at(source);
        });
      })
      .Case([&](GatherOp op) {
        return byIndex([&](Index index) {
          return in[0].at(lookUp(in[0].shape, in[1], op.getAxis(), index));
        });
      })
      .Case([&](ReduceOp op) {
        return Arrays{reduce(
            op, in[0], [&](Index index) { return collapse(index, shape); })};
      })
      .Case([&](BlockReduceOp op) {
        int64_t block = (in[0].shape[1] + shape[1] - 1) / shape[1];
        return Arrays{reduce(op, in[0], [&](Index index) {
          return Shape{index[0], index[1] / block, index[2]};
        })};
      })
      .Default([](Operation *) { return Arrays(); });
}

} // namespace demi::reference
