//===- ExportKernels.cpp - Writes the programs that check-kernels runs ----===//
//
//   export-kernels                                 lists the checks
//   export-kernels TARGET FOLDER DUMPS NAME...
//
// Each check gets FOLDER/NAME.demi, and unless that file is there already, its
// inputs and right results in FOLDER/NAME.safetensors. If DUMPS is not empty,
// DUMPS/NAME gets the kernels' IR, which the stand-in driver runs.
//
//===----------------------------------------------------------------------===//

#include "runtime/data/Conversion.h"
#include "runtime/data/Safetensors.h"
#include "runtime/format/ProgramFile.h"
#include "test/gpu/KernelChecks.h"
#include "test/unit/compiler/Outcome.h"

#include <iostream>

using namespace mlir;
using namespace demi::test;
using Answer = KernelCheck::Answer;
using Path = std::filesystem::path;

static Outcome findAnswer(const Graph &graph, Answer answer) {
  if (answer == Answer::Interpreter)
    return interpret(graph);
  if (answer == Answer::CpuBackend) {
    Outcome outcome = compileAndRun(graph, "cpu", 1);
    outcome.erase(outcome.begin());
    return outcome;
  }
  Outcome zeros;
  for (auto [i, type] : llvm::enumerate(graph.function().getResultTypes())) {
    auto tensor = cast<ShapedType>(type);
    zeros.push_back({"result " + std::to_string(i), tensor.getElementType(),
                     Array(tensor.getShape())});
  }
  return zeros;
}

static demi::Array toFile(const std::string &name, Type type,
                          const Array &array) {
  using enum demi::ScalarType;
  auto bytes =
      std::make_shared<std::vector<char>>(demi::reference::encode(type, array));
  demi::Array stored;
  stored.origin.name = name;
  stored.type = type.isF32()        ? F32
                : type.isF16()      ? F16
                : type.isBF16()     ? BF16
                : type.isInteger(1) ? Bool
                                    : I64;
  stored.shape.assign(array.shape.begin(), array.shape.end());
  stored.bytes = std::as_bytes(std::span(*bytes));
  stored.owner = bytes;
  return stored;
}

static void writeAnswer(const KernelCheck &check, Graph &graph,
                        const Path &path) {
  // A second call shows what the first left behind, such as sums that were not
  // cleared. The answer is that of one call, so the state must not matter.
  bool isStateful = llvm::any_of(graph.function().getOps(), [](Operation &op) {
    return isa<demi::ir::WriteOp, demi::ir::DropoutOp, demi::ir::AttentionOp>(
        op);
  });
  int calls = isStateful && check.answer != Answer::Zeros ? 1 : 2;
  Type f32 = graph.getF32Type();
  std::vector<demi::Array> arrays = {
      toFile("calls", f32, Array({}, calls)),
      toFile("tolerance", f32, Array({}, check.tolerance))};
  for (auto [i, argument] : llvm::enumerate(graph.function().getArguments()))
    arrays.push_back(toFile("input " + std::to_string(i),
                            demi::ir::elementTypeOf(argument),
                            graph.arguments()[i]));
  for (Observation &seen : findAnswer(graph, check.answer)) {
    if (seen.name.starts_with("argument"))
      continue;
    if (StringRef symbol = seen.name; symbol.consume_front("@")) {
      auto variable = graph.module().lookupSymbol<demi::ir::VariableOp>(symbol);
      seen.name = "variable " + variable.getLabel().str();
    }
    arrays.push_back(toFile(seen.name, seen.elementType, seen.array));
  }
  demi::writeSafetensors(arrays, path);
}

static void write(const KernelCheck &check, StringRef target,
                  const Path &folder, const Path &dumps) {
  Graph graph(check.seed);
  check.build(graph);
  if (Path answer = folder / (check.name + ".safetensors"); !exists(answer))
    writeAnswer(check, graph, answer);
  Path dump = dumps.empty() ? dumps : dumps / check.name;
  demi::writeProgram(compile(graph, target, demi::StageDump(dump)),
                     folder / (check.name + ".demi"));
}

int main(int argc, char **argv) {
  std::vector<std::string> arguments(argv + 1, argv + argc);
  if (!arguments.empty() && arguments.size() < 4) {
    std::cerr << "usage: export-kernels [TARGET FOLDER DUMPS NAME...]\n";
    return 2;
  }
  int status = 0;
  for (const KernelCheck &check : allKernelChecks()) {
    try {
      if (arguments.empty())
        std::cout << check.name << "\n";
      else if (llvm::is_contained(llvm::drop_begin(arguments, 3), check.name))
        write(check, arguments[0], arguments[1], arguments[2]);
    } catch (const std::exception &error) {
      std::cerr << "error: " << check.name << ": " << error.what() << "\n";
      status = 1;
    }
  }
  return status;
}
