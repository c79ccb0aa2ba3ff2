//===- Planner.cpp - Plans launches for a described device ----------------===//

#include "test/dnn/Planner.h"

#include "runtime/cuda/dnn/Plans.h"
#include "runtime/cuda/dnn/Problems.h"
#include "runtime/format/Buffer.h"
#include "runtime/format/Error.h"

#include <algorithm>
#include <cstdio>
#include <fstream>

namespace demi::test {

namespace dnn = cuda::dnn;

Planner::Planner(const std::filesystem::path &description, bool deterministic) {
  target.deterministic = deterministic;
  std::ifstream file(description);
  std::getline(file, target.description, '\0');
  size_t key = target.description.find("\"deviceVer\"");
  int version = 0;
  if (key == std::string::npos ||
      std::sscanf(&target.description[key], "\"deviceVer\" : %d", &version) !=
          1)
    throw Error(description.string() +
                " is not cuDNN's description of a device");
  target.capability = version / 10;
}

std::string Planner::plan(const format::LaunchT &launch) {
  for (const auto *buffers : {&launch.inputs, &launch.outputs})
    for (const auto &buffer : *buffers)
      if (byteCount(*buffer) == 0)
        return "";

  auto planOnce = [&](const auto &problem,
                      const auto &...limits) -> std::string {
    if (std::ranges::count(planned, decltype(planned)::value_type(problem)))
      return "";
    dnn::Plans plans = dnn::buildPlans(problem, target, limits...);
    planned.emplace_back(problem);
    return plans.graph.engineName(plans.engines.front());
  };
  if (const auto *op = launch.operation.AsConvolution())
    return planOnce(dnn::problemOf(*op, launch), cuda::PlanLimits{1, SIZE_MAX});
  if (const auto *op = launch.operation.AsAttention())
    return planOnce(dnn::problemOf(*op, launch));
  return "";
}

} // namespace demi::test
