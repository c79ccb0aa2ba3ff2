//===- Outcome.cpp - Running a graph both ways, and comparing -------------===//

#include "test/unit/compiler/Outcome.h"

#include "runtime/Runtime.h"
#include "runtime/format/CpuFeatures.h"

#ifdef DEMI_STAND_IN_DIR
#include "test/standin/Setting.h"
#endif

#include <cmath>
#include <format>

using namespace mlir;
using namespace demi::ir;

namespace demi::test {

/// Each function gives one tensor of the outcome.
static Outcome observe(const Graph &graph,
                       function_ref<Array(size_t, ShapedType)> result,
                       function_ref<Array(size_t, ShapedType)> argument,
                       function_ref<Array(VariableOp, ShapedType)> variable) {
  Outcome outcome;
  auto add = [&](std::string name, Type type, auto get, auto key) {
    auto tensor = cast<ShapedType>(type);
    outcome.push_back({name, tensor.getElementType(), get(key, tensor)});
  };
  func::FuncOp function = graph.function();
  for (auto [i, type] : llvm::enumerate(function.getResultTypes()))
    add("result " + std::to_string(i), type, result, i);
  for (auto [i, type] : llvm::enumerate(function.getArgumentTypes()))
    add("argument " + std::to_string(i), type, argument, i);
  for (WriteOp write : function.getOps<WriteOp>()) {
    auto target = graph.module().lookupSymbol<VariableOp>(write.getVariable());
    if (target.getRole() != Role::Control)
      add("@" + target.getSymName().str(), target.getType(), variable, target);
  }
  return outcome;
}

Outcome interpret(const Graph &graph) {
  reference::Interpreter interpreter(graph.module(),
                                     reference::Rounding::ToElementType);
  auto results = interpreter.call(graph.function(), graph.arguments());
  return observe(
      graph, [&](size_t i, ShapedType) { return results[i]; },
      [&](size_t i, ShapedType) { return graph.arguments()[i]; },
      [&](VariableOp op, ShapedType) {
        return interpreter.variables.at(op.getSymName().str());
      });
}

std::vector<std::string> hostTargets() {
  if (hostHasFeature("avx512bw"))
    return {"cpu:avx2", "cpu:avx512"};
  return {"cpu:avx2"};
}

std::vector<std::string> simulatedTargets(std::initializer_list<int> gpus) {
  std::vector<std::string> targets;
#ifdef DEMI_STAND_IN_DIR
  for (int architecture : gpus)
    targets.push_back("cuda:sm_" + std::to_string(architecture));
#endif
  return targets;
}

Program compile(const Graph &graph, StringRef target, StageDump dump,
                bool deterministic, const Optimizations &optimizations) {
  OwningOpRef<ModuleOp> copy = graph.module().clone();
  PassManager manager(graph.getContext());
  addBackendPasses(manager, target, optimizations);
  if (failed(manager.run(*copy)))
    throw std::runtime_error("the back end's passes failed");
  return emitProgram(*copy, target, dump, deterministic);
}

Outcome run(const Graph &graph, const Program &program, int threads) {
  Runtime runtime(program, {.threads = threads});
  const format::EntryT &entry = *runtime.entries(format::EntryKind::Run).at(0);

  for (const auto &launch : entry.launches)
    for (const auto &buffer : launch->outputs)
      if (buffer->arena == format::Arena::Scratch)
        std::ranges::fill(runtime.bytes(*buffer), std::byte{0xff});
  for (auto [i, value] : llvm::enumerate(graph.function().getArguments()))
    std::ranges::copy(
        reference::encode(elementTypeOf(value), graph.arguments()[i]),
        runtime.view<char>(*entry.inputs.at(i)).begin());
  runtime.call(entry);

  auto load = [&](const auto &tensor, ShapedType type) {
    std::span<char> bytes = runtime.view<char>(tensor);
    return reference::decode(type, {bytes.data(), bytes.size()});
  };
  return observe(
      graph,
      [&](size_t i, ShapedType type) {
        return load(*entry.outputs.at(i), type);
      },
      [&](size_t i, ShapedType type) {
        return load(*entry.inputs.at(i), type);
      },
      [&](VariableOp op, ShapedType type) {
        for (const auto &variable : runtime.description().variables)
          if (variable->name == op.getLabel())
            return load(*variable, type);
        throw std::runtime_error("the program lacks a variable");
      });
}

Outcome compileAndRun(const Graph &graph, StringRef target, int threads,
                      bool deterministic) {
#ifdef DEMI_STAND_IN_DIR
  if (StringRef gpu = target; gpu.consume_front("cuda:sm_")) {
    standin::KernelFolder folder;
    standin::Setting device("DEMI_STAND_IN_CAPABILITY", gpu.str());
    Program program =
        compile(graph, target, StageDump(folder.path), deterministic);
    auto runWith = [&](const char *isBackward) {
      standin::Setting order("DEMI_STAND_IN_BACKWARD", isBackward);
      return run(graph, program);
    };
    Outcome forward = runWith("0");
    // An atomic scatter adds in the order of its threads.
    std::string difference =
        findDifference(runWith("1"), forward, deterministic ? 0 : 1e-6);
    if (!difference.empty())
      throw std::runtime_error("the threads' order matters: " + difference);
    return forward;
  }
#endif
  return run(graph, compile(graph, target), threads);
}

static Number rootMeanSquare(const Array &array) {
  Number sum = 0;
  for (Number x : array.values)
    sum += std::isfinite(x) ? x * x : 0;
  return std::sqrt(sum / array.size());
}

static std::string findDifference(const Array &actual,
                                  const Observation &expected,
                                  double tolerance) {
  if (actual.shape != expected.array.shape)
    return expected.name + " has the wrong shape";
  bool isExact = tolerance == 0 || !isa<FloatType>(expected.elementType);
  Number scale = rootMeanSquare(expected.array);
  auto agree = [&](Number a, Number e) {
    if (a == e || (std::isnan(a) && std::isnan(e)))
      return true;
    return !isExact && std::isfinite(e) &&
           std::abs(a - e) <= tolerance * (std::abs(e) + scale) +
                                  reference::spacingAt(expected.elementType, e);
  };

  std::vector<int64_t> wrong;
  for (int64_t i = 0; i < actual.size(); ++i)
    if (!agree(actual[i], expected.array[i]))
      wrong.push_back(i);
  if (wrong.empty())
    return "";
  return std::format("{}: {} of {} elements differ; at {} is {}, expected {}",
                     expected.name, wrong.size(), actual.size(), wrong[0],
                     static_cast<double>(actual[wrong[0]]),
                     static_cast<double>(expected.array[wrong[0]]));
}

std::string findDifference(const Outcome &actual, const Outcome &expected,
                           double tolerance) {
  if (actual.size() != expected.size())
    return "the numbers of tensors differ";
  for (auto [a, e] : llvm::zip(actual, expected))
    if (std::string text = findDifference(a.array, e, tolerance); !text.empty())
      return text;
  return "";
}

} // namespace demi::test
