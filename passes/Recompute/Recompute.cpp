//===- Recompute.cpp - Cheap values, computed where they are read ---------===//

#include "passes/Entry.h"
#include "passes/Memory/ScratchPlan.h"
#include "passes/Recompute/Costs.h"
#include "passes/Recompute/Kernels.h"
#include "passes/Recompute/Passes.h"

namespace demi {
#define GEN_PASS_DEF_RECOMPUTE
#include "passes/Recompute/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// Bounds the growth of a kernel, and keeps the pass linear.
static constexpr int mostRecipes = 16;
/// Elements. A broadcast with shorter runs would break a kernel's vectors up.
static constexpr int64_t shortestRun = 16;

/// How many neighbours in the result are one element, or are neighbours in the
/// input.
static int64_t findRun(BroadcastOp op) {
  int64_t repeated = 1, contiguous = 1;
  for (auto [from, to] :
       llvm::reverse(llvm::zip_equal(shapeOf(op.getInput()), shapeOf(op)))) {
    if (to > 1 && (from == to ? repeated : contiguous) > 1)
      break;
    (from == to ? contiguous : repeated) *= to;
  }
  return repeated * contiguous;
}

/// Whether a kernel that takes `op` in still loads whole vectors.
static bool keepsVectors(Operation *op) {
  if (auto broadcast = dyn_cast<BroadcastOp>(op))
    return findRun(broadcast) >= std::min(shortestRun, sizeOf(broadcast));
  return op->hasTrait<Pointwise>() || isa<ReshapeOp, ConstantOp, RandomOp>(op);
}

namespace {
/// A kernel of the backward pass, and the inputs that it might do without.
class Reader {
public:
  Reader(FusionOp kernel, ForwardPass &forward, Costs costs);

  /// The recipes that pay, if any do.
  SmallVector<unsigned> choose() const;
  void follow(ArrayRef<unsigned> recipes);

private:
  /// The bytes that the step moves and that it keeps for backward, only so that
  /// this kernel can load `value`.
  int64_t countMoved(Value value) const;
  int64_t countKept(Value value) const;
  bool isOtherReader(Operation *op, Value value) const {
    return op != kernel || !inputs.contains(value);
  }
  int64_t costOf(unsigned recipe) const {
    return costs.ofArithmetic(forward.getRecipes()[recipe], positions);
  }

  FusionOp kernel;
  ForwardPass &forward;
  Costs costs;
  int64_t positions;
  /// Those that it reads once for each position.
  llvm::SmallSetVector<Value, 8> inputs;
};
} // namespace

Reader::Reader(FusionOp kernel, ForwardPass &forward, Costs costs)
    : kernel(kernel), forward(forward), costs(costs),
      positions(static_cast<int64_t>(kernel.getRows() * kernel.getColumns())) {
  for (Value input : llvm::map_range(kernel.getInputs(), stripReshapes))
    if (sizeOf(input) == positions && readsInStep(kernel, input))
      inputs.insert(input);
}

int64_t Reader::countMoved(Value value) const {
  bool isStoredAnyway =
      !isTemporary(value) ||
      isReadBy(value, [&](Operation *op) { return isOtherReader(op, value); });
  return bytesOf(value.getType()) * (isStoredAnyway ? 1 : 2);
}

int64_t Reader::countKept(Value value) const {
  Operation *turn = forward.getBackward().front();
  bool isKeptAnyway =
      !isTemporary(value) || isReadBy(value, [&](Operation *op) {
        return isOtherReader(op, value) && !op->isBeforeInBlock(turn);
      });
  return isKeptAnyway ? 0 : bytesOf(value.getType());
}

SmallVector<unsigned> Reader::choose() const {
  if (llvm::none_of(inputs,
                    [&](Value input) { return forward.findRecipe(input); }))
    return {};
  int room = mostRecipes;
  ForwardPass::Cut cut = forward.findCut(
      inputs.getArrayRef(),
      [&](Value value) { return countMoved(value) + countKept(value) / 4; },
      [&](unsigned number) -> std::optional<int64_t> {
        const Recipe &recipe = forward.getRecipes()[number];
        if (recipe.isKernel() && sizeOf(recipe.results.front()) == positions &&
            llvm::all_of(recipe.ops, keepsVectors) && room-- > 0)
          return costOf(number);
        return std::nullopt;
      });

  int64_t moreMoved = 0, moreKept = 0;
  for (unsigned recipe : cut.followed)
    moreMoved += costOf(recipe);
  for (auto [values, sign] : {std::pair(ArrayRef(cut.kept), 1),
                              std::pair(inputs.getArrayRef(), -1)}) {
    for (Value value : values) {
      moreMoved += sign * countMoved(value);
      moreKept += sign * countKept(value);
    }
  }
  return moreMoved < 0 && moreKept <= 0 ? cut.followed
                                        : SmallVector<unsigned>();
}

void Reader::follow(ArrayRef<unsigned> recipes) {
  Block &body = kernel.getBody().front();
  auto b = OpBuilder::atBlockBegin(&body);
  DenseMap<Value, Value> inBody;
  for (auto [input, argument] :
       llvm::zip_equal(kernel.getInputs(), body.getArguments()))
    inBody.try_emplace(stripReshapes(input), argument);
  auto get = [&](Value value) {
    Value &known = inBody[value];
    if (!known) {
      kernel.getInputsMutable().append(value);
      known = body.addArgument(value.getType(), b.getUnknownLoc());
    }
    return known;
  };

  IRMapping copies;
  for (unsigned number : recipes) {
    const Recipe &recipe = forward.getRecipes()[number];
    Value result = recipe.results.front();
    Value copy = recipe.copyOps(b, copies, get);
    inBody[result] = copy;
    for (auto [input, argument] :
         llvm::zip_equal(kernel.getInputs(), body.getArguments()))
      if (inputs.contains(result) && stripReshapes(input) == result)
        Value(argument).replaceAllUsesWith(reshapeLike(b, copy, argument));
    forward.noteFollowed(recipe);
  }
  dropUnusedInputs(kernel);
}

namespace {
struct Recompute : demi::impl::RecomputeBase<Recompute> {
  using Base::Base;

  void runOnOperation() override {
    VariableTable variables(getOperation());
    for (func::FuncOp entry :
         getEntries(getOperation(), {"train", "accumulate"})) {
      ForwardPass forward(entry, variables);
      for (Operation *launch : forward.getBackward()) {
        auto kernel = dyn_cast<FusionOp>(launch);
        if (!kernel)
          continue;
        Reader reader(kernel, forward, Costs(gpu));
        if (SmallVector<unsigned> recipes = reader.choose(); !recipes.empty())
          reader.follow(recipes);
      }
      forward.finish();
    }
  }
};
} // namespace
