//===- Dnn.cpp - Convolutions and attention through cuDNN -----------------===//

#include "runtime/cuda/Operator.h"
#include "runtime/cuda/dnn/Plans.h"
#include "runtime/cuda/dnn/Problems.h"
#include "runtime/format/Error.h"

#include <array>

#define DEMI_DNN_FUNCTION(symbol) dnn::library().get<decltype(&symbol)>(#symbol)

namespace demi::cuda {

class Dnn {
public:
  Dnn(const Device &device, bool deterministic) {
    target.capability = device.architecture;
    target.deterministic = deterministic;
    check(DEMI_DNN_FUNCTION(cudnnCreate)(&target.handle), "cudnnCreate");
  }
  Dnn(const Dnn &) = delete;
  Dnn &operator=(const Dnn &) = delete;
  ~Dnn() {
    attentionPlans.clear();
    destroy(target.handle);
  }

  cudnnHandle_t handleOn(CUstream stream) {
    check(setStream(target.handle, stream), "cudnnSetStream");
    return target.handle;
  }

  std::shared_ptr<const dnn::Plans>
  plansFor(const dnn::ConvolutionProblem &problem, const PlanLimits &limits) {
    return std::make_shared<dnn::Plans>(
        dnn::buildPlans(problem, target, limits));
  }

  /// Layers that differ only in their dropout streams have an operator each,
  /// but share what took seconds to compile.
  std::shared_ptr<const dnn::Plans>
  plansFor(const dnn::AttentionProblem &problem) {
    for (const auto &[known, plans] : attentionPlans)
      if (known == problem)
        return plans;
    auto plans = std::make_shared<dnn::Plans>(dnn::buildPlans(problem, target));
    attentionPlans.emplace_back(problem, plans);
    return plans;
  }

private:
  static void check(cudnnStatus_t status, const std::string &function) {
    if (status == CUDNN_STATUS_SUCCESS)
      return;
    std::array<char, 1024> reason{};
    DEMI_DNN_FUNCTION(cudnnGetLastErrorString)(reason.data(), reason.size());
    throw Error(function + " failed with " +
                DEMI_DNN_FUNCTION(cudnnGetErrorString)(status) +
                (reason[0] ? ": " : "") + reason.data());
  }

  decltype(&cudnnSetStream) setStream = DEMI_DNN_FUNCTION(cudnnSetStream);
  decltype(&cudnnDestroy) destroy = DEMI_DNN_FUNCTION(cudnnDestroy);
  dnn::Target target;
  std::vector<
      std::pair<dnn::AttentionProblem, std::shared_ptr<const dnn::Plans>>>
      attentionPlans;
};

namespace {

class DnnOperator : public Operator {
public:
  /// `constant`, if there is one, follows the launch's buffers.
  DnnOperator(Dnn &library, std::shared_ptr<const dnn::Plans> built,
              DeviceMemory constant = {})
      : library(library), plans(std::move(built)),
        constant(std::move(constant)), engine(plans->engines.front()) {}

  void enqueue(std::span<const CUdeviceptr> buffers, CUdeviceptr workspace,
               CUstream stream) override {
    std::vector<void *> pointers;
    for (CUdeviceptr buffer : buffers)
      pointers.push_back(asPointer(buffer));
    pointers.push_back(asPointer(constant.get()));
    plans->graph.execute(library.handleOn(stream), engine, pointers.data(),
                         asPointer(workspace));
  }

  size_t workspaceBytes() const override {
    return plans->graph.workspaceBytes(engine);
  }
  std::string implementation() const override {
    return "cuDNN " + plans->graph.engineName(engine);
  }

  size_t candidateCount() const override { return plans->engines.size(); }
  void choose(size_t candidate) override { engine = plans->engines[candidate]; }

private:
  Dnn &library;
  std::shared_ptr<const dnn::Plans> plans;
  DeviceMemory constant;
  int64_t engine;
};

DeviceMemory uploadOffset(int64_t offset) {
  DeviceMemory memory = allocate(sizeof offset, "dropout in attention");
  Stream stream = createStream();
  driver().memcpyHtoDAsync(memory.get(), &offset, sizeof offset, stream.get());
  driver().streamSynchronize(stream.get());
  return memory;
}

} // namespace

std::shared_ptr<Dnn> loadDnn(const Device &device, bool deterministic) {
  return std::make_shared<Dnn>(device, deterministic);
}

std::unique_ptr<Operator> createConvolution(Dnn &library,
                                            const format::ConvolutionT &op,
                                            const format::LaunchT &launch,
                                            const PlanLimits &limits) {
  dnn::ConvolutionProblem problem = dnn::problemOf(op, launch);
  // The compiler pads the input itself in such a case.
  if (op.direction == format::Direction::WeightGradient &&
      problem.padsBegin != problem.padsEnd)
    throw Error("cuDNN miscomputes a weight's gradient under uneven padding");
  return std::make_unique<DnnOperator>(library,
                                       library.plansFor(problem, limits));
}

std::unique_ptr<Operator> createAttention(Dnn &library,
                                          const format::AttentionT &op,
                                          const format::LaunchT &launch,
                                          const PlanLimits &) {
  dnn::AttentionProblem problem = dnn::problemOf(op, launch);
  return std::make_unique<DnnOperator>(
      library, library.plansFor(problem),
      problem.dropout ? uploadOffset(dnn::philoxOffset(op.stream))
                      : DeviceMemory());
}

} // namespace demi::cuda
