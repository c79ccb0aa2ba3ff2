//===- Describe.cpp - From planned IR to a program ------------------------===//

#include "compiler/Describe.h"

#include "compiler/LaunchOrigins.h"
#include "compiler/UnreadBytes.h"
#include "dialects/demi/VariableTable.h"
#include "passes/Codegen/Stages.h"
#include "passes/Distribute/Annotations.h"
#include "passes/Entry.h"
#include "passes/Step/MaskInputs.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace demi;
using namespace demi::ir;
using format::Direction;

static int64_t getInteger(Attribute attribute) {
  return cast<IntegerAttr>(attribute).getInt();
}

static std::string getString(Attribute attribute) {
  return attribute ? cast<StringAttr>(attribute).str() : "";
}

static format::ElementType describeType(Type type) {
  using enum format::ElementType;
  if (type.isF16() || type.isBF16())
    return type.isF16() ? F16 : BF16;
  // A pooling's choices are `i32`, of which only the size matters.
  return type.isInteger(64) ? I64 : type.isInteger(1) ? Bool : F32;
}

static std::unique_ptr<format::BufferT>
makeBuffer(format::Arena arena, Attribute offset, RankedTensorType type) {
  auto buffer = std::make_unique<format::BufferT>();
  buffer->arena = arena;
  buffer->offset = getInteger(offset);
  buffer->type = describeType(type.getElementType());
  buffer->shape = type.getShape();
  return buffer;
}

/// The memory of `variable`, seen as a tensor of `type`.
static std::unique_ptr<format::BufferT> makeBuffer(VariableOp variable,
                                                   RankedTensorType type) {
  auto buffer =
      makeBuffer(format::Arena::State, variable->getAttr(attr::offset), type);
  buffer->per_rank = variable->hasAttr(attr::perRank);
  return buffer;
}

template <typename Op>
static std::unique_ptr<format::WindowT> describeWindow(Op op) {
  auto window = std::make_unique<format::WindowT>();
  window->strides = op.getStrides();
  window->dilations = op.getDilations();
  window->pads_begin = op.getPadsBegin();
  window->pads_end = op.getPadsEnd();
  return window;
}

static format::KernelT describeKernel(Operation *op) {
  format::KernelT kernel;
  kernel.symbol = getString(op->getAttr(attr::kernel));
  kernel.schedule = getScheduleName(op);
  kernel.tasks = getInteger(op->getAttr(attr::tasks));
  if (Attribute threads = op->getAttr(attr::threads))
    kernel.threads = static_cast<int32_t>(getInteger(threads));
  kernel.accumulates = isa<ScatterAddOp, NumberRowsOp>(op);
  kernel.unread_bytes = countUnreadBytes(op);
  return kernel;
}

static format::OperationUnion describeOperation(Operation *op) {
  format::OperationUnion operation;
  if (op->hasAttr(attr::kernel)) {
    operation.Set(describeKernel(op));
    return operation;
  }
  auto convolution = [&](Direction direction) {
    return [&operation, direction](auto conv) {
      format::ConvolutionT described;
      described.direction = direction;
      described.window = describeWindow(conv);
      described.groups = conv.getGroups();
      described.channels_last_weight = conv.getChannelsLastWeight();
      operation.Set(std::move(described));
    };
  };
  TypeSwitch<Operation *>(op)
      .Case([&](MatMulOp product) {
        operation.Set(format::MatMulT{
            {}, product.getTransposeLhs(), product.getTransposeRhs()});
      })
      .Case<ConvOp>(convolution(Direction::Forward))
      .Case<ConvInputGradOp>(convolution(Direction::InputGradient))
      .Case<ConvWeightGradOp>(convolution(Direction::WeightGradient))
      .Case<AttentionOp, AttentionGradOp>([&](auto attention) {
        format::AttentionT described;
        described.direction = isa<AttentionOp>(op) ? Direction::Forward
                                                   : Direction::InputGradient;
        described.scale = attention.getScale().convertToFloat();
        described.packed = attention.getHeads().size() == 1;
        described.has_bias = attention.getBias() != nullptr;
        described.causal = attention.getCausal();
        described.bias_fills = attention.getBiasFills();
        described.nan_if_masked = attention.getNanIfMasked();
        described.ratio = attention.getRatio().convertToFloat();
        described.stream = static_cast<int64_t>(attention.getStream());
        operation.Set(described);
      })
      .Case<PoolOp, PoolGradOp>([&](auto pool) {
        format::PoolT described;
        described.direction =
            isa<PoolOp>(op) ? Direction::Forward : Direction::InputGradient;
        described.kind = static_cast<format::PoolKind>(pool.getKind());
        described.kernel = pool.getKernel();
        described.window = describeWindow(pool);
        operation.Set(std::move(described));
      })
      .Case([&](ScatterAddOp scatter) {
        operation.Set(
            format::ScatterAddT{{}, static_cast<int64_t>(scatter.getAxis())});
      })
      .Case([&](LookupOp) { operation.Set(format::LookupT()); })
      .Case([&](NumberRowsOp) { operation.Set(format::NumberRowsT()); })
      .Case([&](SumOverRanksOp) {
        operation.Set(
            format::CollectiveT{{}, format::CollectiveKind::AllReduce});
      })
      .Case([&](CollectiveOp collective) {
        operation.Set(format::CollectiveT{
            {}, static_cast<format::CollectiveKind>(collective.getKind())});
      });
  return operation;
}

// The dialect lists these in the format's order.
static_assert(llvm::to_underlying(format::PoolKind::MAX) ==
              getMaxEnumValForPoolKind());
static_assert(llvm::to_underlying(format::CollectiveKind::MAX) ==
              getMaxEnumValForCollectiveKind());
static_assert(llvm::to_underlying(format::Role::MAX) == getMaxEnumValForRole());

static std::vector<std::string> listSourceNodes(Operation *launch) {
  llvm::SetVector<StringAttr> names;
  launch->walk([&](Operation *op) {
    // A library call may stand for many nodes.
    op->getLoc()->walk([&](Location loc) {
      if (SourceNode node = SourceNode::at(loc))
        names.insert(node.name);
      return op->hasTrait<LibraryCall>() ? WalkResult::advance()
                                         : WalkResult::interrupt();
    });
  });
  std::vector<std::string> nodes;
  llvm::append_range(nodes, llvm::map_range(names, getString));
  return nodes;
}

namespace {
class EntryDescriber {
public:
  EntryDescriber(func::FuncOp function, const VariableTable &variables)
      : function(function), variables(variables), origins(function, variables) {
  }

  std::unique_ptr<format::EntryT> describe();

private:
  /// An offset in the scratch arena, or a variable's symbol.
  Attribute findHome(Value value) const;
  std::unique_ptr<format::BufferT> bufferAt(Attribute home, Value value) const;
  std::unique_ptr<format::BufferT> bufferOf(Value value) const {
    return bufferAt(findHome(value), value);
  }
  std::unique_ptr<format::PortT> describePort(Value value,
                                              DictionaryAttr attributes) const;
  void addLaunch(Operation *op);
  void addCopy(WriteOp write);
  void addCollective(CollectiveOp op);
  void addIndexChecks(Value flags, DictionaryAttr attributes);

  mutable func::FuncOp function;
  const VariableTable &variables;
  LaunchOrigins origins;
  std::unique_ptr<format::EntryT> entry = std::make_unique<format::EntryT>();
};
} // namespace

Attribute EntryDescriber::findHome(Value value) const {
  value = stripReshapes(value);
  if (auto input = dyn_cast<BlockArgument>(value))
    return function.getArgAttr(input.getArgNumber(), attr::offset);
  if (auto read = value.getDefiningOp<ReadOp>())
    return read.getVariableAttr();
  auto homes = value.getDefiningOp()->getAttrOfType<ArrayAttr>(attr::buffers);
  return homes[cast<OpResult>(value).getResultNumber()];
}

std::unique_ptr<format::BufferT> EntryDescriber::bufferAt(Attribute home,
                                                          Value value) const {
  if (auto symbol = dyn_cast<FlatSymbolRefAttr>(home))
    return makeBuffer(variables.lookup(symbol), typeOf(value));
  return makeBuffer(format::Arena::Scratch, home, typeOf(value));
}

std::unique_ptr<format::PortT>
EntryDescriber::describePort(Value value, DictionaryAttr attributes) const {
  auto port = std::make_unique<format::PortT>();
  port->name = getString(attributes.get(attr::name));
  port->buffer = bufferOf(value);
  port->declared_type = getString(attributes.get(attr::declaredType));
  if (port->declared_type.empty() && elementTypeOf(value).isF32())
    port->declared_type = "float32";
  port->is_mask = attributes.contains(maskInputAttr);
  if (auto range = attributes.getAs<DenseI64ArrayAttr>(attr::range)) {
    bool hasIgnored = range.size() > 2;
    port->range = std::make_unique<format::ValueRangeT>(format::ValueRangeT{
        {}, range[0], range[1], hasIgnored, hasIgnored ? range[2] : 0});
  }
  return port;
}

void EntryDescriber::addLaunch(Operation *op) {
  auto &launch =
      entry->launches.emplace_back(std::make_unique<format::LaunchT>());
  launch->operation = describeOperation(op);
  for (Value input : op->getOperands())
    launch->inputs.push_back(bufferOf(input));
  for (Value output : op->getResults()) {
    launch->outputs.push_back(bufferOf(output));
    launch->origins.push_back(
        std::make_unique<format::OriginT>(origins.describe(output)));
  }
  launch->nodes = listSourceNodes(op);
}

void EntryDescriber::addCopy(WriteOp write) {
  auto &launch =
      entry->launches.emplace_back(std::make_unique<format::LaunchT>());
  launch->operation.Set(format::CopyT());
  launch->inputs.push_back(bufferOf(write.getValue()));
  launch->outputs.push_back(
      bufferAt(write.getVariableAttr(), write.getValue()));
}

void EntryDescriber::addCollective(CollectiveOp op) {
  auto &launch =
      entry->launches.emplace_back(std::make_unique<format::LaunchT>());
  launch->operation = describeOperation(op);
  VariableOp source = variables.lookup(op.getSourceAttr());
  VariableOp destination = variables.lookup(op.getDestinationAttr());
  launch->inputs.push_back(makeBuffer(source, source.getType()));
  launch->outputs.push_back(makeBuffer(destination, destination.getType()));
  // The runtime divides it, since a batch's entry serves any number of ranks.
  launch->outputs[0]->per_rank = op.getKind() == CollectiveKind::ReduceScatter;
}

void EntryDescriber::addIndexChecks(Value flags, DictionaryAttr attributes) {
  auto add = [&](Attribute node, Attribute extent) -> format::BufferT & {
    auto &check = entry->index_checks.emplace_back(
        std::make_unique<format::IndexCheckT>());
    check->node = getString(node);
    check->extent = getInteger(extent);
    return *(check->buffer = bufferOf(flags));
  };
  auto extents = attributes.getAs<ArrayAttr>(attr::indexCheck);
  if (!extents) {
    add(attributes.get(attr::name), attributes.get(attr::indexCheck));
    return;
  }
  for (auto [row, node, extent] :
       llvm::enumerate(attributes.getAs<ArrayAttr>(attr::name), extents)) {
    format::BufferT &flag = add(node, extent);
    flag.offset += row * bytesOf(flags.getType()) / extents.size();
    flag.shape = {};
  }
}

std::unique_ptr<format::EntryT> EntryDescriber::describe() {
  entry->ranks = static_cast<int32_t>(getRanks(function));
  for (format::EntryKind kind : format::EnumValuesEntryKind())
    if (getEntryKind(function).equals_insensitive(
            format::EnumNameEntryKind(kind)))
      entry->kind = kind;
  for (BlockArgument input : function.getArguments())
    entry->inputs.push_back(
        describePort(input, function.getArgAttrDict(input.getArgNumber())));

  // No write stands before a launch that needs the old value.
  for (Operation &op : function.front()) {
    if (op.hasAttr(attr::buffers))
      addLaunch(&op);
    else if (auto collective = dyn_cast<CollectiveOp>(op))
      addCollective(collective);
    else if (auto write = dyn_cast<WriteOp>(op);
             write && findHome(write.getValue()) != write.getVariableAttr())
      addCopy(write);
  }

  for (auto [index, value] :
       llvm::enumerate(getReturn(function).getOperands())) {
    auto attributes = DictionaryAttr::get(function.getContext(),
                                          function.getResultAttrs(index));
    if (attributes.contains(attr::indexCheck))
      addIndexChecks(value, attributes);
    else
      entry->outputs.push_back(describePort(value, attributes));
  }
  return std::move(entry);
}

uint64_t demi::appendData(Program &program, ArrayRef<char> bytes) {
  uint64_t offset = llvm::alignTo(program.data.size(), 64);
  program.data.resize(offset + bytes.size());
  std::memcpy(program.data.data() + offset, bytes.data(), bytes.size());
  return offset;
}

Program demi::describeProgram(ModuleOp module) {
  Program program;
  format::DescriptionT &description = program.description;
  description.state_bytes = getInteger(module->getAttr(attr::stateBytes));
  description.scratch_bytes = getInteger(module->getAttr(attr::scratchBytes));
  // Pages that are never touched cost nothing, and growing would copy.
  program.data.reserve(description.state_bytes + (16 << 20));

  for (auto op : module.getOps<VariableOp>()) {
    if (op->hasAttr(attr::bucket) || op->hasAttr(attr::perRank))
      continue;
    auto &variable = description.variables.emplace_back(
        std::make_unique<format::VariableT>());
    variable->name = op.getLabel();
    variable->role = static_cast<format::Role>(op.getRole());
    variable->buffer = makeBuffer(op, op.getType());
    variable->ranks = static_cast<int32_t>(getRanks(op));
    if (Attribute holder = op->getAttr(attr::holder)) {
      variable->holder = getString(holder);
      variable->start = getStart(op);
    }
    SmallVector<char> storage;
    if (ElementsAttr initial = op.getInitialAttr())
      variable->data_offset =
          static_cast<int64_t>(appendData(program, getBytes(initial, storage)));
  }
  VariableTable variables(module);
  for (auto function : module.getOps<func::FuncOp>())
    if (!getEntryKind(function).empty())
      description.entries.push_back(
          EntryDescriber(function, variables).describe());
  return program;
}
