//===- Node.cpp - What a node's lowering works with -----------------------===//

#include "passes/Lower/Node.h"

#include <cmath>

using namespace mlir;

namespace demi::lower {

static constexpr size_t maxRank = 16;
static constexpr int64_t maxTensorElements = int64_t(1) << 34;
/// For all the loops of a model together, since each trip costs kernels.
static constexpr int64_t maxTrips = 4096;

void checkShape(ArrayRef<int64_t> shape) {
  if (shape.size() > maxRank)
    throw Refusal{
        llvm::formatv("has a tensor of rank {0}, and the limit is {1}",
                      shape.size(), maxRank),
        ""};
  int64_t elements = 1;
  for (int64_t size : shape) {
    if (size < 0)
      throw Refusal{"has a negative size in the shape " + formatShape(shape),
                    ""};
    if (size > maxTensorElements / elements)
      throw Refusal{"has the shape " + formatShape(shape) +
                        ", which is past the limit of 2^34 elements",
                    ""};
    elements *= std::max<int64_t>(size, 1);
  }
}

//===----------------------------------------------------------------------===//
// Inputs
//===----------------------------------------------------------------------===//

static StringRef describeElements(Tensor x) {
  return ir::isFloat(x)                 ? "floats"
         : x.elementType().isInteger(1) ? "booleans"
                                        : "integers";
}

bool Node::has(size_t input) const {
  if (input >= numInputs())
    return false;
  const Binding &value = function.bindings[op->getOperand(input)];
  return value.tensor || value.sequence || !value.foreignType.empty();
}

const Binding &Node::binding(size_t input) const {
  require(has(input), "lacks its input {0}", input);
  return function.bindings[op->getOperand(input)];
}

Tensor Node::any(size_t input) const {
  const Binding &value = binding(input);
  require(!value.sequence, "needs a tensor as input {0}, not a sequence",
          input);
  require(value.foreignType.empty(),
          "has an input of the type {0}, which is not supported",
          value.foreignType);
  return b.wrap(value.tensor);
}

Tensor Node::typed(size_t input, bool fits, StringRef expected) const {
  Tensor x = any(input);
  require(fits, "needs {0} as input {1}, not {2}", expected, input,
          describeElements(x));
  return x;
}

Tensor Node::floats(size_t input) const {
  return typed(input, ir::isFloat(any(input)), "floats");
}
Tensor Node::integers(size_t input) const {
  return typed(input, any(input).elementType().isInteger(64), "integers");
}
Tensor Node::bools(size_t input) const {
  return typed(input, any(input).elementType().isInteger(1), "booleans");
}
Tensor Node::numbers(size_t input) const {
  return typed(input, !any(input).elementType().isInteger(1), "numbers");
}
Tensor Node::like(size_t input, Tensor other) const {
  return typed(input, any(input).elementType() == other.elementType(),
               describeElements(other));
}

Tensor Node::data(size_t input, int64_t leastRank) const {
  Tensor x = floats(input);
  require(x.rank() >= leastRank,
          "needs rank {0} or more for input {1}, not the shape {2}", leastRank,
          input, describe(x));
  require(x.size() > 0, "computes with an empty tensor, of shape {0}",
          describe(x));
  return x;
}

SmallVector<Tensor> Node::sequence(size_t input) const {
  const Binding &value = binding(input);
  require(value.sequence.has_value(), "needs a sequence as input {0}", input);
  return llvm::map_to_vector(*value.sequence,
                             [&](Value item) { return b.wrap(item); });
}

std::vector<Element> Node::know(size_t input) const {
  Tensor x = any(input);
  require(x.size() <= Evaluator::maxElements,
          "has the shape {0} for input {1}, which is too long a list",
          describe(x), input);
  if (const Literal *literal = tryKnow(x))
    return literal->expand();
  throw Refusal{
      llvm::formatv(
          "has an input {0} that depends on the data or on a trained weight, "
          "so it cannot be compiled ahead of time",
          input),
      "shapes, axes, ratios and branches must follow from constants and input "
      "shapes; make that input a constant"};
}

Shape Node::knownIntegers(size_t input) const {
  integers(input);
  return llvm::map_to_vector<4>(know(input),
                                [](Element x) { return x.integer(); });
}

SmallVector<double> Node::knownNumbers(size_t input) const {
  bool isReal = ir::isFloat(any(input));
  return llvm::map_to_vector(know(input), [&](Element x) {
    return isReal ? x.real() : static_cast<double>(x.integer());
  });
}

static void requireOne(const Node &node, size_t input) {
  node.require(node.any(input).size() == 1,
               "needs one value as input {0}, not the shape {1}", input,
               describe(node.any(input)));
}

int64_t Node::knownInteger(size_t input) const {
  requireOne(*this, input);
  return knownIntegers(input).front();
}

double Node::knownNumber(size_t input) const {
  requireOne(*this, input);
  return knownNumbers(input).front();
}

std::optional<double> Node::tryKnowSplat(Tensor x) const {
  const Literal *literal = tryKnow(x);
  if (!literal || !literal->isSplat())
    return std::nullopt;
  Element value = literal->getStored().front();
  return ir::isFloat(x) ? value.real() : static_cast<double>(value.integer());
}

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

Attribute Node::setting(StringRef name) const {
  DictionaryAttr settings = onnx_ir::NodeOp(op).getSettingsAttr();
  return settings ? settings.get(name) : nullptr;
}

template <typename Attr>
static Attr getSetting(const Node &node, StringRef name, StringRef expected) {
  Attribute value = node.setting(name);
  node.require(!value || isa<Attr>(value), "needs {0} as its attribute '{1}'",
               expected, name);
  return cast_if_present<Attr>(value);
}

int64_t Node::integer(StringRef name, std::optional<int64_t> fallback) const {
  auto value = getSetting<IntegerAttr>(*this, name, "an integer");
  require(value || fallback, "lacks its attribute '{0}'", name);
  return value ? value.getInt() : *fallback;
}

float Node::real(StringRef name, float fallback) const {
  auto value = getSetting<FloatAttr>(*this, name, "a float");
  return value ? static_cast<float>(value.getValueAsDouble()) : fallback;
}

StringRef Node::choice(StringRef name, ArrayRef<StringRef> allowed) const {
  auto value = getSetting<StringAttr>(*this, name, "a string");
  if (!value || value.empty())
    return allowed.front();
  require(llvm::is_contained(allowed, value.getValue()),
          "has {0} as its '{1}', and demi supports only {2}",
          quoted(value.getValue()), name, llvm::join(allowed, ", "));
  return value;
}

std::optional<Shape> Node::list(StringRef name) const {
  auto value = getSetting<DenseI64ArrayAttr>(*this, name, "a list of integers");
  return value ? std::optional(Shape(value.asArrayRef())) : std::nullopt;
}

std::optional<Shape> Node::list(StringRef name, size_t input) const {
  return has(input) ? knownIntegers(input) : list(name);
}

Type Node::computeType(StringRef name, Type fallback) const {
  if (!setting(name))
    return fallback;
  Type type =
      getComputeType(onnx_ir::getElementType(integer(name), b.getContext()));
  require(type != nullptr, "has a '{0}' that is not supported", name);
  return type;
}

ArrayRef<float> Node::reals(StringRef name) const {
  auto value = getSetting<DenseF32ArrayAttr>(*this, name, "a list of floats");
  return value ? value.asArrayRef() : ArrayRef<float>();
}

Block *Node::findSubgraph(StringRef name) const {
  onnx_ir::NodeOp node = op;
  for (auto [i, body] : llvm::enumerate(node.getBodies()))
    if (cast<StringAttr>(node.getSubgraphsAttr()[i]) == name)
      return &body.front();
  return nullptr;
}

Block &Node::subgraph(StringRef name) const {
  Block *body = findSubgraph(name);
  require(body != nullptr, "lacks its attribute '{0}'", name);
  return *body;
}

SmallVector<Binding> Node::call(StringRef name, ArrayRef<Binding> inputs,
                                size_t numOutputs) {
  Block &body = subgraph(name);
  auto parameters = llvm::to_vector(body.getOps<onnx_ir::InputOp>());
  auto outputs = llvm::to_vector(body.getOps<onnx_ir::OutputOp>());
  require(parameters.size() == inputs.size() && outputs.size() == numOutputs,
          "needs {0} inputs and {1} outputs in its '{2}', not {3} and {4}",
          inputs.size(), numOutputs, name, parameters.size(), outputs.size());
  for (auto [parameter, input] : llvm::zip(parameters, inputs))
    function.bindings[parameter] = input;
  function.lowerBlock(body);
  function.focusOn(op);
  return llvm::map_to_vector(outputs, [&](onnx_ir::OutputOp output) {
    return function.bindings.lookup(output.getValue());
  });
}

void Node::beginTrip() {
  if (++function.trips > maxTrips)
    throw Refusal{
        llvm::formatv("takes the model's loops past the limit of {0} trips, "
                      "since each is unrolled",
                      maxTrips),
        "write the loop's work as ops on whole tensors, or bind smaller "
        "shapes"};
}

//===----------------------------------------------------------------------===//
// Checks and outputs
//===----------------------------------------------------------------------===//

int64_t Node::resolveAxis(int64_t axis, int64_t rank) const {
  require(axis >= -rank && axis < rank,
          "has the axis {0}, which is outside rank {1}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Shape Node::resolveAxes(ArrayRef<int64_t> axes, int64_t rank) const {
  Shape resolved;
  for (int64_t axis : axes) {
    require(!llvm::is_contained(resolved, resolveAxis(axis, rank)),
            "names the axis {0} twice", axis);
    resolved.push_back(resolveAxis(axis, rank));
  }
  return resolved;
}

Shape Node::commonShape(ArrayRef<int64_t> lhs, ArrayRef<int64_t> rhs) const {
  std::optional<Shape> shape = ir::broadcastShapes(lhs, rhs);
  if (!shape)
    refuse("cannot broadcast the shapes {0} and {1} together", formatShape(lhs),
           formatShape(rhs));
  checkShape(*shape);
  return *shape;
}

Tensor Node::stretch(Tensor x, ArrayRef<int64_t> shape, StringRef what) const {
  if (ir::broadcastShapes(x.shape(), shape) != Shape(shape))
    refuse("cannot broadcast {0} of shape {1} to {2}", what, describe(x),
           formatShape(shape));
  return broadcast(x, shape);
}

Tensor Node::asScalar(Tensor x, StringRef what) const {
  require(x.size() == 1, "needs one value as its {0}, not the shape {1}", what,
          describe(x));
  return reshape(x, {});
}

void Node::requireShape(Tensor x, ArrayRef<int64_t> shape,
                        StringRef what) const {
  if (x.shape() != shape)
    refuse("needs {0} of shape {1}, not {2}", what, formatShape(shape),
           describe(x));
}

bool Node::wants(size_t output) const {
  return output < numOutputs() && function.live.contains(op->getResult(output));
}

void Node::set(size_t output, Binding binding) {
  if (!wants(output))
    return;
  if (binding.tensor) {
    ir::Tensor x = b.wrap(binding.tensor);
    checkShape(x.shape());
    // Cutting an empty tensor off from its sources leaves their ops dead.
    if (x.size() == 0)
      binding.tensor = b.splat(0, x.type());
  }
  function.bindings[op->getResult(output)] = std::move(binding);
}

Tensor Node::constant(ArrayRef<int64_t> values, ArrayRef<int64_t> shape) const {
  return b.constant(DenseElementsAttr::get(
      RankedTensorType::get(shape, b.getI64Type()), values));
}

Tensor Node::floatConstant(ArrayRef<float> values,
                           ArrayRef<int64_t> shape) const {
  return b.constant(DenseElementsAttr::get(
      RankedTensorType::get(shape, b.getF32Type()), values));
}

int64_t Node::stream() const {
  return function.trips * static_cast<int64_t>(function.positions.size()) +
         function.positions.lookup(op);
}

Tensor Node::fill(double value, ArrayRef<int64_t> shape,
                  Type elementType) const {
  checkShape(shape);
  return b.splat(value, RankedTensorType::get(shape, elementType));
}

Tensor insertAxis(Tensor x, int64_t axis) {
  Shape shape(x.shape());
  shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

Tensor removeAxis(Tensor x, int64_t axis) {
  Shape shape(x.shape());
  shape.erase(shape.begin() + axis);
  return reshape(x, shape);
}

Shape withSize(ArrayRef<int64_t> shape, int64_t axis, int64_t size) {
  Shape changed(shape);
  changed[axis] = size;
  return changed;
}

Tensor countAlong(Tensor x, int64_t axis) {
  return x.builder().iota(withSize(Shape(x.rank(), 1), axis, x.dim(axis)),
                          axis);
}

Tensor neutralElement(ir::ReduceKind kind, Tensor x) {
  bool isMax = kind == ir::ReduceKind::Max;
  if (ir::isFloat(x))
    return x.builder().scalar(isMax ? -HUGE_VAL : HUGE_VAL);
  return x.builder().constant(DenseElementsAttr::get(
      x.type().clone(ArrayRef<int64_t>()), isMax ? INT64_MIN : INT64_MAX));
}

Tensor isExtreme(ir::ReduceKind kind, Tensor x, ArrayRef<int64_t> axes) {
  return equal(x, reduce(kind, x, axes)) | notEqual(x, x);
}

Tensor findFirst(Tensor holds, int64_t axis) {
  auto last = static_cast<double>(holds.dim(axis) - 1);
  return reduce(ir::ReduceKind::Min,
                select(holds, countAlong(holds, axis), last), axis);
}

Tensor normRoot(Tensor powers, double p) {
  Tensor isZero = equal(powers, 0), safe = select(isZero, 1, powers);
  return select(isZero, 0, p == 2 ? sqrt(safe) : pow(safe, 1 / p));
}

Tensor wrapInto(Tensor x, int64_t divisor) {
  auto period = static_cast<double>(divisor);
  Tensor rest = x - x / period * period;
  return select(rest < 0, rest + period, rest);
}

// A tree of multiplications, whose gradient is right where a factor is zero.
Tensor multiplyAlong(Tensor x, int64_t axis) {
  while (x.dim(axis) > 1) {
    int64_t half = x.dim(axis) / 2;
    Tensor pairs = slice(x, axis, 0, half) * slice(x, axis, half, half);
    x = x.dim(axis) % 2 ? ir::concat({pairs, slice(x, axis, 2 * half, 1)}, axis)
                        : pairs;
  }
  return x;
}

} // namespace demi::lower
