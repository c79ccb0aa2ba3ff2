//===- ForwardPass.cpp - What backward could compute again ----------------===//

#include "passes/Recompute/ForwardPass.h"

#include "dialects/demi/Annotations.h"
#include "passes/Codegen/Stages.h"
#include "passes/Memory/ScratchPlan.h"
#include "passes/Precision/MinimumCut.h"
#include "passes/Recompute/Kernels.h"
#include "passes/Recompute/Passes.h"
#include "runtime/format/Controls.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;

bool demi::isReadBy(Value value, function_ref<bool(Operation *)> matches) {
  return llvm::any_of(value.getUsers(), [&](Operation *user) {
    return isa<ReshapeOp>(user) ? isReadBy(user->getResult(0), matches)
                                : matches(user);
  });
}

Value demi::reshapeLike(OpBuilder &b, Value value, Value like) {
  return b.createOrFold<ReshapeOp>(b.getUnknownLoc(), like.getType(), value);
}

static Value getInBody(Value result) {
  return getYielded(result.getDefiningOp<FusionOp>(),
                    cast<OpResult>(result).getResultNumber());
}

Value Recipe::copyOps(OpBuilder &b, IRMapping &copies,
                      function_ref<Value(Value)> get) const {
  for (auto [leaf, ingredient] : leaves)
    if (!copies.contains(leaf))
      copies.map(leaf, reshapeLike(b, get(ingredient), leaf));
  for (Operation *op : ops)
    if (!copies.contains(op->getResult(0)))
      b.clone(*op, copies);
  return copies.lookup(getInBody(results.front()));
}

/// The first launch that stores a gradient: more than a scalar that depends on
/// the loss scale. Null if there is none.
static Operation *findTurn(func::FuncOp entry, const VariableTable &variables) {
  DenseSet<Value> scaled;
  auto pass = [&](Value from, Value to) {
    if (scaled.contains(from))
      scaled.insert(to);
  };
  auto visit = [&](Operation &op) {
    for (Value operand : op.getOperands())
      for (Value result : op.getResults())
        pass(operand, result);
  };
  for (Operation &op : entry.front()) {
    if (auto kernel = dyn_cast<FusionOp>(op)) {
      for (BlockArgument input : kernel.getBody().getArguments())
        pass(op.getOperand(input.getArgNumber()), input);
      llvm::for_each(kernel.getBody().front(), visit);
      for (Value result : op.getResults())
        pass(getInBody(result), result);
    } else if (auto read = dyn_cast<ReadOp>(op)) {
      VariableOp source = variables.getSource(read);
      if (source.getRole() == Role::Control &&
          source.getLabel() == StringRef(control::lossScale))
        scaled.insert(read);
    } else {
      visit(op);
    }
    if (isLaunch(&op) && llvm::any_of(op.getResults(), [&](Value result) {
          return sizeOf(result) > 1 && scaled.contains(result);
        }))
      return &op;
  }
  return nullptr;
}

ForwardPass::ForwardPass(func::FuncOp entry, const VariableTable &variables)
    : entry(entry) {
  Operation *turn = findTurn(entry, variables);
  if (!turn)
    return;
  auto before = [&] {
    return llvm::make_range(entry.front().begin(), turn->getIterator());
  };
  for (Operation &op : llvm::make_early_inc_range(before()))
    if (auto kernel = dyn_cast<FusionOp>(op))
      storeRowStatistics(kernel);
  for (Operation &op : entry.front())
    if (isLaunch(&op))
      (op.isBeforeInBlock(turn) ? forward : backward).push_back(&op);
  for (Operation *launch : forward)
    addRecipes(launch);
  for (auto [number, recipe] : llvm::enumerate(recipes))
    for (Value result : recipe.results)
      recipeOf[result] = number;
  if (auto known = entry->getAttrOfType<ArrayAttr>(attr::recomputed))
    nodes.insert_range(known);
}

/// `stored` has the kernel's result for each value that it yields.
static std::optional<Recipe> slice(FusionOp kernel, Value result,
                                   const DenseMap<Value, Value> &stored) {
  Recipe recipe{kernel, {result}};
  Value top = getInBody(result);
  llvm::SmallSetVector<Value, 16> values;
  values.insert(top);
  for (size_t next = 0; next < values.size(); ++next) {
    Value value = values[next];
    Operation *op = value.getDefiningOp();
    if (!op) {
      recipe.leaves[value] = stripReshapes(
          kernel.getOperand(cast<BlockArgument>(value).getArgNumber()));
    } else if (value != top && stored.contains(value)) {
      recipe.leaves[value] = stored.at(value);
    } else if (isa<BlockReduceOp>(op)) {
      return std::nullopt;
    } else {
      recipe.ops.push_back(op);
      values.insert_range(op->getOperands());
    }
  }
  llvm::sort(recipe.ops, [](Operation *lhs, Operation *rhs) {
    return lhs->isBeforeInBlock(rhs);
  });
  recipe.ingredients.insert_range(llvm::make_second_range(recipe.leaves));
  return recipe;
}

void ForwardPass::addRecipes(Operation *launch) {
  // Other calls need not give the same bits twice, as a GPU's scatter does not.
  if (launch->hasTrait<Product>() || isa<AttentionOp, PoolOp>(launch)) {
    Recipe &recipe = recipes.emplace_back(Recipe{launch});
    llvm::append_range(recipe.results, launch->getResults());
    recipe.ingredients.insert_range(
        llvm::map_range(launch->getOperands(), stripReshapes));
  }
  auto kernel = dyn_cast<FusionOp>(launch);
  if (!kernel)
    return;
  DenseMap<Value, Value> stored;
  for (Value result : kernel.getResults())
    stored.try_emplace(getInBody(result), result);
  for (Operation &op : kernel.getBody().front().without_terminator())
    if (Value result = stored.lookup(op.getResult(0)))
      if (std::optional<Recipe> recipe = slice(kernel, result, stored))
        recipes.push_back(std::move(*recipe));
}

std::optional<unsigned> ForwardPass::findRecipe(Value value) const {
  auto found = recipeOf.find(value);
  return found == recipeOf.end() ? std::nullopt : std::optional(found->second);
}

// The source's side has the values that backward needs and the recipes that it
// follows. A value there whose recipe is not has been kept.
ForwardPass::Cut ForwardPass::findCut(
    ArrayRef<Value> wanted, function_ref<int64_t(Value)> costOfKeeping,
    function_ref<std::optional<int64_t>(unsigned)> costOfRecipe) const {
  using Vertex = FlowNetwork::Vertex;
  FlowNetwork network;
  llvm::MapVector<Value, Vertex> needs;
  auto addNeed = [&](Vertex reader, Value value) {
    auto [entry, isNew] = needs.try_emplace(value);
    if (isNew)
      entry->second = network.addVertex();
    network.addEdge(reader, entry->second, FlowNetwork::infinite);
  };
  DenseMap<unsigned, Vertex> follows;
  auto getMaker = [&](Value value) {
    std::optional<unsigned> number = findRecipe(value);
    if (!number)
      return FlowNetwork::sink;
    auto [entry, isNew] = follows.try_emplace(*number, FlowNetwork::sink);
    if (std::optional cost = isNew ? costOfRecipe(*number) : std::nullopt) {
      entry->second = network.addVertex();
      network.addEdge(entry->second, FlowNetwork::sink, *cost);
      for (Value ingredient : recipes[*number].ingredients)
        addNeed(entry->second, ingredient);
    }
    return entry->second;
  };
  for (Value value : wanted)
    addNeed(FlowNetwork::source, value);
  SmallVector<Vertex> makers;
  while (makers.size() < needs.size()) {
    auto [value, vertex] = needs.begin()[makers.size()];
    makers.push_back(getMaker(value));
    network.addEdge(vertex, makers.back(), costOfKeeping(value));
  }

  std::vector<bool> isBackward = network.cut();
  Cut cut;
  for (auto [need, maker] : llvm::zip_equal(needs, makers))
    if (isBackward[need.second] && !isBackward[maker])
      cut.kept.push_back(need.first);
  for (auto [number, vertex] : follows)
    if (isBackward[vertex])
      cut.followed.push_back(number);
  llvm::sort(cut.followed);
  return cut;
}

void ForwardPass::noteFollowed(const Recipe &recipe) {
  for (Operation *op :
       recipe.isKernel() ? ArrayRef(recipe.ops) : ArrayRef(recipe.launch))
    if (SourceNode node = SourceNode::at(op->getLoc());
        node && !isa<CastOp, ConstantOp, ReshapeOp, BroadcastOp>(op))
      nodes.insert(node.name);
}

void ForwardPass::finish() {
  dropUnusedResults(entry.front());
  if (!nodes.empty())
    entry->setAttr(attr::recomputed,
                   ArrayAttr::get(entry.getContext(), nodes.getArrayRef()));
}
