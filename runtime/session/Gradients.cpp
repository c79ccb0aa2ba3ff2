//===- Gradients.cpp - What a step finds, without the update --------------===//

#include "runtime/session/Gradients.h"

#include "runtime/data/Conversion.h"
#include "runtime/train/ScaleFit.h"

namespace demi {

using format::Role;

static Session::Gradients readAccumulators(Runtime &runtime, Ticket call) {
  Session::Gradients found{runtime.scalarOutput(call, "loss"), {}};
  // Each batch is weighted by its count.
  double count = runtime.scalarOutput(call, "count");
  double factor =
      count > 0 ? 1 / (count * runtime.control(control::lossScale)) : 0;
  for (const auto &weight : runtime.description().variables) {
    const format::VariableT *sum =
        weight->role == Role::Parameter
            ? runtime.findVariable(Role::Accumulator,
                                   weight->name + ".gradient")
            : nullptr;
    if (!sum)
      continue;
    std::span scaled = runtime.view<const float>(*sum);
    auto values = std::make_shared<std::vector<float>>(scaled.size());
    std::ranges::transform(scaled, values->begin(),
                           [&](float value) { return value * factor; });
    runtime.releaseViews();
    found.arrays.push_back(arrayOver(weight->name, *sum->buffer,
                                     std::as_bytes(std::span(*values))));
    found.arrays.back().owner = values;
  }
  return found;
}

static Session::Gradients accumulate(Runtime &runtime, StepRunner &runner) {
  if (controlOr(runtime, control::dynamicLossScale, 0) != 0) {
    Reference none(runtime, runner, /*compiler=*/nullptr);
    std::vector<std::string> warnings;
    startScale(runtime, runner, none, /*step=*/0, warnings);
  }
  StepRunner::Started started = runner.start(/*step=*/0);
  if (started.badData)
    started.badData->array->origin.refuse("holds inf or NaN in row " +
                                          std::to_string(started.badData->row));
  runtime.wait(started.call);
  return readAccumulators(runtime, started.call);
}

Session::Gradients findGradients(Runtime &runtime, Feed &feed) {
  StepRunner runner(runtime, feed);
  StepRunner::Started before = runner.mark(/*step=*/0);
  std::map<std::string_view, float> controls;
  for (std::string_view name :
       {control::lossScale, control::gradientPeak, control::scaledPeak})
    if (runtime.hasControl(name))
      controls[name] = runtime.control(name);
  auto undo = [&] {
    for (auto [name, value] : controls)
      runtime.setControl(name, value);
    runner.rewind(before);
  };
  try {
    Session::Gradients found = accumulate(runtime, runner);
    undo();
    return found;
  } catch (...) {
    undo();
    throw;
  }
}

} // namespace demi
