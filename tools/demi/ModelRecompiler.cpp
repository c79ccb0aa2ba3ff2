//===- ModelRecompiler.cpp - Compiles a running model again ---------------===//

#include "tools/demi/ModelRecompiler.h"

#include "runtime/train/Samples.h"

#include <set>

namespace demi {

Program ModelRecompiler::widen(const std::vector<std::string> &nodes) {
  options.widened = nodes;
  Compilation result = compiler.compile(options).result;
  latest = std::move(result.report);
  return std::move(result.program);
}

const Report &ModelRecompiler::plan() {
  if (!latest)
    latest = compiler.compile(options).result.report;
  return *latest;
}

std::vector<std::string>
ModelRecompiler::selectHalf(const std::vector<std::string> &nodes) {
  std::set<std::string_view> half;
  for (const Report::Node &node : plan().nodes)
    if (node.precision != "fp32")
      half.insert(node.name);
  std::vector<std::string> selected;
  std::ranges::copy_if(nodes, std::back_inserter(selected),
                       [&](auto &node) { return half.contains(node); });
  return selected;
}

CompileOptions asReference(CompileOptions options) {
  options.target = "cpu";
  options.precision = "fp32";
  options.isolateOps = true;
  // It never updates, and this one has the least state.
  options.optimizer = "sgd";
  options.widened.clear();
  options.collectives = false;
  options.shardedFor.clear();
  options.dumpDirectory.clear();
  options.policy.clear();
  options.policyText.reset();
  return options;
}

Program ModelRecompiler::compileReference(const format::EntryT &like) {
  CompileOptions reference = asReference(options);
  Variant variant = {{}, {format::EntryKind::Train}};
  for (size_t i = 0; i < compiler.model.inputs().size(); ++i)
    variant.inputShapes.push_back(like.inputs[i]->buffer->shape);
  reference.variants = {variant};
  if (reference.labels && !reference.labels->shape.empty())
    reference.labels->shape.front() = batchSizeOf(like);
  return compiler.compile(reference).result.program;
}

} // namespace demi
