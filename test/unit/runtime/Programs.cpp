//===- Programs.cpp - Small programs written by the tests -----------------===//

#include "test/unit/runtime/Programs.h"

#include <algorithm>
#include <bit>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstring>
#include <fstream>
#include <sstream>

using namespace demi::format;

namespace demi::test {

Tensor randomTensor(ElementType type, const Shape &shape,
                    std::mt19937 &random) {
  Tensor tensor = {type, shape};
  for (double &value : tensor.values)
    value = (static_cast<int>(random() % 33) - 16) / 8.0;
  return tensor;
}

double roundTo(ElementType type, double value) {
  if (type == ElementType::F32)
    return static_cast<float>(value);
  if (type == ElementType::I64 || !std::isfinite(value) || value == 0)
    return value;
  bool isF16 = type == ElementType::F16;
  int fractionBits = isF16 ? 10 : 7, maxExponent = isF16 ? 15 : 127;
  double unit = std::ldexp(1, std::max(std::ilogb(value), 1 - maxExponent) -
                                  fractionBits);
  double rounded = std::nearbyint(value / unit) * unit;
  return std::abs(rounded) < std::ldexp(2, maxExponent) ? rounded
                                                        : value * INFINITY;
}

template <typename T>
static void put(std::byte *place, T value) {
  std::memcpy(place, &value, sizeof value);
}

template <typename T>
static T get(const std::byte *place) {
  T value;
  std::memcpy(&value, place, sizeof value);
  return value;
}

void store(const Tensor &tensor, std::span<std::byte> memory) {
  std::byte *place = memory.data();
  for (double value : tensor.values) {
    auto single = static_cast<float>(roundTo(tensor.type, value));
    if (tensor.type == ElementType::F32)
      put(place, single);
    else if (tensor.type == ElementType::F16)
      put(place, static_cast<_Float16>(single));
    else if (tensor.type == ElementType::BF16)
      put<uint16_t>(place, std::bit_cast<uint32_t>(single) >> 16);
    else
      put(place, static_cast<int64_t>(value));
    place += elementBytes(tensor.type);
  }
}

std::vector<double> load(ElementType type, std::span<const std::byte> memory) {
  std::vector<double> values;
  for (size_t i = 0; i < memory.size(); i += elementBytes(type)) {
    const std::byte *place = &memory[i];
    if (type == ElementType::F32)
      values.push_back(get<float>(place));
    else if (type == ElementType::F16)
      values.push_back(static_cast<float>(get<_Float16>(place)));
    else if (type == ElementType::BF16)
      values.push_back(std::bit_cast<float>(get<uint16_t>(place) << 16));
    else
      values.push_back(get<int64_t>(place));
  }
  return values;
}

std::string difference(const Tensor &actual, const Tensor &expected,
                       double tolerance) {
  if (actual.values.size() != expected.values.size())
    return "the sizes differ";
  for (size_t i = 0; i < actual.values.size(); ++i) {
    double got = actual.values[i];
    double want = roundTo(actual.type, expected.values[i]);
    if (got == want || (std::isnan(got) && std::isnan(want)) ||
        std::abs(got - want) < tolerance * std::max(std::abs(want), 1.0))
      continue;
    std::ostringstream text;
    text.precision(9);
    text << "element " << i << " is " << got << ", not " << want;
    return text.str();
  }
  return "";
}

ProgramBuilder::ProgramBuilder(const std::string &target) {
  program.description.target = target;
  if (target == "cuda")
    program.description.features = {"sm_80"};
}

void ProgramBuilder::beginEntry(EntryKind kind) {
  program.description.entries.push_back(std::make_unique<EntryT>());
  entry().kind = kind;
}

BufferT ProgramBuilder::allocate(Arena arena, ElementType type,
                                 const Shape &shape) {
  uint64_t &used = arena == Arena::State ? program.description.state_bytes
                                         : program.description.scratch_bytes;
  BufferT buffer;
  buffer.arena = arena;
  buffer.offset = used;
  buffer.type = type;
  buffer.shape = shape;
  // Leaves a gap, in which a stray write shows.
  size_t alignment = program.description.target == "cuda" ? 256 : 64;
  used += (byteCount(buffer) / alignment + 2) * alignment;
  return buffer;
}

BufferT ProgramBuilder::addPort(std::vector<std::unique_ptr<PortT>> &ports,
                                const std::string &name, ElementType type,
                                const Shape &shape) {
  PortT &port = *ports.emplace_back(std::make_unique<PortT>());
  port.name = name;
  port.buffer =
      std::make_unique<BufferT>(allocate(Arena::Scratch, type, shape));
  return *port.buffer;
}

BufferT ProgramBuilder::input(const std::string &name, ElementType type,
                              const Shape &shape) {
  return addPort(entry().inputs, name, type, shape);
}

BufferT ProgramBuilder::output(const std::string &name, ElementType type,
                               const Shape &shape) {
  return addPort(entry().outputs, name, type, shape);
}

BufferT ProgramBuilder::variable(const std::string &name, Role role,
                                 const Tensor &value) {
  VariableT &variable = *program.description.variables.emplace_back(
      std::make_unique<VariableT>());
  variable.name = name;
  variable.role = role;
  variable.buffer = std::make_unique<BufferT>(
      allocate(Arena::State, value.type, value.shape));
  variable.data_offset = std::ssize(program.data);
  program.data.resize(program.data.size() + byteCount(*variable.buffer));
  store(value, std::span(program.data).subspan(variable.data_offset));
  return *variable.buffer;
}

void ProgramBuilder::addCode() {
  std::string code = readFile(DEMI_TEST_KERNELS);
  program.description.code_offset = program.data.size();
  program.description.code_bytes = code.size();
  std::ranges::copy(std::as_bytes(std::span(code)),
                    std::back_inserter(program.data));
}

LaunchT &ProgramBuilder::addLaunch(const std::vector<BufferT> &inputs,
                                   const std::vector<BufferT> &outputs) {
  LaunchT &launch = *entry().launches.emplace_back(std::make_unique<LaunchT>());
  for (const BufferT &buffer : inputs)
    launch.inputs.push_back(std::make_unique<BufferT>(buffer));
  for (const BufferT &buffer : outputs)
    launch.outputs.push_back(std::make_unique<BufferT>(buffer));
  return launch;
}

std::vector<Tensor> runLaunch(const OperationUnion &operation,
                              const std::vector<Tensor> &inputs,
                              std::vector<Tensor> outputs, int threads,
                              const std::string &target) {
  ProgramBuilder builder(target);
  builder.beginEntry(EntryKind::Run);
  std::vector<BufferT> sources, results;
  sources.reserve(inputs.size());
  results.reserve(outputs.size());
  for (const Tensor &tensor : inputs)
    sources.push_back(builder.input("in", tensor.type, tensor.shape));
  for (const Tensor &tensor : outputs)
    results.push_back(builder.output("out", tensor.type, tensor.shape));
  builder.launch(CopyT(), sources, results);
  builder.entry().launches[0]->operation = operation;
  if (operation.AsKernel())
    builder.addCode();

  BufferT arena;
  arena.arena = Arena::Scratch;
  arena.type = ElementType::Bool;
  arena.shape = {
      static_cast<int64_t>(builder.program.description.scratch_bytes)};
  Runtime runtime(std::move(builder.program), {.threads = threads});
  std::span<std::byte> memory = runtime.bytes(arena);
  constexpr std::byte poison{0xff};
  std::ranges::fill(memory, poison);
  for (size_t i = 0; i < inputs.size(); ++i)
    store(inputs[i], runtime.bytes(sources[i]));
  std::vector<std::byte> before(memory.begin(), memory.end());

  // The second call finds what the first left in the workspace.
  for (int call = 0; call < 2; ++call) {
    runtime.call(*runtime.description().entries[0]);
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i].values = load(outputs[i].type, runtime.bytes(results[i]));
      std::ranges::fill(runtime.bytes(results[i]), poison);
    }
  }
  bool wroteOnlyOutputs = std::ranges::equal(memory, before);
  CHECK(wroteOnlyOutputs);
  return outputs;
}

KernelT kernel(const std::string &symbol, int64_t tasks) {
  KernelT op;
  op.symbol = symbol;
  op.schedule = "map";
  op.tasks = tasks;
  return op;
}

static std::unique_ptr<WindowT> denseWindow() {
  auto window = std::make_unique<WindowT>();
  window->strides = window->dilations = {1};
  window->pads_begin = window->pads_end = {0};
  return window;
}

Program sampleProgram() {
  using enum ElementType;
  std::mt19937 random(1);
  ProgramBuilder builder;
  builder.program.description.features = {"avx2"};
  builder.variable("lr", Role::Control, {F32, {}, {0.25}});
  builder.variable("update_count", Role::Control, {I64, {}, {7}});
  BufferT weight = builder.variable("w", Role::Parameter,
                                    randomTensor(F32, {4, 3, 2}, random));
  BufferT copy = builder.variable("w", Role::HalfCopy, {F32, {4, 3, 2}});
  builder.beginEntry(EntryKind::Prepare);
  builder.launch(CopyT(), {weight}, {copy});

  builder.beginEntry(EntryKind::Train);
  BufferT x = builder.input("x", F32, {2, 6, 3});
  BufferT rows = builder.input("rows", I64, {2});
  BufferT features = builder.output("features", F32, {2, 5, 4});
  ConvolutionT convolution;
  convolution.window = denseWindow();
  convolution.groups = 1;
  builder.launch(convolution, {x, copy}, {features});

  BufferT pooled = builder.output("pooled", F32, {2, 3, 4});
  PoolT pool;
  pool.kernel = {3};
  pool.window = denseWindow();
  builder.launch(pool, {features},
                 {pooled, builder.output("choices", F32, {2, 3, 4})});

  BufferT product = builder.output("product", F32, {2, 3, 5});
  MatMulT matMul;
  matMul.transpose_rhs = true;
  builder.launch(matMul, {pooled, features}, {product});
  builder.launch(ScatterAddT(), {product, rows},
                 {builder.output("table", F32, {9, 3, 5})});
  return std::move(builder.program);
}

Program cudaProgram(bool packed) {
  using enum ElementType;
  ProgramBuilder builder("cuda");
  builder.program.data.resize(4);
  builder.program.description.code_bytes = 4;
  builder.beginEntry(EntryKind::Run);
  auto tensor = [&](ElementType type, const Shape &shape) {
    return builder.input("x", type, shape);
  };

  KernelT scatter = kernel("scatter", 3);
  scatter.threads = 128;
  scatter.accumulates = true;
  builder.launch(scatter, {tensor(F32, {4})}, {tensor(F32, {4})});

  builder.launch(MatMulT(),
                 {tensor(F16, {2, 3}), tensor(F16, {3, 5}), tensor(F32, {5})},
                 {tensor(F32, {2, 5})});

  ConvolutionT convolution;
  convolution.groups = 1;
  convolution.channels_last_weight = true;
  convolution.window = denseWindow();
  builder.launch(convolution, {tensor(F16, {1, 9, 4}), tensor(F16, {6, 3, 4})},
                 {tensor(F16, {1, 7, 6})});

  auto heads = [&]() -> std::vector<BufferT> {
    if (packed)
      return {tensor(F16, {2, 5, 10, 8})};
    return {tensor(F16, {2, 5, 6, 8}), tensor(F16, {2, 7, 2, 8}),
            tensor(F16, {2, 7, 2, 8})};
  };
  AttentionT attention;
  attention.packed = packed;
  attention.has_bias = true;
  attention.ratio = 0.5;
  std::vector<BufferT> inputs = heads();
  inputs.push_back(tensor(F16, {2, 1, 5, packed ? 5 : 7}));
  inputs.push_back(tensor(I64, {}));
  BufferT y = tensor(F16, {2, 5, 6, 8}), statistics = tensor(F32, {2, 6, 5, 1});
  builder.launch(attention, inputs, {y, statistics});
  attention.direction = Direction::InputGradient;
  inputs.insert(inputs.end(), {y, statistics, tensor(F16, y.shape)});
  builder.launch(attention, inputs, heads());
  return std::move(builder.program);
}

TemporaryFolder::TemporaryFolder()
    : path(std::filesystem::temp_directory_path() /
           ("demi-test-" + std::to_string(std::random_device()()))) {
  std::filesystem::create_directory(path);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

std::string readFile(const std::filesystem::path &path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

} // namespace demi::test
