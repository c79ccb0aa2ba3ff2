//===- Evaluator.cpp - Computing values at compile time -------------------===//

#include "passes/Lower/Evaluator.h"

#include "passes/FrozenWeights.h"
#include "passes/Lower/Arithmetic.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace demi::ir;
using namespace demi::lower;

/// Results this small are shapes and scalars, which are never given up.
static constexpr int64_t alwaysAffordable = 64;

namespace {
/// One op with known operands. Each rule says along which axes its result can
/// vary, and gives the element at an index.
class Application {
public:
  using Result = std::optional<Literal>;

  Application(Operation *op, ArrayRef<const Literal *> operands, int64_t limit)
      : type(typeOf(op->getResult(0))), operands(operands), limit(limit),
        isReal(!operands.empty() && isFloat(op->getOperand(0))) {}

  Result load(ElementsAttr attr) const {
    if (!attr ||
        getComputeType(attr.getElementType()) != attr.getElementType() ||
        (!isa<SplatElementsAttr>(attr) && attr.getNumElements() > limit))
      return std::nullopt;
    return Literal::of(attr);
  }

  Result operator()(ConstantOp op) const { return load(op.getValue()); }

  Result operator()(IotaOp op) const {
    size_t axis = op.getAxis();
    Shape stored(type.getRank(), 1);
    stored[axis] = type.getDimSize(axis);
    return tabulate(stored, [&](Index i) { return i[axis]; });
  }

  Result operator()(UnaryOp op) const {
    UnaryKind kind = op.getKind();
    return map([&](Index i) { return applyUnary(kind, isReal, in(0)[i]); });
  }
  Result operator()(BinaryOp op) const {
    BinaryKind kind = op.getKind();
    return map(
        [&](Index i) { return applyBinary(kind, isReal, in(0)[i], in(1)[i]); });
  }
  Result operator()(CompareOp op) const {
    Predicate predicate = op.getPredicate();
    return map([&](Index i) {
      return applyCompare(predicate, isReal, in(0)[i], in(1)[i]);
    });
  }
  Result operator()(SelectOp) const {
    return map([&](Index i) { return in(in(0)[i].integer() ? 1 : 2)[i]; });
  }
  Result operator()(CastOp) const {
    Type to = type.getElementType();
    return map([&](Index i) { return applyCast(to, isReal, in(0)[i]); });
  }
  Result operator()(DetachOp) const { return in(0); }
  Result operator()(BroadcastOp) const {
    return map([&](Index i) { return in(0)[i]; });
  }

  Result operator()(ReshapeOp) const {
    if (in(0).isSplat())
      return Literal(type, Shape(type.getRank(), 1), in(0).getStored());
    // Adding and removing axes of size 1 keeps the repeats.
    auto isWide = [](int64_t size) { return size != 1; };
    ArrayRef<int64_t> from = in(0).getType().getShape();
    if (llvm::equal(llvm::make_filter_range(from, isWide),
                    llvm::make_filter_range(type.getShape(), isWide))) {
      Shape stored(type.getShape());
      auto *next = stored.begin();
      for (auto [size, storedSize] : llvm::zip(from, in(0).getStoredShape()))
        if (isWide(size)) {
          next = std::find_if(next, stored.end(), isWide);
          *next++ = storedSize;
        }
      return Literal(type, stored, in(0).getStored());
    }
    if (type.getNumElements() > limit)
      return std::nullopt;
    return Literal(type, type.getShape(), in(0).expand());
  }

  Result operator()(TransposeOp op) const {
    auto inverse = invertPermutationVector(op.getPermutation());
    return tabulate(
        applyPermutation(in(0).getStoredShape(), op.getPermutation()),
        [&](Index i) { return in(0)[applyPermutation(i, inverse)]; });
  }

  Result operator()(SliceOp op) const {
    Shape stored(type.getShape()), source(stored);
    for (auto [size, available] : llvm::zip(stored, in(0).getStoredShape()))
      size = std::min(size, available);
    ArrayRef<int64_t> starts = op.getStarts(), steps = op.getSteps();
    return tabulate(stored, [&](Index i) {
      for (size_t axis = 0; axis < i.size(); ++axis)
        source[axis] = starts[axis] + i[axis] * steps[axis];
      return in(0)[source];
    });
  }

  Result operator()(PadOp op) const {
    ArrayRef<int64_t> starts = op.getStarts(), steps = op.getSteps(),
                      counts = shapeOf(op.getInput());
    Shape source(counts);
    return tabulate(type.getShape(), [&](Index i) {
      for (size_t axis = 0; axis < i.size(); ++axis) {
        int64_t offset = i[axis] - starts[axis];
        source[axis] = offset / steps[axis];
        if (offset % steps[axis] != 0 || source[axis] < 0 ||
            source[axis] >= counts[axis])
          return Element();
      }
      return in(0)[source];
    });
  }

  Result operator()(ConcatOp op) const {
    size_t axis = op.getAxis();
    Shape stored = getJointStoredShape(), starts = {0};
    stored[axis] = type.getDimSize(axis);
    for (const Literal *part : operands)
      starts.push_back(starts.back() + part->getType().getDimSize(axis));
    return tabulate(stored, [&](Index i) {
      size_t part = llvm::upper_bound(starts, i[axis]) - starts.begin() - 1;
      Shape source(i);
      source[axis] -= starts[part];
      return in(part)[source];
    });
  }

  Result operator()(GatherOp op) const {
    size_t axis = op.getAxis(), rank = in(1).getStoredShape().size();
    int64_t size = shapeOf(op.getInput())[axis];
    Shape stored(in(0).getStoredShape().take_front(axis));
    llvm::append_range(stored, in(1).getStoredShape());
    llvm::append_range(stored, in(0).getStoredShape().drop_front(axis + 1));
    return tabulate(stored, [&](Index i) {
      int64_t index = in(1)[i.slice(axis, rank)].integer();
      Shape source(i.take_front(axis));
      source.push_back(
          std::clamp<int64_t>(index < 0 ? index + size : index, 0, size - 1));
      llvm::append_range(source, i.drop_front(axis + rank));
      return in(0)[source];
    });
  }

  Result operator()(ReduceOp op) const {
    if (sizeOf(op.getInput()) > limit)
      return std::nullopt;
    BinaryKind kind = op.getKind() == ReduceKind::Sum   ? BinaryKind::Add
                      : op.getKind() == ReduceKind::Max ? BinaryKind::Max
                                                        : BinaryKind::Min;
    Shape window(shapeOf(op.getInput()));
    for (auto [size, kept] : llvm::zip(window, type.getShape()))
      size /= kept;
    return tabulate(type.getShape(), [&](Index i) {
      std::optional<Element> total;
      // A running FP32 sum would lose what a kernel's blocked one keeps.
      double wideSum = 0;
      forEachIndex(window, [&](Index offset) {
        Shape source(i);
        for (auto [position, more] : llvm::zip(source, offset))
          position += more;
        Element next = in(0)[source];
        total = total ? applyBinary(kind, isReal, *total, next) : next;
        wideSum += next.real();
      });
      return isReal && kind == BinaryKind::Add
                 ? Element(static_cast<float>(wideSum))
                 : *total;
    });
  }

  /// Rotary embeddings make their angles with an outer product.
  Result operator()(MatMulOp op) const {
    size_t rows = type.getRank() - 2, columns = rows + 1;
    bool flipLhs = op.getTransposeLhs(), flipRhs = op.getTransposeRhs();
    int64_t depth = shapeOf(op.getLhs())[flipLhs ? rows : columns];
    if (!type.getElementType().isF32() || type.getNumElements() > limit / depth)
      return std::nullopt;
    return tabulate(type.getShape(), [&](Index i) {
      Shape lhs(i), rhs(i);
      lhs[flipLhs ? columns : rows] = i[rows];
      rhs[flipRhs ? rows : columns] = i[columns];
      double total = 0;
      for (int64_t k = 0; k < depth; ++k) {
        lhs[flipLhs ? rows : columns] = rhs[flipRhs ? columns : rows] = k;
        total += static_cast<double>(in(0)[lhs].real()) * in(1)[rhs].real();
      }
      return static_cast<float>(total);
    });
  }

private:
  const Literal &in(size_t operand) const { return *operands[operand]; }

  Shape getJointStoredShape() const {
    Shape stored(type.getRank(), 1);
    for (const Literal *operand : operands)
      for (auto [size, other] : llvm::zip(stored, operand->getStoredShape()))
        size = std::max(size, other);
    return stored;
  }

  Result map(function_ref<Element(Index)> elementAt) const {
    return tabulate(getJointStoredShape(), elementAt);
  }

  Result tabulate(ArrayRef<int64_t> stored,
                  function_ref<Element(Index)> elementAt) const {
    if (ShapedType::getNumElements(stored) > limit)
      return std::nullopt;
    std::vector<Element> elements;
    elements.reserve(ShapedType::getNumElements(stored));
    forEachIndex(stored,
                 [&](Index index) { elements.push_back(elementAt(index)); });
    return Literal(type, stored, std::move(elements));
  }

  RankedTensorType type;
  ArrayRef<const Literal *> operands;
  int64_t limit;
  /// Whether the first operand holds floats.
  bool isReal;
};
} // namespace

std::optional<Literal> Evaluator::compute(Operation *op) {
  Value result = op->getResult(0);
  if (sizeOf(result) == 0)
    return Literal(typeOf(result), shapeOf(result), {});
  SmallVector<const Literal *> operands;
  for (Value operand : op->getOperands()) {
    operands.push_back(results[operand].get());
    if (!operands.back() || sizeOf(operand) == 0)
      return std::nullopt;
  }
  Application apply(op, operands,
                    std::clamp(budget, alwaysAffordable, maxElements));
  return TypeSwitch<Operation *, std::optional<Literal>>(op)
      .Case([&](ReadOp) {
        VariableOp variable = variables.getSource(result);
        return apply.load(hasFixedValue(variable) ? variable.getInitialAttr()
                                                  : nullptr);
      })
      .Case<ConstantOp, IotaOp, UnaryOp, BinaryOp, CompareOp, SelectOp, CastOp,
            BroadcastOp, ReshapeOp, TransposeOp, SliceOp, PadOp, ConcatOp,
            GatherOp, ReduceOp, MatMulOp, DetachOp>(apply)
      .Default([](Operation *) { return std::nullopt; });
}

const Literal *Evaluator::evaluate(Value value) {
  // Chains can be as long as the graph, so this keeps its own stack.
  SmallVector<Value> stack = {value};
  while (!stack.empty()) {
    Value top = stack.back();
    Operation *op = top.getDefiningOp();
    if (!op || op->getNumResults() != 1)
      results.try_emplace(top);
    if (results.contains(top)) {
      stack.pop_back();
      continue;
    }
    for (Value operand : op->getOperands())
      if (!results.contains(operand))
        stack.push_back(operand);
    if (stack.back() != top)
      continue;
    std::optional<Literal> literal = compute(op);
    budget -= literal ? std::ssize(literal->getStored()) : 0;
    results[top] =
        literal ? std::make_unique<Literal>(std::move(*literal)) : nullptr;
  }
  return results[value].get();
}

void demi::lower::eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&op))
      op.erase();
}
