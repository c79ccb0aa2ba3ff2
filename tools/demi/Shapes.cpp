//===- Shapes.cpp - A model's input shapes, from flags or data ------------===//

#include "tools/demi/Shapes.h"

#include "runtime/data/Conversion.h"
#include "runtime/format/Text.h"

#include <algorithm>

namespace demi {

static constexpr int64_t defaultBatchSize = 32;
static constexpr size_t maxVariants = 256;
static const std::string batchName = "batch";

std::vector<std::string> inputNames(const Model &model) {
  std::vector<std::string> names;
  for (const Signature &input : model.inputs())
    names.push_back(input.name);
  return names;
}

static std::string positionalName(const Signature &input, size_t axis) {
  return input.name + ":" + std::to_string(axis);
}

Dimensions::Dimensions(const Model &model,
                       const std::vector<DimensionBinding> &bindings)
    : model(model), bindings(bindings) {
  for (const Signature &signature : model.inputs()) {
    Input &input = inputs.emplace_back(Input{&signature, {}});
    std::vector<Dimension> shape;
    if (signature.shape)
      shape = *signature.shape;
    for (size_t axis = 0; !signature.shape && axis < maxRank; ++axis)
      if (std::ranges::count(bindings, positionalName(signature, axis),
                             &DimensionBinding::name))
        shape.resize(axis + 1);
    for (const Dimension &dimension : shape)
      input.axes.push_back(
          {dimension.size, dimension.name.empty()
                               ? positionalName(signature, input.axes.size())
                               : dimension.name});
  }

  std::vector<const DimensionBinding *> unmatched;
  for (const DimensionBinding &binding : bindings)
    if (!bind(binding))
      unmatched.push_back(&binding);
  for (const DimensionBinding *binding : unmatched) {
    size_t before = bound.size();
    for (const Input &input : inputs)
      if (binding->name == batchName && !input.axes.empty() &&
          !input.axes.front().fixed)
        bound.emplace(input.axes.front().name, binding);
    if (bound.size() == before)
      refuse("--dim names " + quoted(binding->name) +
             ", which is not a dynamic dimension of the model\nnote: " +
             describeInputs());
  }
}

bool Dimensions::bind(const DimensionBinding &binding) {
  bool isMatched = false;
  for (const Input &input : inputs) {
    for (size_t i = 0; i < input.axes.size(); ++i) {
      const Axis &axis = input.axes[i];
      if (axis.fixed || (binding.name != axis.name &&
                         binding.name != positionalName(*input.signature, i)))
        continue;
      if (bound.emplace(axis.name, &binding).first->second != &binding)
        refuse("--dim binds the dimension " + quoted(axis.name) + " twice");
      isMatched = true;
    }
  }
  return isMatched;
}

void Dimensions::refuse(const std::string &complaint) const {
  throw Error(escaped(model.path().string()) + ": " + complaint);
}

std::string Dimensions::describe(const Input &input) const {
  std::string shape;
  for (const Axis &axis : input.axes)
    shape += (shape.empty() ? "" : ", ") +
             (axis.fixed ? std::to_string(*axis.fixed) : escaped(axis.name));
  return "[" + shape + "]";
}

std::string Dimensions::describeInputs() const {
  std::string list;
  for (const Input &input : inputs)
    list += (list.empty() ? "" : ", ") + quoted(input.signature->name) + " " +
            (input.signature->shape ? describe(input) : "of any rank");
  return list.empty() ? "the model has no inputs" : "its inputs are " + list;
}

std::vector<InputShapes> Dimensions::combinations() const {
  std::vector<std::string> unbound;
  std::string flags;
  for (const Input &input : inputs) {
    if (!input.signature->shape && input.axes.empty())
      refuse(
          "input " + quoted(input.signature->name) +
          " has no declared rank\nnote: give each of its axes, as in --dim " +
          escaped(positionalName(*input.signature, 0)) + "=8 --dim " +
          escaped(positionalName(*input.signature, 1)) + "=128");
    for (const Axis &axis : input.axes) {
      if (axis.fixed || bound.contains(axis.name) ||
          std::ranges::count(unbound, axis.name))
        continue;
      unbound.push_back(axis.name);
      flags += " --dim " + escaped(axis.name) + "=N";
    }
  }
  if (!unbound.empty())
    refuse("no size is given for the dynamic dimension" +
           std::string(unbound.size() > 1 ? "s " : " ") + formatNames(unbound) +
           "\nnote: " + describeInputs() + "; add" + flags);

  size_t count = 1;
  for (const DimensionBinding &binding : bindings)
    if ((count *= binding.sizes.size()) > maxVariants)
      refuse("--dim asks for more than " + std::to_string(maxVariants) +
             " variants");
  std::vector<InputShapes> result(count);
  for (size_t index = 0; index < count; ++index) {
    std::map<const DimensionBinding *, int64_t> chosen;
    size_t rest = index;
    for (const DimensionBinding &binding : bindings) {
      chosen[&binding] = binding.sizes[rest % binding.sizes.size()];
      rest /= binding.sizes.size();
    }
    for (const Input &input : inputs) {
      std::vector<int64_t> &shape = result[index].emplace_back();
      for (const Axis &axis : input.axes)
        shape.push_back(axis.fixed ? *axis.fixed : chosen[bound.at(axis.name)]);
    }
  }
  return result;
}

/// Labels may be `[N]` or `[N, 1]`, whichever the graph declares.
static void reshapeLabels(std::vector<int64_t> &shape, size_t rank) {
  if (shape.size() == 1 && rank == 2)
    shape.push_back(1);
  else if (shape.size() == 2 && rank == 1 && shape.back() == 1)
    shape.pop_back();
}

InputShapes Dimensions::fit(const std::vector<const Array *> &arrays,
                            std::optional<int64_t> batchSize) const {
  InputShapes shapes;
  std::map<std::string, std::pair<const Array *, int64_t>> seen;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Array &array = *arrays[i];
    const Input &input = inputs[i];
    std::vector<int64_t> &shape = shapes.emplace_back(
        batchSize ? batchShape(array, *batchSize) : array.shape);
    if (!input.signature->shape)
      continue;
    if (batchSize && array.origin.name == labelsName)
      reshapeLabels(shape, input.axes.size());

    auto refuseShape = [&](const std::string &reason) {
      array.origin.refuse("has the shape " + formatShape(array.shape) +
                          ", but " + reason);
    };
    std::string wanted = "the model's input has the shape " + describe(input);
    if (shape.size() != input.axes.size())
      refuseShape(wanted + ", of rank " + std::to_string(input.axes.size()));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const auto &[fixed, name] = input.axes[axis];
      if (fixed && shape[axis] != *fixed)
        refuseShape(wanted);
      if (fixed)
        continue;
      auto [other, size] =
          seen.try_emplace(name, &array, shape[axis]).first->second;
      if (size != shape[axis])
        refuseShape(wanted + ", and array " + quoted(other->origin.name) +
                    " makes " + quoted(name) + " " + std::to_string(size));
      // A short batch need not be among the bound sizes.
      if (auto binding = bound.find(name);
          binding != bound.end() && !(batchSize && axis == 0) &&
          !std::ranges::count(binding->second->sizes, shape[axis]))
        refuseShape("--dim gives " + quoted(name) + " the sizes " +
                    formatShape(binding->second->sizes));
    }
  }
  return shapes;
}

InputShapes
Dimensions::shapesOf(const std::vector<const Array *> &arrays) const {
  return fit(arrays, std::nullopt);
}

InputShapes Dimensions::batchShapesOf(const std::vector<const Array *> &arrays,
                                      int64_t size) const {
  return fit(arrays, size);
}

std::optional<int64_t> Dimensions::fixedBatchSize() const {
  for (const Input &input : inputs)
    if (!input.axes.empty() && input.axes.front().fixed > 0)
      return input.axes.front().fixed;
  return std::nullopt;
}

int64_t Dimensions::chooseBatchSize(std::optional<int64_t> requested,
                                    int ranks) const {
  std::string sharing =
      ranks > 1 ? " on " + std::to_string(ranks) + " ranks" : "";
  if (std::optional<int64_t> fixed = fixedBatchSize()) {
    if (requested && requested != *fixed * ranks)
      refuse("the model has a fixed batch dimension of " +
             std::to_string(*fixed) + ", so it cannot take --batch-size " +
             std::to_string(*requested) + sharing +
             "\nnote: export it with a dynamic first axis");
    return *fixed * ranks;
  }
  for (const Input &input : inputs) {
    if (input.axes.empty() || !bound.contains(input.axes.front().name))
      continue;
    const DimensionBinding &binding = *bound.at(input.axes.front().name);
    if (requested && !std::ranges::count(binding.sizes, *requested) &&
        !std::ranges::count(binding.sizes, (*requested - 1) / ranks + 1))
      throw UsageError("--batch-size " + std::to_string(*requested) + sharing +
                       " is not among the sizes of --dim " +
                       escaped(binding.name));
    return requested.value_or(binding.sizes.front() * ranks);
  }
  return requested.value_or(defaultBatchSize);
}

} // namespace demi
