//===- CudaTest.cpp - The CUDA back end, on the stand-ins -----------------===//

#include "runtime/data/Conversion.h"
#include "runtime/data/Safetensors.h"
#include "runtime/train/Trainer.h"
#include "runtime/train/Weights.h"
#include "test/standin/Probe.h"
#include "test/standin/Setting.h"
#include "test/unit/runtime/Programs.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

using namespace demi;
using namespace demi::format;
using namespace demi::test;
using Catch::Matchers::ContainsSubstring;
using standin::Setting;
using enum ElementType;

namespace {

struct StandIns {
  ~StandIns() { CHECK(standin::takeViolations() == ""); }

  /// A kernel that does `y[t] += x[t]` for four floats.
  void addCode(Program &program) const {
    std::string ptx = folder.provide(R"(
define ptx_kernel void @add(ptr addrspace(1) readonly dereferenceable(16) %x,
                            ptr addrspace(1) dereferenceable(16) %y) {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %from = getelementptr float, ptr addrspace(1) %x, i32 %t
  %to = getelementptr float, ptr addrspace(1) %y, i32 %t
  %a = load float, ptr addrspace(1) %from, align 4
  %b = load float, ptr addrspace(1) %to, align 4
  %sum = fadd float %a, %b
  store float %sum, ptr addrspace(1) %to, align 4
  ret void
})");
    program.description.code_offset = program.data.size();
    program.description.code_bytes = ptx.size() + 1;
    std::ranges::copy(std::as_bytes(std::span(ptx.c_str(), ptx.size() + 1)),
                      std::back_inserter(program.data));
  }

  static KernelT adding(bool accumulates = false, int threads = 4) {
    KernelT op = kernel("add", 1);
    op.threads = threads;
    op.accumulates = accumulates;
    return op;
  }

  standin::KernelFolder folder;
  std::mt19937 random{1};
};

/// How often something has happened in the stand-ins since this was made.
struct Since {
  explicit Since(const char *event) : event(event) {}
  int64_t operator()() const { return standin::countOf(event) - before; }

  const char *event;
  int64_t before = standin::countOf(event);
};

Tensor multiply(const MatMulT &op, const std::vector<Tensor> &inputs,
                Tensor result) {
  int64_t m = result.shape.rbegin()[1], n = result.shape.back();
  int64_t k = inputs[0].shape.rbegin()[op.transpose_lhs ? 1 : 0];
  for (int64_t place = 0; place < std::ssize(result.values); ++place) {
    int64_t batch = place / (m * n), i = place / n % m, j = place % n;
    double sum = inputs.size() == 3 ? inputs[2].values[j] : 0;
    for (int64_t l = 0; l < k; ++l)
      sum += inputs[0].values[batch * m * k +
                              (op.transpose_lhs ? l * m + i : i * k + l)] *
             inputs[1].values[batch * k * n +
                              (op.transpose_rhs ? j * k + l : l * n + j)];
    result.values[place] = sum;
  }
  return result;
}

/// `products` products of one input with weights that are all 1.
Program productsProgram(int products) {
  ProgramBuilder builder("cuda");
  BufferT w = builder.variable("w", Role::Parameter,
                               {F32, {2, 2}, std::vector<double>(4, 1)});
  builder.beginEntry(EntryKind::Run);
  BufferT x = builder.input("x", F32, {1, 2});
  for (int i = 0; i < products; ++i)
    builder.launch(MatMulT(), {x, w}, {builder.output("y", F32, {1, 2})});
  return std::move(builder.program);
}

/// A step's loss is the first `x` of the step before, and its `flag` is an
/// index check. `seen` keeps its batch.
Program delayProgram(const std::string &target, const Shape &batch) {
  ProgramBuilder builder(target);
  BufferT seen = builder.variable("seen", Role::Statistic, {F32, batch});
  BufferT rate = builder.variable("lr", Role::Control, {F32, {}, {0.5}});
  BufferT zero = builder.variable("zero", Role::Constant, {F32, {}});
  builder.beginEntry(EntryKind::Train);
  BufferT x = builder.input("x", F32, batch);
  BufferT flag = builder.input("flag", F32, {batch[0]}), first = seen;
  flag.shape = first.shape = {};
  builder.launch(CopyT(), {first}, {builder.output("loss", F32, {})});
  builder.launch(CopyT(), {x}, {seen});
  builder.launch(CopyT(), {rate}, {builder.output("lr", F32, {})});
  for (const char *name : {"count", "grad_norm", "loss_scale", "skipped"}) {
    // The scalars lie too far apart to come back in one copy.
    builder.program.description.scratch_bytes += 1 << 15;
    builder.launch(CopyT(), {zero}, {builder.output(name, F32, {})});
  }
  auto &check = builder.entry().index_checks.emplace_back(new IndexCheckT);
  check->node = "lookup";
  check->buffer = std::make_unique<BufferT>(flag);
  return std::move(builder.program);
}

Array arrayOf(const char *name, const Shape &shape,
              const std::vector<float> &values) {
  BufferT buffer;
  buffer.shape = shape;
  return arrayOver(name, buffer, std::as_bytes(std::span(values)));
}

DataFile saved(const std::vector<Array> &arrays,
               const std::filesystem::path &path) {
  writeSafetensors(arrays, path);
  return DataFile(path);
}

TrainOptions inOrder() {
  TrainOptions options;
  options.batches.shuffle = false;
  return options;
}

std::vector<double> valuesOf(Runtime &runtime, const BufferT &buffer) {
  return load(buffer.type, runtime.bytes(buffer));
}

} // namespace

TEST_CASE_METHOD(StandIns, "products match plain loops") {
  auto [type, resultType] = GENERATE(table<ElementType, ElementType>(
      {{F32, F32}, {F16, F16}, {F16, F32}, {BF16, BF16}, {BF16, F32}}));
  std::string form = GENERATE("plain", "batched", "biased", "bias apart");
  Setting epilogues("DEMI_STAND_IN_NO_EPILOGUES",
                    form == "bias apart" ? "1" : "0");
  for (int transposes = 0; transposes < 4; ++transposes) {
    CAPTURE(type, resultType, form, transposes);
    MatMulT op;
    op.transpose_lhs = transposes & 1;
    op.transpose_rhs = transposes & 2;
    auto shapeOf = [&](int64_t rows, int64_t columns, bool isTransposed) {
      Shape shape = form == "batched" ? Shape{2, 3} : Shape{};
      shape.push_back(isTransposed ? columns : rows);
      shape.push_back(isTransposed ? rows : columns);
      return shape;
    };
    std::vector<Tensor> inputs = {
        randomTensor(type, shapeOf(5, 19, op.transpose_lhs), random),
        randomTensor(type, shapeOf(19, 7, op.transpose_rhs), random)};
    if (form.starts_with("bias"))
      inputs.push_back(randomTensor(resultType, {7}, random));
    Tensor result = {resultType, shapeOf(5, 7, false)};
    OperationUnion operation;
    operation.Set(MatMulT(op));
    Since fills(resultType == F32 ? "cuMemsetD32Async" : "cuMemsetD16Async");
    CHECK(difference(runLaunch(operation, inputs, {result}, 1, "cuda")[0],
                     multiply(op, inputs, result)) == "");
    CHECK((fills() > 0) == (form == "bias apart"));
  }
}

TEST_CASE_METHOD(StandIns, "a sum of nothing is zero") {
  OperationUnion operation;
  operation.Set(MatMulT());
  CHECK(runLaunch(operation, {{F32, {2, 0}}, {F32, {0, 3}}}, {{F32, {2, 3}}}, 1,
                  "cuda")[0]
            .values == std::vector<double>(6, 0));
}

TEST_CASE_METHOD(StandIns, "tuning picks the fastest, and changes no tensor") {
  bool autotune = GENERATE(true, false);
  Runtime runtime(productsProgram(3), {.autotune = autotune});
  const EntryT &entry = *runtime.description().entries[0];
  const BufferT &x = *entry.inputs[0]->buffer, &y = *entry.outputs[2]->buffer;
  store({F32, {1, 2}, {3, 4}}, runtime.bytes(x));
  store({F32, {1, 2}, {5, 6}}, runtime.bytes(y));
  runtime.releaseViews();

  Since searches("cublasLtMatmulAlgoGetHeuristic");
  runtime.warmUp(entry);
  CHECK(searches() == 1);
  CHECK(valuesOf(runtime, y) == std::vector<double>{5, 6});

  Since fastest("products by algorithm 1"), graphs("cuGraphLaunch");
  runtime.call(entry);
  CHECK(valuesOf(runtime, y) == std::vector<double>{7, 7});
  CHECK(fastest() == (autotune ? 3 : 0));
  CHECK(graphs() == 1);
}

TEST_CASE_METHOD(StandIns, "every form of replay keeps the launches' order") {
  auto [variable, value] =
      GENERATE(table<const char *, const char *>({{"DEMI_CUDA_GRAPH", ""},
                                                  {"DEMI_CUDA_GRAPH", "chain"},
                                                  {"DEMI_CUDA_GRAPH", "off"},
                                                  {"DEMI_PROFILE", "1"}}));
  Setting form(variable, value);
  ProgramBuilder builder("cuda");
  std::vector<BufferT> buffers;
  std::vector<Tensor> expected;
  for (int i = 0; i < 8; ++i) {
    expected.push_back(randomTensor(F32, {4}, random));
    buffers.push_back(
        builder.variable(std::to_string(i), Role::Moment, expected.back()));
  }
  builder.beginEntry(EntryKind::Run);
  enum Kind { Add, ZeroAndAdd, Copy, Nothing };
  std::vector<std::tuple<Kind, int, int>> launches;
  for (int i = 0; i < 24; ++i) {
    int from = random() % 8, to = (from + 1 + random() % 7) % 8;
    auto kind = static_cast<Kind>(std::max<int>(random() % 6 - 2, 0));
    launches.emplace_back(kind, from, to);
    KernelT op = adding(kind == ZeroAndAdd);
    op.tasks = kind != Nothing;
    if (kind == Copy)
      builder.launch(CopyT(), {buffers[from]}, {buffers[to]});
    else
      builder.launch(op, {buffers[from]}, {buffers[to]});
  }
  addCode(builder.program);

  Runtime runtime(std::move(builder.program));
  for (int call = 0; call < 2; ++call) {
    runtime.call(*runtime.description().entries[0]);
    for (auto [kind, from, to] : launches)
      for (int i = 0; i < 4 && kind != Nothing; ++i)
        expected[to].values[i] = expected[from].values[i] +
                                 (kind == Add ? expected[to].values[i] : 0);
    for (int i = 0; i < 8; ++i)
      CHECK(valuesOf(runtime, buffers[i]) == expected[i].values);
  }
}

TEST_CASE_METHOD(StandIns, "views follow the GPU until they are released") {
  Runtime runtime(productsProgram(1));
  const EntryT &entry = *runtime.description().entries[0];
  std::span x = runtime.view<float>(*entry.inputs[0]);
  std::span y = runtime.view<float>(*entry.outputs[0]);
  const VariableT &w = *runtime.findVariable(Role::Parameter, "w");
  // A wider view must keep what was written to a narrower one.
  BufferT corner = *w.buffer;
  corner.shape = {};
  runtime.view<float>(corner)[0] = 10;
  CHECK(valuesOf(runtime, *w.buffer) == std::vector<double>{10, 1, 1, 1});
  for (float value : {1, 2}) {
    x[0] = value;
    runtime.call(entry);
    CHECK(y[0] == 10 * value);
  }

  x[0] = 3;
  runtime.releaseViews();
  Since uploads("cuMemcpyHtoDAsync"), downloads("cuMemcpyDtoHAsync");
  runtime.call(entry);
  CHECK(uploads() + downloads() == 0);
  CHECK(runtime.view<float>(*entry.outputs[0])[0] == 30);
}

TEST_CASE_METHOD(StandIns, "running ahead changes no result of training") {
  std::string target = GENERATE("cpu", "cuda");
  int64_t runAheadTo = GENERATE(0, 4, 100);
  CAPTURE(target, runAheadTo);
  std::vector<float> x = {1, 2, NAN, 4, NAN, NAN, 7, 8, 9}, flags(9);
  flags[7] = 1;
  DataFile data = saved({arrayOf("x", {9}, x), arrayOf("flag", {9}, flags)},
                        folder.path / "data");
  Runtime runtime(delayProgram(target, {1}));
  std::span seen = runtime.view<float>(*runtime.description().variables[0]);
  Trainer trainer(runtime, "program", data, inOrder());

  float last = 0;
  for (int64_t row = 0; row < 7; ++row) {
    StepResult result = trainer.step(runAheadTo);
    CHECK(result.step == row + 1);
    CHECK(result.learningRate == 0.5);
    CHECK(result.skipped == std::isnan(x[row]));
    if (result.skipped)
      CHECK(result.badData->row == row);
    else
      CHECK(result.loss == std::exchange(last, x[row]));
    if (result.step >= runAheadTo)
      CHECK(seen[0] == last);
  }
  CHECK_THAT(errorOf([&] { trainer.step(runAheadTo); }),
             ContainsSubstring("'lookup'") && ContainsSubstring("step 8") &&
                 ContainsSubstring("row 7 of the data"));
}

TEST_CASE_METHOD(StandIns, "a step is one graph, and the GPU stays ahead") {
  ProgramBuilder builder("cuda");
  builder.program = delayProgram("cuda", {1, 4});
  builder.launch(adding(), {*builder.entry().inputs[0]->buffer},
                 {builder.output("sum", F32, {4})});
  addCode(builder.program);
  std::vector<float> x(40), flags(10);
  DataFile data =
      saved({arrayOf("x", {10, 4}, x), arrayOf("flag", {10}, flags)},
            folder.path / "data");
  Runtime runtime(std::move(builder.program));
  Trainer trainer(runtime, "program", data, inOrder());

  // The stand-in runs nothing until the host waits for it.
  Since finished("kernel runs"), queued("cuGraphLaunch");
  std::vector<Since> forbidden;
  for (const char *call : {"cuMemAlloc", "cuMemHostAlloc", "cuEventCreate",
                           "cuStreamSynchronize", "cuLaunchKernel"})
    forbidden.emplace_back(call);
  for (int step = 1; step < 10; ++step) {
    trainer.step(/*runAheadTo=*/10);
    CHECK(finished() == step);
    CHECK(queued() == step + 1);
  }
  for (const Since &calls : forbidden)
    CHECK(calls() == 0);
}

TEST_CASE_METHOD(StandIns, "a ticket ends when its slot is used again") {
  Runtime runtime(delayProgram("cuda", {1}));
  const EntryT &entry = *runtime.description().entries[0];
  std::vector<Ticket> tickets;
  for (double x : {1, 2, 3}) {
    store({F32, {1}, {x}}, runtime.stagedInput(entry, 0));
    store({F32, {1}}, runtime.stagedInput(entry, 1));
    tickets.push_back(runtime.submit(entry));
  }
  CHECK(runtime.scalarOutput(tickets[2], "loss") == 2);
  CHECK(runtime.scalarOutput(tickets[1], "loss") == 1);
  CHECK_THAT(errorOf([&] { runtime.wait(tickets[0]); }),
             ContainsSubstring("ticket"));
}

TEST_CASE_METHOD(StandIns, "several threads assemble a large batch") {
  constexpr int64_t rows = 7, width = 320'000;
  std::vector<float> x(2 * rows * width), flags(2 * rows);
  std::iota(x.begin(), x.end(), 0);
  x[(rows + 4) * width + 5] = x[(rows + 6) * width] = INFINITY;
  DataFile data = saved(
      {arrayOf("x", {2 * rows, width}, x), arrayOf("flag", {2 * rows}, flags)},
      folder.path / "data");
  Runtime runtime(delayProgram("cuda", {rows, width}), {.threads = 3});
  Trainer trainer(runtime, "program", data, inOrder());
  CHECK_FALSE(trainer.step().skipped);
  CHECK(trainer.step().badData.value().row == rows + 4);
  CHECK(std::ranges::equal(
      runtime.view<float>(*runtime.description().variables[0]),
      std::span(x).first(rows * width)));
}

TEST_CASE_METHOD(StandIns, "saved weights reach the GPU, or change nothing") {
  ProgramBuilder builder("cuda");
  builder.program = productsProgram(0);
  BufferT w = *builder.program.description.variables[0]->buffer;
  BufferT copy = builder.variable("w", Role::HalfCopy, {F32, {2, 2}});
  builder.variable("mean", Role::Statistic, {F32, {4}});
  builder.beginEntry(EntryKind::Prepare);
  builder.launch(CopyT(), {w}, {copy});
  Runtime runtime(std::move(builder.program));
  auto loadFrom = [&](const std::vector<Array> &arrays) {
    DataFile file = saved(arrays, folder.path / "weights");
    return loadWeights(runtime, file);
  };

  std::vector<float> values = {1, 2, 3, 4};
  Array good = arrayOf("w", {2, 2}, values);
  CHECK_THAT(errorOf([&] { loadFrom({good, arrayOf("men", {4}, values)}); }),
             ContainsSubstring("no weight named 'men'") &&
                 ContainsSubstring("lacks 'mean'"));
  CHECK_THAT(
      errorOf([&] { loadFrom({good, arrayOf("mean", {4, 1}, values)}); }),
      ContainsSubstring("'mean' has the shape [4, 1]"));
  CHECK(valuesOf(runtime, w) == std::vector<double>(4, 1));
  CHECK(loadFrom({good}) == std::vector<std::string>{"mean"});
  CHECK(valuesOf(runtime, copy) == std::vector<double>{1, 2, 3, 4});
}

TEST_CASE_METHOD(StandIns, "a refusal says what is needed") {
  ProgramBuilder builder("cuda");
  builder.beginEntry(EntryKind::Prepare);
  builder.launch(adding(), {builder.input("x", F32, {4})},
                 {builder.output("y", F32, {4})});
  LaunchT &launch = *builder.entry().launches[0];
  launch.nodes = {"/block/Add"};
  addCode(builder.program);
  RuntimeOptions options = {.name = "a.demi"};
  std::optional<Setting> setting;
  std::vector<std::string> phrases;
  SECTION("no GPU") {
    setting.emplace("DEMI_STAND_IN_DEVICES", "0");
    phrases = {"needs an NVIDIA GPU", "--target cpu"};
  }
  SECTION("no such GPU") {
    options.device = 1;
    phrases = {"no GPU 1", "finds 1"};
  }
  SECTION("an older GPU") {
    setting.emplace("DEMI_STAND_IN_CAPABILITY", "75");
    builder.program.description.precision = "bf16";
    phrases = {"sm_80 or later", "--target cuda:sm_75", "--precision fp16"};
  }
  SECTION("too little memory") {
    setting.emplace("DEMI_STAND_IN_MEMORY", std::to_string(64 << 20));
    builder.program.description.scratch_bytes = 100 << 20;
    phrases = {"needs 100 MiB", "64 MiB are free"};
  }
  SECTION("PTX that does not load") {
    folder.write("kernels.ptx", "another module");
    phrases = {"cannot load the program's kernels", "kernels.ptx"};
  }
  SECTION("a missing kernel") {
    launch.operation.AsKernel()->symbol = "gone";
    phrases = {"lacks the kernel 'gone'", "'/block/Add'"};
  }
  SECTION("a fault, with no graph") {
    setting.emplace("DEMI_CUDA_GRAPH", "off");
    launch.operation.Set(adding(/*accumulates=*/false, /*threads=*/5));
    phrases = {"CUDA_ERROR_ILLEGAL_ADDRESS", "'/block/Add'"};
  }
  SECTION("an unknown form of graph") {
    setting.emplace("DEMI_CUDA_GRAPH", "on");
    phrases = {"DEMI_CUDA_GRAPH is 'on'"};
  }
  std::string error =
      errorOf([&] { Runtime runtime(std::move(builder.program), options); });
  CHECK(error.starts_with("a.demi: "));
  for (const std::string &phrase : phrases)
    CHECK_THAT(error, ContainsSubstring(phrase));
  standin::takeViolations();
}
