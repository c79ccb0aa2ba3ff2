//===- Graph.h - One cuDNN graph and its plans ------------------*- C++ -*-===//
//
// All that the runtime sees of cudnn-frontend, which is slow to compile. Keep
// this header free of the runtime's others, so that it is seldom rebuilt.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_RUNTIME_CUDA_DNN_GRAPH_H
#define DEMI_RUNTIME_CUDA_DNN_GRAPH_H

#include <cudnn_graph.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace demi::cuda::dnn {

/// A strided tensor inside one of a launch's buffers.
struct View {
  /// Counts the inputs, then the outputs.
  size_t buffer = 0;
  size_t byteOffset = 0;
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  std::vector<int64_t> dims, strides;

  bool operator==(const View &) const = default;
};

/// Dimensions are in cuDNN's order, with the channels second.
struct ConvolutionProblem {
  /// The tensor that is written, as a gradient unless it is `y`.
  enum class Result { Y, X, W } result = Result::Y;
  View x, w, y;
  std::vector<int64_t> strides, dilations, padsBegin, padsEnd;

  bool operator==(const ConvolutionProblem &) const = default;
};

/// Dimensions are in cuDNN's order: batch, head, position, feature.
struct AttentionProblem {
  struct Dropout {
    float ratio;
    View seed, offset;

    bool operator==(const Dropout &) const = default;
  };
  struct Gradients {
    View q, k, v, y;

    bool operator==(const Gradients &) const = default;
  };

  View q, k, v, y;
  std::optional<View> bias, statistics;
  std::optional<Dropout> dropout;
  /// Makes this the backward pass, which reads `y` and `statistics`.
  std::optional<Gradients> gradients;
  float scale = 1;
  bool causal = false;

  bool operator==(const AttentionProblem &) const = default;
};

/// The device that plans are made for: the one behind `handle` or, where that
/// is null, the one in cuDNN's JSON `description`.
struct Target {
  /// Such as 90.
  int capability = 0;
  cudnnHandle_t handle = nullptr;
  std::string description;
  /// Whether plans must give the same bits in every run.
  bool deterministic = false;
};

/// Call this before anything below, with `dlopen`'s handle for cuDNN. The
/// library must stay loaded for the life of the process.
void bindLibrary(void *library);

/// The JSON that `Target::description` takes.
std::string describeDevice(cudnnHandle_t handle);

/// An operation, and the engines that cuDNN's heuristics offer for it, best
/// first. Failures throw `demi::Error`, with cuDNN's reason alone.
class Graph {
public:
  Graph(const ConvolutionProblem &problem, const Target &target);
  Graph(const AttentionProblem &problem, const Target &target);
  Graph(Graph &&) noexcept;
  ~Graph();

  int64_t engineCount() const;
  std::string engineName(int64_t engine) const;
  /// Whether `buildPlan` runs a compiler, which takes about a second.
  bool compilesAtRunTime(int64_t engine) const;

  /// Throws if the engine is too inexact, or turns out not to serve the
  /// operation.
  void buildPlan(int64_t engine);

  // These need the engine's plan.
  size_t workspaceBytes(int64_t engine) const;
  /// Enqueues the operation on the handle's stream.
  void execute(cudnnHandle_t handle, int64_t engine, void *const *buffers,
               void *workspace) const;

private:
  class State;
  std::unique_ptr<State> state;
};

} // namespace demi::cuda::dnn

#endif // DEMI_RUNTIME_CUDA_DNN_GRAPH_H
