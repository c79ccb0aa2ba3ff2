//===- WarnOfTraps.cpp - Valid files that would train the wrong model -----===//

#include "dialects/demi/Annotations.h"
#include "passes/FrozenWeights.h"
#include "passes/Lower/GraphQueries.h"
#include "passes/Lower/Passes.h"
#include "passes/Lower/Roles.h"
#include "passes/Lower/Support.h"

#include "llvm/ADT/MapVector.h"

#include <cstring>

namespace demi {
#define GEN_PASS_DEF_WARNOFTRAPS
#include "passes/Lower/Passes.h.inc"
} // namespace demi

using namespace mlir;
using namespace demi;
using namespace demi::lower;
using namespace demi::onnx_ir;

namespace {
/// The elements of a weight of two axes.
class Matrix {
public:
  explicit Matrix(ElementsAttr values)
      : rows(values.getShapedType().getDimSize(0)),
        columns(values.getShapedType().getDimSize(1)),
        bytes(ir::getBytes(values, storage)) {}
  Matrix(const Matrix &) = delete;

  bool isZero(int64_t row) const {
    return llvm::all_of(llvm::seq(columns),
                        [&](int64_t column) { return at(row, column) == 0; });
  }
  bool isTransposeOf(const Matrix &other) const {
    return rows == other.columns && columns == other.rows &&
           llvm::all_of(llvm::seq(rows * columns), [&](int64_t i) {
             return at(i / columns, i % columns) ==
                    other.at(i % columns, i / columns);
           });
  }

  const int64_t rows, columns;

private:
  float at(int64_t row, int64_t column) const {
    float value = 0;
    std::memcpy(&value, &bytes[(row * columns + column) * sizeof value],
                sizeof value);
    return value;
  }

  SmallVector<char> storage;
  ArrayRef<char> bytes;
};

class Inspection {
public:
  explicit Inspection(GraphOp graph);

  void checkFolding();
  void checkSharing();
  void checkModes();
  void checkLostIntent();

private:
  using Names = SmallVector<StringRef>;
  Names findWeights(function_ref<bool(InitializerOp, ElementsAttr)> test) const;
  Names findNodes(function_ref<bool(NodeOp)> test) const;
  bool hasNodes(std::initializer_list<StringRef> types) const {
    return !findNodes([&](NodeOp node) {
              return isOneOf(node, types);
            }).empty();
  }
  bool isFoldedIntoConv(InitializerOp weight) const;

  /// Says nothing if there are no names.
  void warn(const Names &names, StringRef problem, const Twine &cure) const;

  mutable GraphOp graph;
  RoleAnalysis roles;
  llvm::MapVector<InitializerOp, ElementsAttr> trained;
  /// The call that would have kept the model as it is in PyTorch.
  std::string exportLine;
};
} // namespace

static SmallVector<NodeOp> findReaders(Value weight, unsigned position,
                                       std::initializer_list<StringRef> types) {
  SmallVector<NodeOp> readers;
  for (OpOperand *use : findUses(weight))
    if (use->getOperandNumber() == position && isOneOf(use->getOwner(), types))
      readers.push_back(cast<NodeOp>(use->getOwner()));
  return readers;
}

static bool isTable(InitializerOp weight, ElementsAttr values) {
  return values.getShapedType().getRank() == 2 &&
         !findReaders(weight, 0, {"Gather"}).empty();
}

Inspection::Inspection(GraphOp graph) : graph(graph), roles(graph) {
  for (InitializerOp initializer : graph.getOps<InitializerOp>())
    if (ElementsAttr values = readFloats(initializer);
        values &&
        roles.classify(initializer, values).role == ir::Role::Parameter)
      trained[initializer] = values;

  // Dynamo cannot export a batch norm that trains.
  bool suitsDynamo =
      roles.isTagged() && !hasNodes({"BatchNormalization"}) &&
      llvm::none_of(llvm::make_first_range(trained), [&](InitializerOp weight) {
        return isFoldedIntoConv(weight);
      });
  exportLine = std::string("torch.onnx.export(model.train(), ..., ") +
               (suitsDynamo ? "dynamo=True, optimize=False)"
                            : "dynamo=False, "
                              "training=torch.onnx.TrainingMode.TRAINING, "
                              "do_constant_folding=False)");
}

Inspection::Names Inspection::findWeights(
    function_ref<bool(InitializerOp, ElementsAttr)> test) const {
  Names names;
  for (auto [weight, values] : trained)
    if (test(weight, values))
      names.push_back(weight.getLabel());
  return names;
}

Inspection::Names Inspection::findNodes(function_ref<bool(NodeOp)> test) const {
  Names names;
  graph.walk([&](NodeOp node) {
    if (!test(node))
      return;
    auto source = ir::SourceNode::at(node.getLoc());
    names.push_back(source ? source.name.getValue() : "");
  });
  return names;
}

bool Inspection::isFoldedIntoConv(InitializerOp weight) const {
  return roles.isExportersOwn(weight) &&
         llvm::all_of(findUses(weight), [](OpOperand *use) {
           return isOneOf(use->getOwner(), {"Conv", "ConvTranspose"});
         });
}

void Inspection::warn(const Names &names, StringRef problem,
                      const Twine &cure) const {
  if (!names.empty())
    emitWarning(graph.getLoc())
            .append(problem, ": ", listNames(names))
            .attachNote()
        << cure;
}

void Inspection::checkFolding() {
  warn(findWeights([&](InitializerOp weight, ElementsAttr) {
         return isFoldedIntoConv(weight);
       }),
       "the exporter seems to have folded batch norm into convolutions, which "
       "now train with no normalization",
       "export with " + exportLine);
  warn(findWeights([&](InitializerOp weight, ElementsAttr) {
         return roles.isExportersOwn(weight) && !isFoldedIntoConv(weight);
       }),
       "the exporter has transposed or folded weights, which now train under "
       "names that PyTorch cannot load",
       "export with " + exportLine);
}

void Inspection::checkSharing() {
  Names merged = findWeights([&](InitializerOp weight, ElementsAttr values) {
    return roles.looksMerged(weight, values);
  });
  // A fresh batch norm's gain equals its variance, and then counts as one.
  for (InitializerOp weight : graph.getOps<InitializerOp>())
    if (ElementsAttr values = readFloats(weight);
        values && roles.classify(weight, values).role == ir::Role::Statistic &&
        roles.looksMerged(weight, values))
      merged.push_back(weight.getLabel());
  warn(merged,
       "the exporter seems to have merged weights whose values were equal, "
       "which now train as one",
       "export with " + exportLine);

  auto hasCopy = [&](InitializerOp table, ElementsAttr values) {
    return isTable(table, values) &&
           !findWeights([&](InitializerOp other, ElementsAttr copy) {
              return other != table && roles.isExportersOwn(other) &&
                     copy.getShapedType().getRank() == 2 &&
                     Matrix(copy).isTransposeOf(Matrix(values));
            }).empty();
  };
  warn(findWeights(hasCopy),
       "the exporter has untied weights from their transposes, which now train "
       "apart",
       "export with " + exportLine);
}

void Inspection::checkModes() {
  auto isIdleDropout = [](NodeOp node) {
    return isOneOf(node, {"Dropout"}) && isInInferenceMode(node);
  };
  // Both exporters leave the mode out of attention's dropout, whatever the
  // module's is.
  auto isAttentions = [](NodeOp node) {
    return !findInput(node, 2) &&
           isOneOf(node->getOperand(0).getDefiningOp(),
                   {"Softmax", "Where", "Cast"}) &&
           !findReaders(node.getResult(0), 0, {"MatMul"}).empty();
  };
  auto findDropouts = [&](bool inAttention) {
    return findNodes([&](NodeOp node) {
      return isIdleDropout(node) && node->getNumResults() > 0 &&
             isAttentions(node) == inAttention;
    });
  };
  warn(findDropouts(/*inAttention=*/true),
       "attention's Dropout has no training_mode, so it drops nothing",
       "pass --train-dropout, or export a model that is loaded with "
       "attn_implementation=\"eager\"");
  warn(findDropouts(/*inAttention=*/false),
       "Dropout is in inference mode, so it drops nothing",
       "pass --train-dropout, or export with " + exportLine);

  // Whoever freezes a norm's gain likely wants its statistics fixed too.
  warn(findNodes([&](NodeOp node) {
         if (!isOneOf(node, {"BatchNormalization"}) || !isInInferenceMode(node))
           return false;
         Value input = findInput(node, 1);
         auto gain = input ? input.getDefiningOp<InitializerOp>() : nullptr;
         return !gain || trained.contains(gain) ||
                !gain->hasAttr(ir::attr::selected);
       }),
       "BatchNormalization is in inference mode, so it ignores the batch's "
       "statistics and never updates its own",
       "pass --train-batch-norm, or export with " + exportLine);
}

/// What no export keeps: `padding_idx`, `requires_grad`, and for the legacy
/// exporter, whether a tensor is a parameter or a buffer.
void Inspection::checkLostIntent() {
  // Padding that is masked gets no gradient anyway.
  bool masksAttention = hasNodes({"Softmax", "Attention"});
  auto learnsPadding = [&](InitializerOp weight, ElementsAttr values) {
    if (masksAttention || !isTable(weight, values))
      return false;
    for (NodeOp lookup : findReaders(weight, 0, {"Gather"}))
      if (Value indices = findInput(lookup, 1);
          indices && !findReaders(indices, 0, {"Equal", "Greater"}).empty())
        return false;
    Matrix table(values);
    return table.rows > 2 && table.columns > 1 &&
           llvm::count_if(llvm::seq(table.rows),
                          [&](int64_t row) { return table.isZero(row); }) == 1;
  };
  warn(findWeights(learnsPadding),
       "an embedding has one row of zeros, as with padding_idx, but ONNX has "
       "no such setting and the row is trained",
       "to keep it zero, export embedding(ids) * (ids != padding_idx)[..., "
       "None]");

  auto initializers = graph.getOps<InitializerOp>();
  if (llvm::any_of(initializers, [](InitializerOp initializer) {
        return initializer->hasAttr(ir::attr::selected);
      }))
    return;
  Names adapters = findWeights([](InitializerOp weight, ElementsAttr) {
    return weight.getLabel().contains("lora_");
  });
  if (adapters.size() < trained.size())
    warn(adapters,
         "ONNX does not record requires_grad, so all weights are trained and "
         "not only the LoRA adapters",
         "pass --trainable lora_ for the adapters alone, or --trainable . for "
         "all weights");

  // The legacy exporter names nodes by paths, and writes plain numbers as
  // `Constant` nodes. Graphs from elsewhere have scalar initializers for them.
  bool isFromLegacy =
      llvm::any_of(findNodes([](NodeOp) { return true; }),
                   [](StringRef name) { return name.starts_with("/"); });
  Names scalars;
  for (InitializerOp initializer : initializers)
    if (isFromLegacy && roles.mayBeScalarWeight(initializer))
      scalars.push_back(initializer.getLabel());
  warn(scalars,
       "the file does not say whether a scalar is a parameter or a buffer, so "
       "it is not trained",
       "pass --trainable . to train it with the rest, or export with "
       "torch.onnx.export(model.train(), ..., dynamo=True, optimize=False)");
}

namespace {
struct WarnOfTraps : demi::impl::WarnOfTrapsBase<WarnOfTraps> {
  void runOnOperation() override {
    for (GraphOp graph : getOperation().getOps<GraphOp>()) {
      // The tracer had the module itself to ask.
      if (llvm::any_of(graph.getOps<InitializerOp>(), findTracedRole))
        continue;
      Inspection inspection(graph);
      inspection.checkFolding();
      inspection.checkSharing();
      inspection.checkModes();
      inspection.checkLostIntent();
    }
    markAllAnalysesPreserved();
  }
};
} // namespace
