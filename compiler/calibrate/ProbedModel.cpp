//===- ProbedModel.cpp - Running any plan with FP32 kernels ---------------===//

#include "compiler/calibrate/ProbedModel.h"

#include "dialects/onnx/Values.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace demi;
using namespace demi::calibration;
using namespace demi::onnx_ir;

/// FP32 outputs beyond this are computed again for each plan.
static constexpr size_t maxKeptBytes = size_t(512) << 20;
/// A plan has failed once a node has run this much more often than in FP32.
static constexpr int64_t runawayFactor = 4, runawaySlack = 10000;
static constexpr int64_t minFedElements = 1 << 14;

const Run::Probe *Run::operator[](Site site) const {
  auto found = sites->find(site);
  if (found == sites->end() || !probes[found->second].calls)
    return nullptr;
  return &probes[found->second];
}

static Operation *getOwner(Site site) {
  if (auto *operand = dyn_cast<OpOperand *>(site))
    return operand->getOwner();
  return cast<Value>(site).getDefiningOp();
}

/// Whether the site is rounded when its node is half.
static bool isNarrowed(Site site) {
  auto node = dyn_cast<NodeOp>(getOwner(site));
  auto narrows =
      node ? node->getAttrOfType<DenseBoolArrayAttr>(attr::narrows) : nullptr;
  if (!narrows)
    return false;
  if (auto result = dyn_cast<Value>(site))
    return narrows[node.getNumOperands() +
                   cast<OpResult>(result).getResultNumber()];
  // These read a computed value in whichever type it has.
  auto *operand = cast<OpOperand *>(site);
  for (StringRef op : {"Cast", "CastLike", "Shape", "Size"})
    if (isStandard(node, op) && !isStoredTensor(operand->get()))
      return false;
  return narrows[operand->getOperandNumber()];
}

static ResultRange createProbe(OpBuilder &b, StringRef op, ValueRange operands,
                               size_t first) {
  DictionaryAttr settings;
  if (op == probeOp)
    settings = b.getDictionaryAttr(
        b.getNamedAttr("first", b.getI64IntegerAttr(int64_t(first))));
  return b
      .create<NodeOp>(b.getUnknownLoc(), operands.getTypes(),
                      b.getStringAttr(op), operands, settings,
                      b.getStringAttr(probeDomain), b.getI64IntegerAttr(1),
                      /*subgraphs=*/nullptr, /*bodiesCount=*/0)
      .getResults();
}

void ProbedModel::insertProbes(Operation *op, const IRMapping &copies) {
  Operation *copy = copies.lookup(op);
  OpBuilder b(copy);
  auto add = [&](Site site) {
    sites[site] = isResult.size();
    isResult.push_back(isa<Value>(site));
  };

  // One probe takes all the operands, so that the rounded copy of a weight is
  // not made before the activation that it meets.
  SmallVector<OpOperand *> narrowed;
  SmallVector<Value> operands;
  size_t first = isResult.size();
  for (OpOperand &operand : op->getOpOperands()) {
    if (!isNarrowed(&operand))
      continue;
    add(&operand);
    narrowed.push_back(&copy->getOpOperand(operand.getOperandNumber()));
    operands.push_back(narrowed.back()->get());
  }
  if (!operands.empty())
    for (auto [operand, probed] :
         llvm::zip(narrowed, createProbe(b, probeOp, operands, first)))
      operand->set(probed);

  // ONNX Runtime infers no shape through a probe, and Scan needs those of its
  // body's outputs.
  if (auto output = dyn_cast<OutputOp>(copy)) {
    TensorType type = getKnownType(op->getOperand(0));
    if (type && type.hasRank() && isa<NodeOp>(op->getParentOp()) &&
        !isa_and_present<RankedTensorType>(
            output.getDeclared().value_or(Type())))
      output.setDeclared(type);
  }

  b.setInsertionPointAfter(copy);
  // The planner knows the values that the file holds, and their readers round.
  if (isStandard(dyn_cast<NodeOp>(op), "Constant"))
    return;
  for (auto [result, copied] :
       llvm::zip(op->getResults(), copy->getResults())) {
    Type element = getKnownElementType(result);
    if (!isa_and_present<Float32Type, Float16Type>(element))
      continue;
    Value probed = createProbe(b, element.isF32() ? probeOp : holdOp, copied,
                               isResult.size())[0];
    // An input that is an output too has one name for both.
    copied.replaceUsesWithIf(probed, [&](OpOperand &use) {
      return use.getOwner() != probed.getDefiningOp() &&
             !(isa<InputOp>(op) && isa<OutputOp>(use.getOwner()));
    });
    if (element.isF32())
      add(Value(result));
  }
}

/// Makes inputs of the large FP32 weights, wherever they stand. ONNX Runtime
/// reads an input in place, while it copies an initializer, and Protobuf limits
/// those of subgraphs to 2 GiB. Some quantized kernels need theirs as they are.
static Feeds turnWeightsIntoInputs(GraphOp graph) {
  OpBuilder b(graph);
  Feeds feeds;
  graph.walk([&](Operation *op) {
    if (op->getNumResults() != 1)
      return;
    Value value = op->getResult(0);
    auto tensor =
        dyn_cast_if_present<DenseResourceElementsAttr>(getStoredTensor(value));
    if (!tensor || !tensor.getElementType().isF32() ||
        tensor.size() < minFedElements ||
        llvm::any_of(value.getUsers(), llvm::IsaPred<OutputOp>))
      return;
    std::string name = llvm::formatv("{0}.{1}", probeDomain, feeds.size());
    b.setInsertionPointToStart(graph.getBody());
    value.replaceAllUsesWith(b.create<InputOp>(op->getLoc(), value.getType(),
                                               name, tensor.getType()));
    ArrayRef<char> bytes = tensor.getData();
    feeds[name] = {"float32", tensor.getType().getShape().vec(),
                   std::as_bytes(std::span(bytes.data(), bytes.size()))};
    op->erase();
  });
  return feeds;
}

ProbedModel::ProbedModel(ModuleOp module, const Origins &origins,
                         const Batches &batches, HalfFormat format)
    : batches(batches), format(format) {
  IRMapping copies;
  OwningOpRef<ModuleOp> probed = cast<ModuleOp>(module->clone(copies));
  module.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isa<InputOp, NodeOp, OutputOp>(op))
      insertProbes(op, copies);
  });
  weights = turnWeightsIntoInputs(*probed->getOps<GraphOp>().begin());
  runnable = makeRunnable(exportModel(*probed, origins));

  reference = startRun();
  size_t bytes = 0;
  for (int64_t i = 0; i < batches.size(); ++i) {
    std::vector<Output> outputs = runBatch(i, &reference);
    for (const Output &output : outputs)
      for (const Tensor &tensor : output)
        bytes += sizeof tensor + tensor.bytes.size();
    if (i == 0 || bytes <= maxKeptBytes)
      expected.push_back(std::move(outputs));
  }
}

Run ProbedModel::startRun() const {
  return {&sites, std::vector<Run::Probe>(isResult.size()), {}};
}

std::vector<Output> ProbedModel::runBatch(int64_t index, Run *run) {
  // Only a new session starts its generators from their seeds again.
  if (!session || runnable.isRandom)
    session.emplace(runnable.exported);
  auto listen = [&](size_t id, std::span<const int64_t> shape,
                    std::span<const float> values, float *result) {
    if (!run) {
      llvm::copy(values, result);
      return true;
    }
    Run::Probe &probe = run->probes[id];
    probe.shape.assign(shape.begin(), shape.end());
    probe.record(values, format, probe.rounds, result);
    if (isResult[id])
      probe.survey(values);
    // A loop that waits for convergence may never end in half precision.
    return probe.calls <=
           runawayFactor * reference.probes[id].calls + runawaySlack;
  };
  Feeds feeds = batches[index];
  feeds.insert(weights.begin(), weights.end());
  return session->run(feeds, listen);
}

Run ProbedModel::measure() {
  Run run = startRun();
  for (auto [site, id] : sites)
    run.probes[id].rounds =
        getOwner(site)->hasAttr(attr::half) && isNarrowed(site);
  run.deviations.resize(expected.front().size());
  for (int64_t i = 0; i < batches.size(); ++i) {
    std::vector<Output> recomputed;
    bool isKept = i < std::ssize(expected);
    if (!isKept)
      recomputed = runBatch(i, nullptr);
    try {
      for (auto [deviation, want, have] :
           llvm::zip_equal(run.deviations, isKept ? expected[i] : recomputed,
                           runBatch(i, &run)))
        deviation.add(want, have);
    } catch (const Refusal &) {
      // The FP32 model ran, so rounding is at fault: it moved an index, say.
      for (Deviation &deviation : run.deviations)
        deviation.addMissing();
    }
  }
  return run;
}
