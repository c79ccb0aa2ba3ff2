//===- Checkpoints.cpp - Plans that repeat forward launches ---------------===//

#include "passes/Recompute/Checkpoints.h"

#include "passes/Memory/Packing.h"
#include "passes/Memory/ScratchPlan.h"
#include "passes/Recompute/Passes.h"

#include <numeric>

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// A price is the cost that is worth paying to keep one byte less. At the
/// highest, all that lowers the bytes kept is worth it.
static constexpr int64_t highestPrice = 1 << 24;
static constexpr int64_t mostSegments = 128;

/// Goes through the backward pass as `plan` would make it.
static void walkBackward(const ForwardPass &forward, CheckpointPlan plan,
                         function_ref<void(unsigned, Operation *)> visitRecipe,
                         function_ref<void(Operation *)> visitLaunch) {
  for (Operation *launch : forward.getBackward()) {
    SmallVector<unsigned> due;
    auto need = [&](Value value) {
      std::optional<unsigned> number = forward.findRecipe(stripReshapes(value));
      if (number && plan[*number]) {
        plan.reset(*number);
        due.push_back(*number);
      }
    };
    llvm::for_each(launch->getOperands(), need);
    for (size_t next = 0; next < due.size(); ++next)
      llvm::for_each(forward.getRecipes()[due[next]].ingredients, need);
    llvm::sort(due);
    for (unsigned number : due)
      visitRecipe(number, launch);
    visitLaunch(launch);
  }
}

Checkpoints::Checkpoints(const ForwardPass &forward, Costs costs)
    : forward(forward) {
  for (Operation *launch : forward.getBackward())
    for (Value input : llvm::map_range(launch->getOperands(), stripReshapes))
      if (forward.findRecipe(input))
        wanted.insert(input);
  for (Operation *launch : llvm::concat<Operation *const>(
           forward.getForward(), forward.getBackward()))
    for (Value result : launch->getResults())
      if (isReadBy(result, llvm::IsaPred<WriteOp, func::ReturnOp>))
        lasting.insert(result);

  ArrayRef<Recipe> recipes = forward.getRecipes();
  for (auto [number, recipe] : llvm::enumerate(recipes)) {
    launchCosts.push_back(costs.ofLaunch(recipe));
    lastReaders.push_back(number);
    for (Value ingredient : recipe.ingredients)
      if (std::optional<unsigned> maker = forward.findRecipe(ingredient))
        lastReaders[*maker] = number;
  }
  madeBytes.resize(recipes.size());
  crossingBytes.resize(recipes.size());
  for (auto [number, recipe] : llvm::enumerate(recipes)) {
    for (Value result : recipe.results)
      madeBytes[number] += bytesOf(result.getType());
    crossingBytes[number] += madeBytes[number];
    crossingBytes[lastReaders[number]] -= madeBytes[number];
  }
  for (std::vector<int64_t> *bytes : {&madeBytes, &crossingBytes})
    std::partial_sum(bytes->begin(), bytes->end(), bytes->begin());
}

// Segments make about equally many bytes. Within half a segment of its even
// place, a border goes where the fewest cross, as between two layers.
BitVector Checkpoints::findRepeatable(int64_t segments) const {
  unsigned count = madeBytes.size();
  int64_t length = madeBytes.back() / segments + 1;
  SmallVector<unsigned> borders;
  for (unsigned end = 0; end < count;) {
    auto nearestBorder = [&](unsigned number) {
      return (madeBytes[number] + length / 2) / length;
    };
    int64_t border = nearestBorder(end);
    auto badness = [&](unsigned number) {
      return std::pair(crossingBytes[number],
                       std::abs(madeBytes[number] - border * length));
    };
    unsigned best = end;
    for (; end < count && nearestBorder(end) == border; ++end)
      best = badness(end) < badness(best) ? end : best;
    if (border > 0 && border < segments)
      borders.push_back(best);
  }

  BitVector repeatable(count);
  for (auto [number, recipe] : llvm::enumerate(forward.getRecipes())) {
    // Backward would repeat the calls of the last segment at once, for nothing.
    const unsigned *border = llvm::lower_bound(borders, number);
    repeatable[number] = border == borders.end()
                             ? recipe.isKernel()
                             : lastReaders[number] <= *border;
  }
  return repeatable;
}

CheckpointPlan Checkpoints::findPlan(const BitVector &repeatable,
                                     int64_t price) const {
  ForwardPass::Cut cut = forward.findCut(
      wanted.getArrayRef(),
      [&](Value value) {
        return isTemporary(value) && !lasting.contains(value)
                   ? bytesOf(value.getType())
                   : 0;
      },
      [&](unsigned number) {
        return repeatable[number]
                   ? std::optional(launchCosts[number] / price + 1)
                   : std::nullopt;
      });
  CheckpointPlan plan(repeatable.size());
  for (unsigned number : cut.followed)
    plan.set(number);
  return plan;
}

int64_t Checkpoints::costOf(const CheckpointPlan &plan) const {
  int64_t cost = 0;
  walkBackward(
      forward, plan,
      [&](unsigned number, Operation *) { cost += launchCosts[number]; },
      [](Operation *) {});
  return cost;
}

int64_t Checkpoints::estimatePeak(const CheckpointPlan &plan) const {
  std::vector<Lifetime> buffers;
  // A value that is made again moves to a new buffer.
  DenseMap<Value, size_t> bufferOf;
  size_t time = 0;
  auto run = [&](ValueRange inputs, ValueRange results) {
    for (Value input : inputs)
      if (auto found = bufferOf.find(stripReshapes(input));
          found != bufferOf.end())
        buffers[found->second].last = time;
    for (Value result : results) {
      if (lasting.contains(result))
        continue;
      bufferOf[result] = buffers.size();
      buffers.push_back({bytesOf(result.getType()), time, time});
    }
    ++time;
  };
  auto runLaunch = [&](Operation *launch) {
    run(launch->getOperands(), launch->getResults());
  };
  llvm::for_each(forward.getForward(), runLaunch);
  walkBackward(
      forward, plan,
      [&](unsigned number, Operation *) {
        const Recipe &recipe = forward.getRecipes()[number];
        run(recipe.ingredients.getArrayRef(), recipe.results);
      },
      runLaunch);
  return findPeak(buffers);
}

std::vector<CheckpointPlan> Checkpoints::listPlans() const {
  auto count = static_cast<int64_t>(launchCosts.size());
  std::vector<std::pair<int64_t, CheckpointPlan>> byCost = {
      {0, CheckpointPlan(count)}};
  for (int64_t segments = 1; segments <= std::min(count, mostSegments);
       segments += (segments + 2) / 3) {
    BitVector repeatable = findRepeatable(segments);
    CheckpointPlan most = findPlan(repeatable, highestPrice);
    for (int64_t price = 1; byCost.back().second != most; price *= 2)
      if (CheckpointPlan plan = findPlan(repeatable, price);
          plan != byCost.back().second)
        byCost.emplace_back(costOf(plan), plan);
  }
  llvm::stable_sort(byCost, llvm::less_first());

  std::vector<CheckpointPlan> plans;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (const CheckpointPlan &plan : llvm::make_second_range(byCost)) {
    if (int64_t peak = estimatePeak(plan); peak < least) {
      least = peak;
      plans.push_back(plan);
    }
  }
  return plans;
}

/// A launch that follows `recipe`, from the ingredients that forward made.
static Operation *buildLaunch(OpBuilder &b, const Recipe &recipe) {
  if (!recipe.isKernel())
    return b.clone(*recipe.launch);
  Value result = recipe.results.front();
  auto kernel = b.create<FusionOp>(recipe.launch->getLoc(), result.getType(),
                                   Schedule::Map, /*rows=*/1, sizeOf(result),
                                   recipe.ingredients.getArrayRef());
  OpBuilder::InsertionGuard guard(b);
  Block *body = b.createBlock(&kernel.getBody());
  IRMapping arguments, copies;
  for (Value input : recipe.ingredients)
    arguments.map(input, body->addArgument(input.getType(), b.getUnknownLoc()));
  Value copy = recipe.copyOps(b, copies, [&](Value ingredient) {
    return arguments.lookup(ingredient);
  });
  b.create<YieldOp>(b.getUnknownLoc(), copy);
  return kernel;
}

void demi::applyPlan(const CheckpointPlan &plan, ForwardPass &forward) {
  IRMapping remade;
  auto rewire = [&](Operation *launch) {
    OpBuilder b(launch);
    for (OpOperand &input : launch->getOpOperands())
      if (Value value = remade.lookupOrNull(stripReshapes(input.get())))
        input.set(reshapeLike(b, value, input.get()));
  };
  walkBackward(
      forward, plan,
      [&](unsigned number, Operation *reader) {
        const Recipe &recipe = forward.getRecipes()[number];
        OpBuilder b(reader);
        Operation *launch = buildLaunch(b, recipe);
        launch->setAttr(attr::repeats, b.getUnitAttr());
        rewire(launch);
        remade.map(recipe.results, launch->getResults());
        forward.noteFollowed(recipe);
      },
      rewire);
  forward.finish();
}
