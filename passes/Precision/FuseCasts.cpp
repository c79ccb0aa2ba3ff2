//===- FuseCasts.cpp - Casts beside library calls -------------------------===//
//
// These casts have no generated kernel next to them to join.
//
//===----------------------------------------------------------------------===//

#include "dialects/demi/Tensor.h"
#include "dialects/demi/VariableTable.h"
#include "passes/Entry.h"
#include "passes/Passes.h"
#include "passes/Precision/DemiKinds.h"

namespace demi {
#define GEN_PASS_DEF_FUSECASTS
#include "passes/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::ir;

/// Other results stay half: a kernel widens them as it loads half the bytes.
static void fuseIntoProduct(CastOp widen) {
  SmallVector<Value> chain = {widen.getInput()};
  while (auto reshaped = chain.back().getDefiningOp<ReshapeOp>())
    chain.push_back(reshaped.getInput());
  Operation *product = chain.back().getDefiningOp();
  if (!product || !product->hasTrait<Product>() ||
      !llvm::all_of(chain, [](Value value) { return value.hasOneUse(); }) ||
      !(product->hasAttr(attr::weightGradient) || feedsLibraryCall(widen)))
    return;
  for (Value value : chain)
    value.setType(typeOf(value).clone(elementTypeOf(widen)));
  widen.replaceAllUsesWith(widen.getInput());
}

namespace {
class HalfCopies {
public:
  explicit HalfCopies(ModuleOp module) : module(module), variables(module) {}

  void replace(CastOp narrow) {
    Value source = narrow.getInput();
    VariableOp weight = variables.getSource(source);
    if (auto constant = source.getDefiningOp<ConstantOp>();
        constant && feedsLibraryCall(narrow))
      weight = variables.getConstant(constant.getValue());
    if (!weight || !feedsLibraryCall(narrow))
      return;
    StringRef suffix = weight.getRole() == Role::Constant ? "rounded" : "half";
    VariableOp copy = copies[weight] = variables.getCompanion(
        weight, Role::HalfCopy, suffix, elementTypeOf(narrow));
    narrow.replaceAllUsesWith(TensorBuilder(narrow).read(copy).value());
  }

  void refreshAfter(WriteOp write) {
    VariableOp copy = copies.lookup(variables.lookup(write.getVariableAttr()));
    if (!copy)
      return;
    TensorBuilder b(write);
    b.setInsertionPointAfter(write);
    fill(copy, b.wrap(write.getValue()));
  }

  void addPrepareEntry() {
    if (copies.empty())
      return;
    auto b = TensorBuilder(UnknownLoc::get(module.getContext()),
                           module.getContext());
    auto prepare = b.create<func::FuncOp>("prepare", b.getFunctionType({}, {}));
    prepare->setAttr(attr::entry, b.getStringAttr("prepare"));
    SymbolTable(module).insert(prepare);
    b.setInsertionPointToStart(prepare.addEntryBlock());
    for (auto [weight, copy] : copies)
      fill(copy, b.read(cast<VariableOp>(weight)));
    b.create<func::ReturnOp>();
  }

private:
  static void fill(VariableOp copy, Tensor weight) {
    weight.builder().write(
        copy, plannedCast(weight, copy.getType().getElementType()));
  }

  ModuleOp module;
  VariableTable variables;
  llvm::MapVector<Operation *, VariableOp> copies;
};

struct FuseCasts : demi::impl::FuseCastsBase<FuseCasts> {
  void runOnOperation() override {
    HalfCopies copies(getOperation());
    auto functions = llvm::to_vector(getOperation().getOps<func::FuncOp>());
    for (func::FuncOp function : functions) {
      for (auto op : function.getOps<CastOp>()) {
        if (op.getPlanned() && isHalf(op))
          copies.replace(op);
        else if (op.getPlanned())
          fuseIntoProduct(op);
      }
    }
    for (func::FuncOp function : functions) {
      for (WriteOp write : llvm::to_vector(function.getOps<WriteOp>()))
        copies.refreshAfter(write);
      eraseDeadOps(function);
    }
    copies.addPrepareEntry();
  }
};
} // namespace
