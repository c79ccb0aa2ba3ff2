//===- Weights.cpp - Puts saved weights into a program --------------------===//

#include "runtime/train/Weights.h"

#include "runtime/data/Conversion.h"
#include "runtime/format/Text.h"

namespace demi {

const format::VariableT *findWeight(const Runtime &runtime,
                                    std::string_view name) {
  using enum format::Role;
  for (format::Role role : {Parameter, Frozen, Statistic})
    if (const format::VariableT *weight = runtime.findVariable(role, name))
      return weight;
  return nullptr;
}

std::vector<Array> viewWeights(Runtime &runtime) {
  std::vector<Array> arrays;
  for (const auto &variable : runtime.description().variables)
    if (isWeight(variable->role))
      arrays.push_back(arrayOver(variable->name, *variable->buffer,
                                 runtime.bytes(*variable)));
  return arrays;
}

void gatherWeights(Runtime &runtime) {
  for (const auto &variable : runtime.description().variables)
    if (isWeight(variable->role) && !variable->holder.empty())
      runtime.bytes(*variable);
}

std::vector<std::string> loadWeights(Runtime &runtime, DataFile &file) {
  std::vector<const format::VariableT *> variables;
  std::vector<std::string> found, kept;
  for (const auto &variable : runtime.description().variables) {
    if (!isWeight(variable->role))
      continue;
    bool isFound = file.contains(variable->name);
    (isFound ? found : kept).push_back(variable->name);
    if (isFound)
      variables.push_back(variable.get());
  }
  if (std::vector<std::string> extra = file.namesOtherThan(found);
      !extra.empty())
    throw Error(escaped(file.path().string()) +
                ": the program has no weight named " + formatNames(extra) +
                "\nnote: " +
                (kept.empty() ? "the file has all of the program's weights; "
                                "remove the other arrays"
                              : "weights have the ONNX model's names, and the "
                                "file lacks " +
                                    formatNames(kept)));

  std::vector<const Array *> arrays = file.require(found);
  for (size_t i = 0; i < arrays.size(); ++i) {
    const format::BufferT &buffer = *variables[i]->buffer;
    if (arrays[i]->shape != buffer.shape)
      arrays[i]->origin.refuse("has the shape " +
                               formatShape(arrays[i]->shape) +
                               ", but the program's weight has the shape " +
                               formatShape(buffer.shape));
    checkValues(*arrays[i], arrayOver(found[i], buffer, {}).type);
  }
  for (size_t i = 0; i < arrays.size(); ++i)
    copyArray(*arrays[i], variables[i]->buffer->type,
              runtime.bytes(*variables[i]).data());
  runtime.releaseViews();
  runtime.prepare();
  return kept;
}

} // namespace demi
