//===- LibraryCalls.cpp - Products, pooling and scatter-add ---------------===//

#include "test/reference/Semantics.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace demi::ir;

namespace demi::reference {

static Array multiply(MatMulOp op, const Arrays &in) {
  const Array &lhs = in[0], &rhs = in[1];
  auto entry = [](const Array &matrices, bool isTransposed, Index batch,
                  int64_t row, int64_t column) {
    Shape index(batch);
    index.append({isTransposed ? column : row, isTransposed ? row : column});
    return matrices.at(index);
  };
  bool transposeLhs = op.getTransposeLhs(), transposeRhs = op.getTransposeRhs();
  size_t rank = lhs.shape.size();
  int64_t depth = lhs.shape[transposeLhs ? rank - 2 : rank - 1];
  return tabulate(shapeOf(op), [&](Index index) {
    Index batch = index.drop_back(2);
    Number sum = op.getBias() ? in[2][index.back()] : 0;
    for (int64_t k = 0; k < depth; ++k)
      sum += entry(lhs, transposeLhs, batch, index[rank - 2], k) *
             entry(rhs, transposeRhs, batch, k, index[rank - 1]);
    return sum;
  });
}

/// Visits the part of the window of output element `y` that is inside `input`,
/// giving each input index, at `y`'s channel, and its place in the kernel.
template <typename Op>
static void forEachTap(Op op, Index input, Index kernel, Index y,
                       function_ref<void(Index, Index)> visit) {
  forEachIndex(kernel, [&](Index tap) {
    Shape x(y);
    for (size_t i = 0; i < kernel.size(); ++i) {
      x[i + 1] = y[i + 1] * op.getStrides()[i] + tap[i] * op.getDilations()[i] -
                 op.getPadsBegin()[i];
      if (x[i + 1] < 0 || x[i + 1] >= input[i + 1])
        return;
    }
    visit(x, tap);
  });
}

/// Visits each `(x, w, y)` for which a convolution adds `input[x] * weight[w]`
/// to `output[y]`.
template <typename Op>
static void forEachTerm(Op op, Index input, Index weight, Index output,
                        function_ref<void(Index, Index, Index)> visit) {
  int64_t filtersPerGroup = weight[0] / op.getGroups();
  bool isLast = op.getChannelsLastWeight();
  size_t axis = isLast ? weight.size() - 1 : 1;
  Index kernel = weight.slice(isLast ? 1 : 2, weight.size() - 2);
  forEachIndex(output, [&](Index y) {
    forEachTap(op, input, kernel, y, [&](Index place, Index tap) {
      Shape x(place), w = {y.back()};
      llvm::append_range(w, tap);
      for (w.insert(w.begin() + axis, 0); w[axis] < weight[axis]; ++w[axis]) {
        x.back() = y.back() / filtersPerGroup * weight[axis] + w[axis];
        visit(x, w, y);
      }
    });
  });
}

/// Visits each `(x, y, share)` for which an average pool adds
/// `input[x] * share` to `output[y]`.
template <typename Op>
static void forEachShare(Op op, Index input, Index output,
                         function_ref<void(Index, Index, Number)> visit) {
  forEachIndex(output, [&](Index y) {
    Number count = 0;
    if (op.getKind() == PoolKind::AverageWithPadding)
      forEachIndex(op.getKernel(), [&](Index) { ++count; });
    else
      forEachTap(op, input, op.getKernel(), y, [&](Index, Index) { ++count; });
    forEachTap(op, input, op.getKernel(), y,
               [&](Index x, Index) { visit(x, y, 1 / count); });
  });
}

/// Here a choice is an offset into the input.
static Arrays poolMaximum(PoolOp op, const Array &input) {
  Array result(shapeOf(op.getResult())), choices(result.shape, -1);
  forEachIndex(result.shape, [&](Index y) {
    forEachTap(op, input.shape, op.getKernel(), y, [&](Index x, Index) {
      if (choices.at(y) < 0 || input.at(x) > result.at(y)) {
        result.at(y) = input.at(x);
        choices.at(y) = input.offsetOf(x);
      }
    });
  });
  return {result, choices};
}

Arrays evaluateLibraryCall(Operation *operation, const Arrays &in) {
  if (auto op = dyn_cast<MatMulOp>(operation))
    return {multiply(op, in)};
  if (auto op = dyn_cast<AttentionOp>(operation))
    return attend(op, in);
  if (auto op = dyn_cast<AttentionGradOp>(operation))
    return attend(op, in);
  if (auto op = dyn_cast<PoolOp>(operation); op && op.getChoices())
    return poolMaximum(op, in[0]);
  // The interpreter is one rank.
  if (isa<SumOverRanksOp>(operation))
    return in;

  // The rest add terms into zeros.
  Array out(shapeOf(operation->getResult(0)));
  return TypeSwitch<Operation *, Arrays>(operation)
      .Case([&](ConvOp op) {
        forEachTerm(op, in[0].shape, in[1].shape, out.shape,
                    [&](Index x, Index w, Index y) {
                      out.at(y) += in[0].at(x) * in[1].at(w);
                    });
        return Arrays{out};
      })
      .Case([&](ConvInputGradOp op) {
        forEachTerm(op, out.shape, in[1].shape, in[0].shape,
                    [&](Index x, Index w, Index y) {
                      out.at(x) += in[0].at(y) * in[1].at(w);
                    });
        return Arrays{out};
      })
      .Case([&](ConvWeightGradOp op) {
        forEachTerm(op, in[0].shape, out.shape, in[1].shape,
                    [&](Index x, Index w, Index y) {
                      out.at(w) += in[0].at(x) * in[1].at(y);
                    });
        return Arrays{out};
      })
      .Case([&](PoolOp op) {
        forEachShare(op, in[0].shape, out.shape,
                     [&](Index x, Index y, Number share) {
                       out.at(y) += in[0].at(x) * share;
                     });
        return Arrays{out};
      })
      .Case([&](PoolGradOp op) {
        if (op.getChoices()) {
          for (auto [grad, choice] : llvm::zip(in[0].values, in[1].values))
            out[static_cast<int64_t>(choice)] += grad;
          return Arrays{out};
        }
        forEachShare(op, out.shape, in[0].shape,
                     [&](Index x, Index y, Number share) {
                       out.at(x) += in[0].at(y) * share;
                     });
        return Arrays{out};
      })
      .Case([&](ScatterAddOp op) {
        forEachIndex(in[0].shape, [&](Index index) {
          out.at(lookUp(out.shape, in[1], op.getAxis(), index)) +=
              in[0].at(index);
        });
        return Arrays{out};
      })
      .Case([&](LookupOp) {
        return Arrays{tabulate(out.shape, [&](Index index) {
          const Array &table = in[index[0]];
          return table.at(lookUp(table.shape, in.back(), 0, index));
        })};
      })
      // By their last use.
      .Case([&](NumberRowsOp op) {
        Arrays numbers;
        for (Value rows : op.getNumbers())
          numbers.emplace_back(shapeOf(rows));
        forEachIndex(in[0].shape, [&](Index index) {
          Array &rows = numbers[index[0]];
          rows.at(lookUp(rows.shape, in[0], 0, index)) =
              in[0].offsetOf(index) + 1;
        });
        return numbers;
      })
      .Default([](Operation *) { return Arrays(); });
}

} // namespace demi::reference
