//===- CompactGradients.cpp - Only the rows that a batch touches ----------===//

#include "passes/Entry.h"
#include "passes/Tables/Groups.h"
#include "passes/Tables/Passes.h"
#include "passes/Tables/Stacker.h"

#include "llvm/ADT/MapVector.h"

namespace demi {
#define GEN_PASS_DEF_COMPACTGRADIENTS
#include "passes/Tables/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// About as much as could be moved in the time that a launch takes.
static constexpr int64_t cpuLaunchBytes = 16 << 10, gpuLaunchBytes = 4 << 20;
/// A narrower row would leave most lanes of the optimizer's kernel idle.
static constexpr int64_t narrowestRow = 8;

namespace {
/// The gradient of a weight, as a sum.
struct Gradient {
  explicit Gradient(OpOperand &result);

  int64_t getRows() const { return shapeOf(result->get())[0]; }
  ArrayRef<int64_t> getRowShape() const {
    return shapeOf(result->get()).drop_front();
  }
  int64_t getWidth() const { return sizeOf(result->get()) / getRows(); }

  OpOperand *result;
  /// In the order of the forward pass, so the first is computed last.
  SmallVector<ScatterAddOp, 1> scatters;
  /// The other terms, such as that of a product with a tied weight.
  SmallVector<Value, 1> others;
  /// Of the indices of all its scatters.
  int64_t count = 0;
};

/// Rewrites the gradients of tables with one width and as many indices.
class Compactor {
public:
  Compactor(func::FuncOp function, bool gpu)
      : gpu(gpu), epochs(numberEpochs(function.front())),
        stacker(function.getContext()),
        b(UnknownLoc::get(function.getContext()), function.getContext()) {}

  int getEpoch(const Gradient &gradient) const {
    return epochs.lookup(gradient.scatters.front());
  }
  void rewrite(ArrayRef<Gradient> group);

private:
  bool savesBytes(ArrayRef<Gradient> group, int64_t rows) const;
  Tensor flatten(const Gradient &gradient, unsigned operand);
  Tensor collect(ArrayRef<Gradient> group, unsigned operand,
                 ArrayRef<int64_t> shape);
  Tensor scatter(ArrayRef<Gradient> group, Tensor places, int64_t rows);
  SmallVector<Value> numberAllRows(ArrayRef<Gradient> group);
  void replace(const Gradient &gradient, Tensor scattered);

  bool gpu;
  DenseMap<Operation *, int> epochs;
  Stacker stacker;
  TensorBuilder b;
};
} // namespace

Gradient::Gradient(OpOperand &result) : result(&result) {
  SmallVector<Value> pending = {result.get()};
  while (!pending.empty()) {
    Value term = pending.pop_back_val();
    auto sum = term.getDefiningOp<BinaryOp>();
    auto scatter = term.getDefiningOp<ScatterAddOp>();
    if (term.hasOneUse() && sum && sum.getKind() == BinaryKind::Add) {
      pending.append({sum.getRhs(), sum.getLhs()});
    } else if (term.hasOneUse() && scatter && scatter.getAxis() == 0) {
      scatters.push_back(scatter);
      count += sizeOf(scatter.getIndices());
    } else {
      others.push_back(term);
    }
  }
  llvm::sort(scatters, [](Operation *lhs, Operation *rhs) {
    return rhs->isBeforeInBlock(lhs);
  });
}

/// Either form is filled, and read for the norm and for the update.
bool Compactor::savesBytes(ArrayRef<Gradient> group, int64_t rows) const {
  constexpr int64_t passes = 3, floatBytes = 4, indexBytes = 8;
  int64_t width = group[0].getWidth();
  int64_t count = group[0].count * std::ssize(group);
  int64_t saved = passes * (rows - count) * width * floatBytes;
  int64_t spent = (2 * rows + 4 * count) * indexBytes;
  if (group.size() == 1)
    spent += 2 * (gpu ? gpuLaunchBytes : cpuLaunchBytes);
  return width >= narrowestRow && saved > spent;
}

/// That operand of a gradient's scatters, end to end.
Tensor Compactor::flatten(const Gradient &gradient, unsigned operand) {
  auto parts = llvm::map_to_vector(gradient.scatters, [&](Operation *scatter) {
    return scatter->getOperand(operand);
  });
  SmallVector<Tensor> runs;
  for (ArrayRef<Value> rest = parts; !rest.empty();) {
    ArrayRef<Value> run = rest.take_while(
        [&](Value part) { return part.getType() == rest[0].getType(); });
    rest = rest.drop_front(run.size());
    Tensor stacked = b.wrap(stacker.stack(run));
    runs.push_back(reshape(stacked, stacked.size()));
  }
  return concat(runs, 0);
}

Tensor Compactor::collect(ArrayRef<Gradient> group, unsigned operand,
                          ArrayRef<int64_t> shape) {
  auto lists = llvm::map_to_vector(group, [&](const Gradient &gradient) {
    return flatten(gradient, operand).value();
  });
  return reshape(b.wrap(stacker.stack(lists)), shape);
}

Tensor Compactor::scatter(ArrayRef<Gradient> group, Tensor places,
                          int64_t rows) {
  Shape updates(places.shape()), sums = {rows};
  llvm::append_range(updates, group[0].getRowShape());
  llvm::append_range(sums, group[0].getRowShape());
  return b.make<ScatterAddOp>(RankedTensorType::get(sums, b.getF32Type()),
                              collect(group, /*operand=*/0, updates).value(),
                              places.value(), /*axis=*/0);
}

/// Unlike slices at different offsets, gathers by these leave the tables'
/// update kernels alike, so that they share their code.
SmallVector<Value> Compactor::numberAllRows(ArrayRef<Gradient> group) {
  int64_t next = 0;
  return llvm::map_to_vector(group, [&](const Gradient &gradient) {
    int64_t first = std::exchange(next, next + gradient.getRows());
    return b
        .constant(b.getI64TensorAttr(llvm::to_vector(llvm::seq(first, next))))
        .value();
  });
}

void Compactor::replace(const Gradient &gradient, Tensor scattered) {
  OpBuilder::InsertionGuard guard(b);
  Operation *old = gradient.result->get().getDefiningOp();
  if (scattered.value().getDefiningOp()->isBeforeInBlock(old))
    b.setInsertionPoint(old);
  Tensor sum = scattered;
  for (Value term : gradient.others)
    sum = sum + b.wrap(term);
  gradient.result->set(sum);
}

void Compactor::rewrite(ArrayRef<Gradient> group) {
  int64_t tables = std::ssize(group), count = group[0].count, rows = 0;
  for (const Gradient &gradient : group)
    rows += gradient.getRows();
  bool isCompact = savesBytes(group, rows);
  if (!isCompact && tables > 1 && rows > 2 * tables * count) {
    for (const Gradient &gradient : group)
      rewrite(gradient);
    return;
  }
  b.setInsertionPoint(group[0].scatters.front());
  b.setLoc(b.getFusedLoc(llvm::map_to_vector(group, [](const Gradient &each) {
    return each.scatters.front()->getLoc();
  })));
  if (!isCompact && tables == 1) {
    ArrayRef<ScatterAddOp> scatters = group[0].scatters;
    if (scatters.size() > 1 && epochs[scatters.back()] == getEpoch(group[0]))
      replace(group[0],
              scatter(group, collect(group, /*operand=*/1, count), rows));
    return;
  }

  Value indices = collect(group, /*operand=*/1, {tables, count});
  SmallVector<Value> numbers;
  if (isCompact) {
    auto types = llvm::map_to_vector(group, [&](const Gradient &each) -> Type {
      return RankedTensorType::get(each.getRows(), b.getI64Type());
    });
    numbers = b.create<NumberRowsOp>(types, indices).getNumbers();
  } else {
    numbers = numberAllRows(group);
  }
  Tensor places = b.make<LookupOp>(indices.getType(), numbers, indices);
  Tensor sums = scatter(group, places, isCompact ? tables * count + 1 : rows);
  for (auto [gradient, ofRows] : llvm::zip_equal(group, numbers)) {
    b.setLoc(gradient.scatters.front()->getLoc());
    Tensor spread = gather(sums, b.wrap(ofRows), 0);
    if (gradient.others.empty())
      spread.value().getDefiningOp()->setAttr(attr::spreads, b.getUnitAttr());
    replace(gradient, spread);
  }
}

namespace {
struct CompactGradients : demi::impl::CompactGradientsBase<CompactGradients> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    std::vector<Gradient> gradients;
    for (OpOperand &result : getReturn(function)->getOpOperands())
      if (function.getResultAttr(result.getOperandNumber(), attr::gradient))
        if (Gradient gradient(result); !gradient.scatters.empty())
          gradients.push_back(std::move(gradient));
    if (gradients.empty())
      return;
    // In the order of the forward pass, their slices are neighbours.
    llvm::sort(gradients, [](const Gradient &lhs, const Gradient &rhs) {
      return rhs.scatters.front()->isBeforeInBlock(lhs.scatters.front());
    });

    Compactor compactor(function, gpu);
    using Key = std::tuple<ArrayRef<int64_t>, int64_t, int, int>;
    llvm::MapVector<Key, std::vector<Gradient>> alike;
    for (const Gradient &gradient : gradients)
      alike[{gradient.getRowShape(), gradient.count,
             compactor.getEpoch(gradient), gradient.others.empty()}]
          .push_back(gradient);
    for (ArrayRef<Gradient> all : llvm::make_second_range(alike)) {
      size_t size =
          apart ? 1
                : chooseGroupSize(all.size(), all[0].count * all[0].getWidth(),
                                  gpu);
      for (size_t first = 0; first < all.size(); first += size)
        compactor.rewrite(all.drop_front(first).take_front(size));
    }
    eraseDeadOps(function);
  }
};
} // namespace
