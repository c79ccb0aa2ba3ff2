//===- GPUPool.cpp - Pooling and its gradient on a GPU --------------------===//
//
// Both directions gather: a thread takes a vector of channels of the result,
// and visits the positions of the source that bear on it. A maximum's choice is
// the number of its tap within the window, in a byte where that is enough.
//
//===----------------------------------------------------------------------===//

#include "passes/Codegen/Arithmetic.h"
#include "passes/Codegen/GPUKernel.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using IntegerTest = arith::CmpIPredicate;
using FloatTest = arith::CmpFPredicate;
using llvm::divideCeilSigned;

static constexpr int64_t blockThreads = 256, mostUnrolledTaps = 9;

namespace {
/// One spatial axis, from x of `inputs` places to y of `outputs`.
struct Axis {
  int64_t inputs, outputs, kernel, stride, dilation, padding;
};

/// A position of the source, which is the first one unless it `isInside`.
struct Tap {
  Value position, isInside;
  /// Its number within the window.
  Value number;
  /// The coordinates of that window.
  SmallVector<Value, 3> window;
};

class PoolWalk {
public:
  template <typename Op>
  PoolWalk(ThreadBuilder &b, Op op, Value x, Value y)
      : b(b), kind(op.getKind()), element(elementTypeOf(x)),
        channels(shapeOf(x).back()),
        lanes(fitLanes(isHalf(x) ? 8 : 4, channels)),
        taps(computeProduct(op.getKernel())),
        choiceType(b.getIntegerType(taps < 256 ? 8 : 32)) {
    for (auto [i, kernel] : llvm::enumerate(op.getKernel()))
      axes.push_back({shapeOf(x)[i + 1], shapeOf(y)[i + 1], kernel,
                      op.getStrides()[i], op.getDilations()[i],
                      op.getPadsBegin()[i]});
  }

  /// Runs `body` for each vector of `result`.
  Grid walk(Value result, function_ref<void()> body);
  void emitForward(bool recordsChoices);
  void emitBackward();

private:
  Tap findInput(Value number);
  Tap findWindow(Value candidate);
  /// The windows along `axis` that may hold one input.
  static int64_t countCandidates(const Axis &axis) {
    return axis.dilation == 1 ? divideCeilSigned(axis.kernel, axis.stride)
                              : axis.kernel;
  }
  void finish(Tap &tap);
  Value getDivisor(ArrayRef<Value> window);

  Value load(Value buffer, Value at) {
    return emitCast(b, b.load(buffer, element, at, lanes, /*isAligned=*/true),
                    element, b.getF32Type());
  }
  void store(Value buffer, Value value) {
    b.store(buffer, position, emitCast(b, value, b.getF32Type(), element),
            /*isAligned=*/true);
  }
  Value allocate(TypedAttr initial) {
    return b.allocate(b.spread(b.constant(initial), lanes));
  }
  void addTo(Value sum, Value counts, Value term) {
    b.update(sum, [&](Value total) {
      return b.select(counts, b.apply<arith::AddFOp>(total, term), total);
    });
  }

  ThreadBuilder &b;
  PoolKind kind;
  Type element;
  int64_t channels, lanes, taps;
  Type choiceType;
  SmallVector<Axis, 3> axes;

  // The thread's vector of the result.
  Value position, sample, channel;
  SmallVector<Value, 3> coordinates;
};
} // namespace

Grid PoolWalk::walk(Value result, function_ref<void()> body) {
  int64_t vectors = sizeOf(result) / lanes;
  Grid grid{divideCeilSigned(vectors, blockThreads), blockThreads};
  b.assumeNoOverlap();
  auto [block, thread] = b.enter(grid);
  Value id = b.add(b.multiply(block, blockThreads), thread);
  b.when(b.isBelow(id, vectors, grid.blocks * blockThreads), [&] {
    position = b.multiply(id, lanes);
    channel = b.remainder(position, channels);
    sample = b.divide(position, channels);
    for (int64_t size : llvm::reverse(shapeOf(result).slice(1, axes.size()))) {
      coordinates.insert(coordinates.begin(), b.remainder(sample, size));
      sample = b.divide(sample, size);
    }
    body();
  });
  return grid;
}

void PoolWalk::finish(Tap &tap) {
  tap.position =
      b.select(tap.isInside, b.add(b.multiply(tap.position, channels), channel),
               b.index(0));
  tap.number = b.resize(tap.number, choiceType);
}

// A coordinate below zero fails these unsigned tests, as it should.
Tap PoolWalk::findInput(Value number) {
  Tap tap{sample, nullptr, number, coordinates};
  int64_t below = taps;
  for (auto [axis, y] : llvm::zip(axes, coordinates)) {
    Value step =
        b.remainder(b.divide(number, below /= axis.kernel), axis.kernel);
    Value x = b.add(b.add(b.multiply(y, axis.stride), -axis.padding),
                    b.multiply(step, axis.dilation));
    tap.isInside = b.both(tap.isInside,
                          b.compare(IntegerTest::ult, x, b.index(axis.inputs)));
    tap.position = b.add(b.multiply(tap.position, axis.inputs), x);
  }
  finish(tap);
  return tap;
}

Tap PoolWalk::findWindow(Value candidate) {
  Tap tap{sample, nullptr, b.index(0), {}};
  auto require = [&](IntegerTest test, Value lhs, Value rhs) {
    tap.isInside = b.both(tap.isInside, b.compare(test, lhs, rhs));
  };
  for (auto [axis, x] : llvm::zip(axes, coordinates)) {
    Value step = b.remainder(candidate, countCandidates(axis));
    candidate = b.divide(candidate, countCandidates(axis));
    Value padded = b.add(x, axis.padding);
    if (axis.dilation == 1)
      step = b.add(b.multiply(step, axis.stride),
                   b.remainder(padded, axis.stride));
    Value start = b.add(padded, b.multiply(step, -axis.dilation));
    Value y = b.apply<arith::DivSIOp>(start, axis.stride);
    require(IntegerTest::ult, step, b.index(axis.kernel));
    require(IntegerTest::ult, y, b.index(axis.outputs));
    if (axis.dilation != 1)
      require(IntegerTest::eq, b.multiply(y, axis.stride), start);
    tap.position = b.add(b.multiply(tap.position, axis.outputs), y);
    tap.number = b.add(b.multiply(tap.number, axis.kernel), step);
    tap.window.push_back(y);
  }
  finish(tap);
  return tap;
}

Value PoolWalk::getDivisor(ArrayRef<Value> window) {
  Value count = b.index(kind == PoolKind::Average ? 1 : taps);
  for (auto [axis, y] : llvm::zip(axes, window)) {
    if (kind != PoolKind::Average)
      break;
    auto countTapsBefore = [&, axis = axis, y = y](int64_t x) {
      Value distance = b.add(b.multiply(y, -axis.stride), x + axis.padding);
      distance = b.add(b.apply<arith::MaxSIOp>(distance, 0), axis.dilation - 1);
      return b.apply<arith::MinSIOp>(b.divide(distance, axis.dilation),
                                     axis.kernel);
    };
    Value outside = countTapsBefore(0);
    count = b.apply<arith::MulIOp>(
        count, b.apply<arith::SubIOp>(countTapsBefore(axis.inputs), outside));
  }
  return b.convert<arith::SIToFPOp>(b.apply<arith::MaxSIOp>(count, 1),
                                    b.getF32Type());
}

void PoolWalk::emitForward(bool recordsChoices) {
  ValueRange buffers = b.getBuffers();
  Value result = allocate(b.getF32FloatAttr(0));
  Value choices = allocate(b.getIntegerAttr(choiceType, -1));
  Value isFirst = b.allocate(b.constant(b.getBoolAttr(true)));
  auto visit = [&](Value number) {
    Tap tap = findInput(number);
    Value x = load(buffers[0], tap.position);
    if (kind != PoolKind::Max)
      return addTo(result, tap.isInside, x);
    // A NaN wins, and stays.
    Value best = b.read(result);
    Value wins = b.both(b.compare(FloatTest::UGT, x, best),
                        b.compare(FloatTest::ORD, best, best));
    wins = b.both(b.apply<arith::OrIOp>(wins, b.read(isFirst)), tap.isInside);
    b.update(result, [&](Value) { return b.select(wins, x, best); });
    b.update(choices,
             [&](Value old) { return b.select(wins, tap.number, old); });
    b.update(isFirst, [&](Value old) {
      return b.both(old, b.apply<arith::XOrIOp>(tap.isInside, 1));
    });
  };
  b.repeat(taps, visit, mostUnrolledTaps);

  Value y = b.read(result);
  store(buffers[1], kind == PoolKind::Max
                        ? y
                        : b.apply<arith::DivFOp>(y, getDivisor(coordinates)));
  if (recordsChoices)
    b.store(buffers[2], position, b.read(choices), /*isAligned=*/true);
}

void PoolWalk::emitBackward() {
  ValueRange buffers = b.getBuffers();
  Value sum = allocate(b.getF32FloatAttr(0));
  auto visit = [&](Value candidate) {
    Tap tap = findWindow(candidate);
    Value gradient = load(buffers[0], tap.position);
    if (kind != PoolKind::Max)
      return addTo(sum, tap.isInside,
                   b.apply<arith::DivFOp>(gradient, getDivisor(tap.window)));
    Value choices =
        b.load(buffers[1], choiceType, tap.position, lanes, /*isAligned=*/true);
    Value isChosen = b.compare(IntegerTest::eq, choices, tap.number);
    addTo(sum, b.both(isChosen, tap.isInside), gradient);
  };
  b.repeat(computeProduct(llvm::map_to_vector(axes, countCandidates)), visit,
           mostUnrolledTaps);
  store(buffers.back(), b.read(sum));
}

Grid demi::emitGPUKernel(ThreadBuilder &b, PoolOp op) {
  PoolWalk pool(b, op, op.getInput(), op.getResult());
  return pool.walk(op.getResult(),
                   [&] { pool.emitForward(op.getChoices() != nullptr); });
}

Grid demi::emitGPUKernel(ThreadBuilder &b, PoolGradOp op) {
  PoolWalk pool(b, op, op.getResult(), op.getGrad());
  return pool.walk(op.getResult(), [&] { pool.emitBackward(); });
}
