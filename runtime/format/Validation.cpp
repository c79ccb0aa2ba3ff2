//===- Validation.cpp - Checks that a program is consistent ---------------===//

#include "runtime/format/Validation.h"

#include "runtime/format/Architecture.h"
#include "runtime/format/Buffer.h"
#include "runtime/format/RankValidation.h"
#include "runtime/format/Text.h"

#include <algorithm>
#include <cmath>
#include <set>

using namespace demi::format;

namespace demi {
namespace {

constexpr uint64_t maxArenaBytes = uint64_t{1} << 46;
constexpr int64_t maxWindowValue = int64_t{1} << 30;
constexpr size_t maxRank = 64;
constexpr int maxBlockThreads = 1024;

using Shape = std::vector<int64_t>;

template <typename Enum>
bool isKnown(Enum value) {
  return value <= Enum::MAX;
}

bool isFloat(ElementType type) {
  return type == ElementType::F32 || type == ElementType::F16 ||
         type == ElementType::BF16;
}

bool fits(uint64_t offset, uint64_t bytes, uint64_t room) {
  return offset <= room && bytes <= room - offset;
}

bool overlap(const BufferT &a, const BufferT &b) {
  return a.arena == b.arena &&
         std::max(a.offset, b.offset) <
             std::min(a.offset + byteCount(a), b.offset + byteCount(b));
}

class Validator {
public:
  Validator(const Program &program, std::string_view name)
      : description(program.description), data(program.data), name(name),
        isCuda(description.target == "cuda") {}

  void run();

private:
  void require(bool condition, std::string_view problem) const;
  /// Refuses a form that the program's target does not have.
  void requireOfTarget(bool condition) const {
    require(condition, "has a form that its target lacks");
  }
  const BufferT &checkTensor(const std::unique_ptr<BufferT> &buffer) const;
  const BufferT &checkBuffer(const std::unique_ptr<BufferT> &buffer) const;
  void checkVariable(const VariableT &variable) const;
  void checkEntry(const EntryT &entry, const std::string &entryName);
  void checkLaunch(const LaunchT &launch) const;
  void checkKernel(const KernelT &op, const LaunchT &launch) const;
  void checkAttention(const AttentionT &op, const LaunchT &launch) const;
  void checkArity(const LaunchT &launch, size_t inputs, size_t outputs) const;
  void checkProductTypes(const LaunchT &launch) const;
  void checkWindow(const WindowT *window, std::span<const int64_t> kernel,
                   const Shape &x, const Shape &y) const;
  void checkMatMul(const MatMulT &op, const LaunchT &launch) const;
  void checkConvolution(const ConvolutionT &op, const LaunchT &launch) const;
  void checkPool(const PoolT &op, const LaunchT &launch) const;
  void checkScatterAdd(const ScatterAddT &op, const LaunchT &launch) const;
  void checkTables(const BufferT &indices, size_t tables,
                   const LaunchT &launch) const;
  void checkLookup(const LaunchT &launch) const;
  void checkNumberRows(const LaunchT &launch) const;
  void checkCollective(const CollectiveT &op, const LaunchT &launch) const;

  const DescriptionT &description;
  std::span<const std::byte> data;
  std::string_view name;
  bool isCuda;
  /// The part being checked.
  std::string subject = "its description";
};

} // namespace

void Validator::require(bool condition, std::string_view problem) const {
  if (!condition)
    refuseDamaged(name, subject, problem);
}

const BufferT &
Validator::checkTensor(const std::unique_ptr<BufferT> &buffer) const {
  require(buffer != nullptr, "lacks a buffer");
  require(isKnown(buffer->arena), "has a buffer in an unknown arena");
  require(isKnown(buffer->type), "has a buffer of an unknown type");
  require(buffer->shape.size() <= maxRank, "has a buffer with too many axes");
  // An empty axis counts as 1, so that it cannot hide an overflow of the rest.
  uint64_t bytes = elementBytes(buffer->type);
  for (int64_t size : buffer->shape) {
    require(size >= 0, "has a buffer with a negative size");
    uint64_t factor = std::max<int64_t>(size, 1);
    require(factor <= maxArenaBytes / bytes, "has a buffer that is too large");
    bytes *= factor;
  }
  return *buffer;
}

const BufferT &
Validator::checkBuffer(const std::unique_ptr<BufferT> &buffer) const {
  checkTensor(buffer);
  require(buffer->offset % bufferAlignment(description) == 0,
          "has a misaligned buffer");
  require(fits(buffer->offset, byteCount(*buffer),
               buffer->arena == Arena::State ? description.state_bytes
                                             : description.scratch_bytes),
          "has a buffer outside its arena");
  return *buffer;
}

void Validator::checkVariable(const VariableT &variable) const {
  require(isKnown(variable.role), "has an unknown role");
  const BufferT &buffer = variable.holder.empty()
                              ? checkBuffer(variable.buffer)
                              : checkTensor(variable.buffer);
  require(buffer.arena == Arena::State, "is not in the state arena");
  require(variable.data_offset == -1 ||
              fits(variable.data_offset, byteCount(buffer), data.size()),
          "has its values outside the file");
  require(variable.role != Role::Control || elementCount(buffer.shape) == 1,
          "is a control but not a scalar");
}

void Validator::checkArity(const LaunchT &launch, size_t inputs,
                           size_t outputs) const {
  require(launch.inputs.size() == inputs && launch.outputs.size() == outputs,
          "has the wrong number of buffers");
}

void Validator::checkProductTypes(const LaunchT &launch) const {
  ElementType type = launch.inputs[0]->type, result = launch.outputs[0]->type;
  require(isFloat(type) && launch.inputs[1]->type == type &&
              (result == type || result == ElementType::F32),
          "has types that do not fit together");
}

void Validator::checkMatMul(const MatMulT &op, const LaunchT &launch) const {
  bool hasBias = launch.inputs.size() == 3;
  checkArity(launch, hasBias ? 3 : 2, 1);
  checkProductTypes(launch);
  Shape lhs = launch.inputs[0]->shape, rhs = launch.inputs[1]->shape;
  const Shape &result = launch.outputs[0]->shape;
  size_t rank = result.size();
  require(rank >= 2 && lhs.size() == rank && rhs.size() == rank,
          "has ranks that do not fit together");
  if (op.transpose_lhs)
    std::swap(lhs[rank - 2], lhs[rank - 1]);
  if (op.transpose_rhs)
    std::swap(rhs[rank - 2], rhs[rank - 1]);
  require(std::equal(lhs.begin(), lhs.end() - 1, result.begin()) &&
              std::equal(rhs.begin(), rhs.end() - 2, result.begin()) &&
              lhs[rank - 1] == rhs[rank - 2] && rhs.back() == result.back(),
          "has shapes that do not fit together");
  require(!hasBias || (rank == 2 && lhs[1] > 0 &&
                       launch.inputs[2]->type == launch.outputs[0]->type &&
                       launch.inputs[2]->shape == Shape{result[1]}),
          "has a bias that does not fit its result");
}

void Validator::checkWindow(const WindowT *window,
                            std::span<const int64_t> kernel, const Shape &x,
                            const Shape &y) const {
  size_t axes = kernel.size();
  require(axes >= 1 && axes <= 3 && x.size() == axes + 2 &&
              y.size() == axes + 2,
          "has ranks that do not fit together");
  auto isValid = [&](std::span<const int64_t> values, int64_t least) {
    return values.size() == axes && std::ranges::min(values) >= least &&
           std::ranges::max(values) <= maxWindowValue;
  };
  require(window && isValid(kernel, 1) && isValid(window->strides, 1) &&
              isValid(window->dilations, 1) && isValid(window->pads_begin, 0) &&
              isValid(window->pads_end, 0),
          "has an invalid window");
  require(x[0] == y[0], "has two batch sizes");
  for (size_t i = 0; i < axes; ++i) {
    int64_t padded = x[i + 1] + window->pads_begin[i] + window->pads_end[i];
    int64_t room = padded - (kernel[i] - 1) * window->dilations[i] - 1;
    require(y[i + 1] == (room < 0 ? 0 : room / window->strides[i] + 1),
            "has shapes that do not fit its window");
  }
}

void Validator::checkConvolution(const ConvolutionT &op,
                                 const LaunchT &launch) const {
  checkArity(launch, 2, 1);
  checkProductTypes(launch);
  require(isKnown(op.direction), "has an unknown direction");
  requireOfTarget(
      op.channels_last_weight == isCuda &&
      (!isCuda || launch.inputs[0]->type == launch.outputs[0]->type));
  Shape x = launch.inputs[0]->shape, w = launch.inputs[1]->shape,
        y = launch.outputs[0]->shape;
  if (op.direction == Direction::InputGradient)
    std::swap(x, y);
  else if (op.direction == Direction::WeightGradient)
    std::swap(w, y);
  require(w.size() > 2, "has weights with no spatial axis");
  if (op.channels_last_weight)
    std::rotate(w.begin() + 1, w.end() - 1, w.end());
  checkWindow(op.window.get(), std::span(w).subspan(2), x, y);
  require(op.groups >= 1 && x.back() % op.groups == 0 &&
              w[0] % op.groups == 0 && w[1] == x.back() / op.groups &&
              w[0] == y.back(),
          "has channels that do not fit its weights");
}

void Validator::checkPool(const PoolT &op, const LaunchT &launch) const {
  requireOfTarget(!isCuda);
  bool isForward = op.direction == Direction::Forward;
  require(isForward || op.direction == Direction::InputGradient,
          "has an unknown direction");
  require(isKnown(op.kind), "is an unknown kind of pooling");
  bool hasChoices =
      op.kind == PoolKind::Max && (!isForward || launch.outputs.size() == 2);
  checkArity(launch, hasChoices && !isForward ? 2 : 1,
             hasChoices && isForward ? 2 : 1);
  const auto &xSide = isForward ? launch.inputs : launch.outputs;
  const auto &ySide = isForward ? launch.outputs : launch.inputs;
  const BufferT &x = *xSide[0], &y = *ySide[0];
  require(isFloat(x.type) && x.type == y.type,
          "has types that do not fit together");
  checkWindow(op.window.get(), op.kernel, x.shape, y.shape);
  require(x.shape.back() == y.shape.back(), "has two channel counts");
  require(elementCount(std::span(x.shape).subspan(1, op.kernel.size())) <=
              INT32_MAX,
          "has too many positions in one sample");
  require(!hasChoices ||
              byteCount(*ySide[1]) >= elementCount(y.shape) * sizeof(int32_t),
          "has too little room for its choices");
}

void Validator::checkScatterAdd(const ScatterAddT &op,
                                const LaunchT &launch) const {
  requireOfTarget(!isCuda);
  checkArity(launch, 2, 1);
  const BufferT &updates = *launch.inputs[0], &indices = *launch.inputs[1];
  const BufferT &result = *launch.outputs[0];
  require(updates.type == ElementType::F32 &&
              indices.type == ElementType::I64 &&
              result.type == ElementType::F32,
          "has types that do not fit together");
  require(op.axis >= 0 && op.axis < std::ssize(result.shape),
          "has an axis out of range");
  Shape expected = result.shape;
  expected.insert(expected.erase(expected.begin() + op.axis),
                  indices.shape.begin(), indices.shape.end());
  require(updates.shape == expected, "has shapes that do not fit together");
}

void Validator::checkTables(const BufferT &indices, size_t tables,
                            const LaunchT &launch) const {
  requireOfTarget(!isCuda);
  require(indices.type == ElementType::I64,
          "has types that do not fit together");
  require(indices.shape.size() == 2 &&
              indices.shape[0] == static_cast<int64_t>(tables),
          "has shapes that do not fit together");
  for (const auto *buffers : {&launch.inputs, &launch.outputs})
    for (const auto &buffer : *buffers)
      require(!buffer->shape.empty() && byteCount(*buffer) > 0,
              "has a buffer with no rows");
}

void Validator::checkLookup(const LaunchT &launch) const {
  checkArity(launch, std::max<size_t>(launch.inputs.size(), 2), 1);
  auto tables = std::span(launch.inputs).first(launch.inputs.size() - 1);
  const BufferT &indices = *launch.inputs.back(), &result = *launch.outputs[0];
  checkTables(indices, tables.size(), launch);
  for (const auto &table : tables) {
    require(table->type == (isFloat(result.type) ? ElementType::F32
                                                 : ElementType::I64) &&
                result.type != ElementType::Bool,
            "has types that do not fit together");
    Shape expected = indices.shape;
    expected.insert(expected.end(), table->shape.begin() + 1,
                    table->shape.end());
    require(result.shape == expected, "has shapes that do not fit together");
  }
}

void Validator::checkNumberRows(const LaunchT &launch) const {
  checkArity(launch, 1, launch.outputs.size());
  checkTables(*launch.inputs[0], launch.outputs.size(), launch);
  for (const auto &numbers : launch.outputs)
    require(numbers->type == ElementType::I64 && numbers->shape.size() == 1,
            "has types that do not fit together");
}

void Validator::checkAttention(const AttentionT &op,
                               const LaunchT &launch) const {
  bool isForward = op.direction == Direction::Forward;
  require(isForward || op.direction == Direction::InputGradient,
          "has an unknown direction");
  require(std::isfinite(op.scale) && op.ratio >= 0 && op.ratio < 1,
          "has an invalid scale or ratio");
  const auto &inputs = launch.inputs, &outputs = launch.outputs;
  size_t heads = op.packed ? 1 : 3;
  size_t shared = heads + op.has_bias + (op.ratio != 0);
  if (isForward)
    checkArity(launch, shared, outputs.size() == 2 ? 2 : 1);
  else
    checkArity(launch, shared + 3, heads);

  const BufferT &y = isForward ? *outputs[0] : *inputs[shared];
  const BufferT &keys = *inputs[op.packed ? 0 : 1];
  require(isFloat(y.type), "has types that do not fit together");
  requireOfTarget(!isCuda || (y.type != ElementType::F32 && !op.bias_fills &&
                              !op.nan_if_masked));
  require(y.shape.size() == 4 && keys.shape.size() == 4,
          "has ranks that do not fit together");
  int64_t b = y.shape[0], s = y.shape[1], h = y.shape[2], d = y.shape[3];
  int64_t t = keys.shape[1];
  int64_t g = op.packed ? (keys.shape[2] - h) / 2 : keys.shape[2];
  require(g > 0 && h % g == 0, "has key heads that do not divide its heads");
  auto expect = [&](const auto &buffer, ElementType type, const Shape &shape) {
    require(buffer->type == type, "has types that do not fit together");
    require(buffer->shape == shape, "has shapes that do not fit together");
  };
  for (size_t i = 0; i < heads; ++i) {
    Shape shape = op.packed ? Shape{b, s, h + 2 * g, d}
                  : i == 0  ? y.shape
                            : Shape{b, t, g, d};
    expect(inputs[i], y.type, shape);
    if (!isForward)
      expect(outputs[i], y.type, shape);
  }
  if (op.has_bias) {
    Shape shape = {b, h, s, t};
    const Shape &given = inputs[heads]->shape;
    // cuDNN's backward pass needs a row for each query.
    size_t shareable = isForward || !isCuda ? 3 : 2;
    for (size_t axis = 0; axis < shareable && axis < given.size(); ++axis)
      if (given[axis] == 1)
        shape[axis] = 1;
    expect(inputs[heads], isCuda ? y.type : ElementType::F32, shape);
  }
  if (op.ratio != 0)
    require(inputs[shared - 1]->type == ElementType::I64 &&
                elementCount(inputs[shared - 1]->shape) == 1,
            "has a counter that is not an integer scalar");
  if (!isForward || outputs.size() == 2)
    expect(isForward ? outputs[1] : inputs[shared + 1], ElementType::F32,
           {b, h, s, 1});
  if (!isForward)
    expect(inputs.back(), y.type, y.shape);
}

void Validator::checkCollective(const CollectiveT &op,
                                const LaunchT &launch) const {
  require(isKnown(op.kind), "is an unknown kind of collective");
  checkArity(launch, 1, 1);
  const BufferT &source = *launch.inputs[0], &result = *launch.outputs[0];
  require(isFloat(source.type) && source.type == result.type,
          "has types that do not fit together");
  if (op.kind != CollectiveKind::AllReduce)
    return;
  require(byteCount(source) == byteCount(result),
          "sums into a buffer of another size");
  require(source.offset == result.offset || !overlap(source, result),
          "writes over another of its buffers");
}

void Validator::checkKernel(const KernelT &op, const LaunchT &launch) const {
  require(!op.symbol.empty() && description.code_bytes > 0, "has no code");
  require(op.tasks >= 0, "has a negative number of tasks");
  if (!isCuda)
    return requireOfTarget(op.threads == 0 && !op.accumulates);
  require(op.tasks <= INT32_MAX && op.threads >= 1 &&
              op.threads <= maxBlockThreads,
          "has a grid that no GPU can launch");
  for (const auto &output : launch.outputs)
    for (const auto &input : launch.inputs)
      require(!op.accumulates || !overlap(*input, *output),
              "writes over another of its buffers");
}

void Validator::checkLaunch(const LaunchT &launch) const {
  for (const auto *buffers : {&launch.inputs, &launch.outputs})
    for (const auto &buffer : *buffers)
      checkBuffer(buffer);

  require(launch.origins.empty() ||
              launch.origins.size() == launch.outputs.size(),
          "has origins that do not match its outputs");

  const OperationUnion &operation = launch.operation;
  require(operation.value != nullptr, "has an unknown operation");
  if (const KernelT *op = operation.AsKernel())
    return checkKernel(*op, launch);
  if (const CollectiveT *op = operation.AsCollective())
    return checkCollective(*op, launch);
  if (const MatMulT *op = operation.AsMatMul()) {
    checkMatMul(*op, launch);
  } else if (const ConvolutionT *op = operation.AsConvolution()) {
    checkConvolution(*op, launch);
  } else if (const PoolT *op = operation.AsPool()) {
    checkPool(*op, launch);
  } else if (const ScatterAddT *op = operation.AsScatterAdd()) {
    checkScatterAdd(*op, launch);
  } else if (operation.AsLookup()) {
    checkLookup(launch);
  } else if (operation.AsNumberRows()) {
    checkNumberRows(launch);
  } else if (const AttentionT *op = operation.AsAttention()) {
    checkAttention(*op, launch);
  } else {
    checkArity(launch, 1, 1);
    require(byteCount(*launch.inputs[0]) == byteCount(*launch.outputs[0]),
            "copies between buffers of different sizes");
  }
  // Only generated code works in place.
  for (const auto &output : launch.outputs)
    for (const auto *buffers : {&launch.inputs, &launch.outputs})
      for (const auto &other : *buffers)
        require(other == output || !overlap(*other, *output),
                "writes over another of its buffers");
}

void Validator::checkEntry(const EntryT &entry, const std::string &entryName) {
  subject = entryName;
  require(isKnown(entry.kind), "is of an unknown kind");
  for (const auto &check : entry.index_checks) {
    const BufferT &flag = checkBuffer(check->buffer);
    require(flag.type == ElementType::F32 && elementCount(flag.shape) == 1 &&
                check->extent >= 0,
            "has an invalid index check");
  }
  for (const auto *ports : {&entry.inputs, &entry.outputs}) {
    for (const auto &port : *ports) {
      subject = "port " + quoted(port->name) + " of " + entryName;
      checkBuffer(port->buffer);
    }
  }
  for (size_t i = 0; i < entry.launches.size(); ++i) {
    subject = "launch " + std::to_string(i) + " of " + entryName;
    checkLaunch(*entry.launches[i]);
  }
}

void Validator::run() {
  require(std::max(description.state_bytes, description.scratch_bytes) <=
              maxArenaBytes,
          "has an arena that is too large");
  require(fits(description.code_offset, description.code_bytes, data.size()),
          "has its code outside the file");
  if (isCuda) {
    require(description.features.size() == 1 &&
                parseArchitecture(description.features.front()),
            "names no GPU architecture");
    std::span code =
        data.subspan(description.code_offset, description.code_bytes);
    require(code.empty() || code.back() == std::byte{0},
            "has PTX with no zero byte at its end");
  }

  std::set<std::tuple<Role, std::string_view, int>> seen;
  for (const auto &variable : description.variables) {
    subject = "variable " + quoted(variable->name);
    checkVariable(*variable);
    require(variable->role == Role::Constant ||
                seen.emplace(variable->role, variable->name, variable->ranks)
                    .second,
            "appears twice");
  }
  for (size_t i = 0; i < description.entries.size(); ++i)
    checkEntry(*description.entries[i], "entry " + std::to_string(i));
}

void validate(const Program &program, std::string_view name, bool isBound) {
  Validator(program, name).run();
  if (!isBound)
    validateRanks(program.description, name);
}

} // namespace demi
