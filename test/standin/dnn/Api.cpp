//===- Api.cpp - The functions of libcudnn.so.9 ---------------------------===//
//
// DEMI_STAND_IN_CUDNN sets the version that it reports.
//
//===----------------------------------------------------------------------===//

#include "test/standin/dnn/Interpreter.h"

#include <algorithm>
#include <cstdio>
#include <optional>
#include <set>
#include <span>

struct cudnnContext {
  CUstream stream = nullptr;
};

namespace demi::standin::dnn {

struct Engine {
  int64_t index;
  std::optional<cudnnBackendNumericalNote_t> note;
  int64_t workspaceBytes;
  bool isDeterministic = true;
};

namespace {

/// The inexact ones rank first, so that a caller who takes what comes is
/// caught.
constexpr Engine engines[] = {
    {0, CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, 0},
    {1, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS, 0},
    {2, CUDNN_NUMERICAL_NOTE_TENSOR_CORE, 4099, /*isDeterministic=*/false},
    {3, std::nullopt, 131}};

std::set<cudnnHandle_t> handles;
thread_local std::string lastError;

template <typename Body>
cudnnStatus_t call(std::string_view function, Body body) {
  return guard(function, CUDNN_STATUS_BAD_PARAM, [&] {
    try {
      body();
    } catch (const Violation &violation) {
      lastError = violation.what();
      throw;
    }
  });
}

cudnnContext &contextOf(cudnnHandle_t handle) {
  require(handles.contains(handle), "the handle is not live");
  return *handle;
}

const Descriptor &finalized(cudnnBackendDescriptor_t handle,
                            cudnnBackendDescriptorType_t kind) {
  const Descriptor &descriptor = *Descriptor::from(handle);
  require(descriptor.kind == kind && descriptor.isFinal,
          "it needs a finalized descriptor of type {}", kind);
  return descriptor;
}

/// As in cuDNN, a graph that nothing runs is no misuse: the list is just empty.
std::span<const Engine> enginesFor(const Descriptor &heuristic) {
  if (std::string reason = heuristic.graph->whyUnsupported(); !reason.empty()) {
    lastError = "Reason: " + reason + " at: the stand-in";
    return {};
  }
  bool isFallback = heuristic.get<cudnnBackendHeurMode_t>(
                        CUDNN_ATTR_ENGINEHEUR_MODE) == CUDNN_HEUR_MODE_FALLBACK;
  if (!heuristic.graph->operations[0].isConvolution())
    return std::span(engines).subspan(2);
  return std::span(engines).subspan(isFallback ? 3 : 0);
}

void checkPrecision(const Descriptor &plan) {
  if (!plan.engine->note)
    return;
  require(plan.engine->note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE,
          "engine {} loses precision", plan.engine->index);
  require(!plan.graph->operations[0].isConvolution() ||
              plan.graph->inputs[0].type != CUDNN_DATA_FLOAT,
          "engine {} rounds FP32 to TF32", plan.engine->index);
}

void finalize(Descriptor &descriptor) {
  require(!descriptor.isFinal, "the descriptor is already finalized");
  descriptor.requireComplete();
  auto deriveFrom = [&](Descriptor::Name name,
                        cudnnBackendDescriptorType_t kind) {
    const Descriptor &source = descriptor.child(name);
    require(source.kind == kind, "attribute {} has the wrong kind", name);
    descriptor.graph = source.graph;
    descriptor.engine = source.engine;
  };

  switch (descriptor.kind) {
  case CUDNN_BACKEND_TENSOR_DESCRIPTOR:
    Tensor{descriptor};
    break;
  case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
    contextOf(descriptor.get<cudnnHandle_t>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE));
    descriptor.graph = std::make_shared<Graph>(descriptor);
    break;
  case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
    deriveFrom(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH,
               CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    break;
  case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
    requireContext();
    forbidDuringCapture("building a cuDNN plan");
    deriveFrom(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG,
               CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    checkPrecision(descriptor);
    count("cuDNN plans");
    break;
  case CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR:
  case CUDNN_BACKEND_MATMUL_DESCRIPTOR:
  case CUDNN_BACKEND_POINTWISE_DESCRIPTOR:
  case CUDNN_BACKEND_REDUCTION_DESCRIPTOR:
  case CUDNN_BACKEND_RNG_DESCRIPTOR:
  case CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR:
    // These are checked where they are used.
    break;
  default:
    Operation{descriptor};
  }
  descriptor.isFinal = true;
}

/// The arguments of `cudnnBackendGetAttribute`.
struct Query {
  template <typename T>
  void answer(cudnnBackendAttributeType_t actual,
              const std::vector<T> &values) const {
    std::copy_n(values.begin(), begin(actual, values.size()),
                static_cast<T *>(elements));
  }

  /// The caller has created the descriptors that take the answer.
  void answer(cudnnBackendDescriptorType_t kind, const Descriptor &source,
              std::span<const Engine> results) const {
    size_t written = begin(CUDNN_TYPE_BACKEND_DESCRIPTOR, results.size());
    for (size_t index = 0; index < written; ++index) {
      Descriptor &result =
          *Descriptor::from(static_cast<void **>(elements)[index]);
      require(result.kind == kind, "the result needs a descriptor of type {}",
              kind);
      result.graph = source.graph;
      result.engine = &results[index];
      result.isFinal = true;
    }
  }

  /// Returns how many elements to write.
  size_t begin(cudnnBackendAttributeType_t actual, int64_t available) const {
    require(type == actual, "the attribute has type {}, not {}", actual, type);
    int64_t written = elements ? std::min(requested, available) : 0;
    if (found)
      *found = elements && requested ? written : available;
    return written;
  }

  cudnnBackendAttributeType_t type;
  int64_t requested;
  int64_t *found;
  void *elements;
};

void getAttribute(cudnnBackendDescriptor_t handle, Descriptor::Name name,
                  const Query &query) {
  auto engineOf = [&](cudnnBackendDescriptorType_t kind) {
    return finalized(handle, kind).engine;
  };
  switch (name) {
  case CUDNN_ATTR_ENGINEHEUR_RESULTS: {
    const Descriptor &heuristic =
        finalized(handle, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    return query.answer(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, heuristic,
                        enginesFor(heuristic));
  }
  case CUDNN_ATTR_ENGINECFG_ENGINE: {
    const Descriptor &config =
        finalized(handle, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    return query.answer(CUDNN_BACKEND_ENGINE_DESCRIPTOR, config,
                        {config.engine, 1});
  }
  case CUDNN_ATTR_ENGINECFG_KNOB_CHOICES:
    return query.answer(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR,
                        finalized(handle, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR),
                        {});
  case CUDNN_ATTR_ENGINECFG_SHARED_MEMORY_USED:
    engineOf(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    return query.answer<int32_t>(CUDNN_TYPE_INT32, {0});
  case CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE:
    return query.answer<int64_t>(
        CUDNN_TYPE_INT64,
        {engineOf(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)->workspaceBytes});
  case CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE:
    return query.answer<int64_t>(
        CUDNN_TYPE_INT64,
        {engineOf(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)->workspaceBytes});
  case CUDNN_ATTR_ENGINE_GLOBAL_INDEX:
    return query.answer<int64_t>(
        CUDNN_TYPE_INT64, {engineOf(CUDNN_BACKEND_ENGINE_DESCRIPTOR)->index});
  case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE: {
    std::vector<cudnnBackendNumericalNote_t> notes;
    const Engine &engine = *engineOf(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    if (engine.note)
      notes.push_back(*engine.note);
    if (!engine.isDeterministic)
      notes.push_back(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
    return query.answer(CUDNN_TYPE_NUMERICAL_NOTE, notes);
  }
  case CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE:
    engineOf(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    return query.answer<cudnnBackendBehaviorNote_t>(CUDNN_TYPE_BEHAVIOR_NOTE,
                                                    {});
  default:
    throw Violation(describe("attribute {} cannot be read", name));
  }
}

void execute(CUstream stream, const Descriptor &plan, const Descriptor &pack) {
  auto ids = pack.list<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  auto pointers = pack.list<void *>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  require(ids.size() == pointers.size(),
          "the variant pack has {} ids for {} pointers", ids.size(),
          pointers.size());

  if (!plan.engine->isDeterministic)
    count("calls of nondeterministic engines");
  Work work{"cudnnBackendExecute", {}, {}, {}};
  Bindings bindings;
  auto bind = [&](const Tensor &tensor, std::vector<Range> &ranges) {
    require(std::ranges::count(ids, tensor.id) == 1,
            "the variant pack does not have tensor {} once", tensor.id);
    void *pointer = pointers[std::ranges::find(ids, tensor.id) - ids.begin()];
    require(pointer != nullptr, "tensor {} is null", tensor.id);
    // A captured launch keeps the value, not the host's address.
    if (tensor.isByValue) {
      bindings.scalars[tensor.id] = *static_cast<float *>(pointer);
      return;
    }
    CUdeviceptr address = ranges.emplace_back(pointer, tensor.bytes()).address;
    require(address % tensor.alignment == 0,
            "tensor {} is not aligned to {} bytes", tensor.id,
            tensor.alignment);
    bindings.addresses[tensor.id] = address;
  };
  for (const Tensor &input : plan.graph->inputs)
    bind(input, work.reads);
  for (const Tensor &output : plan.graph->outputs)
    bind(output, work.writes);

  // Outputs are not compared with each other, since packed ones interleave.
  Range workspace(pack.get<void *>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE),
                  plan.engine->workspaceBytes);
  for (Range written : work.writes)
    require(!written.overlaps(workspace), "an output overlaps the work space");
  work.writes.push_back(workspace);
  for (Range read : work.reads)
    for (Range written : work.writes)
      require(!read.overlaps(written),
              "an input overlaps an output or the work space");

  work.run = [graph = plan.graph, bindings, workspace] {
    poison(workspace);
    interpret(*graph, bindings);
  };
  enqueue(stream, std::move(work));
}

} // namespace
} // namespace demi::standin::dnn

using namespace demi::standin;
using namespace demi::standin::dnn;

size_t cudnnGetVersion() {
  return setting("DEMI_STAND_IN_CUDNN", CUDNN_VERSION);
}

const char *cudnnGetErrorString(cudnnStatus_t status) {
  return status == CUDNN_STATUS_SUCCESS ? "CUDNN_STATUS_SUCCESS"
                                        : "CUDNN_STATUS_BAD_PARAM";
}

void cudnnGetLastErrorString(char *message, size_t size) {
  std::snprintf(message, size, "%s", lastError.c_str());
  lastError.clear();
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
  return call(__func__, [&] {
    requireContext();
    forbidDuringCapture("cudnnCreate");
    handles.insert(*handle = new cudnnContext);
  });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return call(__func__, [&] {
    forbidDuringCapture("cudnnDestroy");
    require(handles.erase(handle), "the handle is not live");
    delete handle;
  });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return call(__func__, [&] { contextOf(handle).stream = stream; });
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t *stream) {
  return call(__func__, [&] { *stream = contextOf(handle).stream; });
}

cudnnStatus_t
cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind,
                             cudnnBackendDescriptor_t *descriptor) {
  return call(__func__, [&] { *descriptor = Descriptor::create(kind); });
}

cudnnStatus_t
cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return call(__func__, [&] { Descriptor::destroy(descriptor); });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type,
                                       int64_t count, const void *elements) {
  return call(__func__, [&] {
    Descriptor::from(descriptor)->set(name, type, count, elements);
  });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return call(__func__, [&] { finalize(*Descriptor::from(descriptor)); });
}

cudnnStatus_t
cudnnBackendGetAttribute(cudnnBackendDescriptor_t const descriptor,
                         cudnnBackendAttributeName_t name,
                         cudnnBackendAttributeType_t type, int64_t requested,
                         int64_t *found, void *elements) {
  return call(__func__, [&] {
    getAttribute(descriptor, name, {type, requested, found, elements});
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle,
                                  cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t variantPack) {
  return call(__func__, [&] {
    requireContext();
    execute(contextOf(handle).stream,
            finalized(plan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR),
            finalized(variantPack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR));
  });
}
