//===- Models.h - Small models, compiled as a session asks ------*- C++ -*-===//

#ifndef DEMI_TEST_UNIT_SESSION_MODELS_H
#define DEMI_TEST_UNIT_SESSION_MODELS_H

#include "compiler/Compiler.h"
#include "runtime/session/Session.h"
#include "test/unit/runtime/Programs.h"
#include "test/unit/session/Linear.h"

namespace demi::test {

/// The CPU, and a GPU where the stand-ins have been built.
std::vector<std::string> allTargets();
/// Points the runtime at the stand-ins, and returns the folder in which they
/// look for kernels.
std::filesystem::path useStandIns();
/// Fails the test if the stand-ins have seen a contract broken.
void checkStandIns();

template <typename T>
Array arrayOf(const std::string &name, ScalarType type, const Shape &shape,
              const std::vector<T> &values) {
  auto owner = std::make_shared<std::vector<T>>(values);
  return {.origin = {"", name},
          .type = type,
          .shape = shape,
          .bytes = std::as_bytes(std::span(*owner)),
          .owner = owner};
}

using Values = std::map<std::string, std::vector<double>>;
Values valuesOf(const std::vector<Array> &arrays);

/// Graphs in ONNX's text, each with its batches.
///
/// `Linear`, whose weights are these.
std::string linearGraph();
Linear linearWeights();
Batch linearBatch(const Rows &rows);
/// It labels each position of a sequence. It has dropout, an index that it
/// computes, a constant for each length, and inputs with no axis of samples.
std::string taggerGraph();
Batch taggerBatch(int64_t size, int64_t length, unsigned seed);

/// Only its first program comes with values for the weights.
class TestCompiler : public SessionCompiler {
public:
  TestCompiler(std::string graph, const std::string &precision,
               const std::string &target = "cpu");

  /// One program with these entries for each of the batches.
  Program compileFirst(const std::vector<format::EntryKind> &kinds,
                       const std::vector<Batch> &batches);

  Program compile(format::EntryKind kind, const Batch &batch) override;
  Program widen(const std::vector<std::string> &nodes) override;
  std::vector<std::string>
  selectHalf(const std::vector<std::string> &nodes) override;
  Program compileReference(const format::EntryT &like) override;

  CompileOptions options;
  /// Called with "compile", "widen" or "reference" before each of those.
  std::function<void(std::string_view)> onCall = [](std::string_view) {};

private:
  Program run(CompileOptions chosen);

  std::string graph;
  TemporaryFolder folder;
  Model model;
  Report report;
};

/// With a rate of 0.1.
SessionOptions testOptions();

inline StepResult step(Session &session, const Batch &batch) {
  return session.step({&batch, 1});
}

} // namespace demi::test

#endif // DEMI_TEST_UNIT_SESSION_MODELS_H
