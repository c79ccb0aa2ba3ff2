//===- Planner.h - Plans launches for a described device --------*- C++ -*-===//

#ifndef DEMI_TEST_DNN_PLANNER_H
#define DEMI_TEST_DNN_PLANNER_H

#include "runtime/cuda/dnn/Graph.h"
#include "runtime/format/Program.h"

#include <filesystem>
#include <variant>

namespace demi::test {

/// Puts launches through the runtime's own graph building and real cuDNN. A
/// plan proves that an engine takes the graph, not that its numbers are right.
class Planner {
public:
  /// `description` is a file of cuDNN's JSON, such as those in devices/.
  explicit Planner(const std::filesystem::path &description,
                   bool deterministic = false);

  /// Returns the engine's name, or "" for a launch that is not cuDNN's or needs
  /// no new plan. Throws `demi::Error` if there is no plan.
  std::string plan(const format::LaunchT &launch);

private:
  cuda::dnn::Target target;
  std::vector<
      std::variant<cuda::dnn::ConvolutionProblem, cuda::dnn::AttentionProblem>>
      planned;
};

} // namespace demi::test

#endif // DEMI_TEST_DNN_PLANNER_H
