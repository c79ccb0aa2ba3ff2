//===- Graph.cpp - One cuDNN graph and its plans --------------------------===//

#include "runtime/cuda/dnn/Graph.h"

#include "runtime/format/Error.h"

#define CUDNN_FRONTEND_SKIP_JSON_LIB
#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#include <cudnn_frontend.h>

void *cudnn_frontend::cudnn_dlhandle = nullptr;

namespace demi::cuda::dnn {
namespace {

namespace fe = cudnn_frontend;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

/// Runs a call of the frontend, which fails both by result and by exception.
template <typename Call>
void check(const Call &call) {
  std::string reason;
  try {
    fe::error_t status = call();
    if (status.is_good())
      return;
    reason = status.get_message();
  } catch (const std::runtime_error &error) {
    reason = error.what();
  }
  std::replace(reason.begin(), reason.end(), '\n', ' ');
  reason.erase(reason.find_last_not_of(' ') + 1);
  throw Error(reason);
}

} // namespace

void bindLibrary(void *library) { fe::cudnn_dlhandle = library; }

std::string describeDevice(cudnnHandle_t handle) {
  fe::DeviceProperties properties;
  std::vector<uint8_t> text;
  // cuDNN takes a handle or a device's number, and refuses both together.
  check(
      [&] { return properties.set_handle(handle).set_device_id(-1).build(); });
  check([&] { return properties.serialize(text); });
  return {text.begin(), std::find(text.begin(), text.end(), 0)};
}

class Graph::State {
public:
  explicit State(const Target &target) {
    // Told the architecture, the frontend does not open libcudart to ask.
    graph.set_sm_version(target.capability)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    if (target.handle)
      return;
    auto properties = std::make_shared<fe::DeviceProperties>();
    check([&] {
      return properties->deserialize(
          {target.description.begin(), target.description.end()});
    });
    graph.set_device_properties(properties);
  }

  Tensor input(const View &view) {
    Tensor tensor = graph.tensor(fe::graph::Tensor_attributes());
    bind(tensor, view);
    return tensor;
  }

  void output(const Tensor &tensor, const View &view) {
    bind(tensor, view);
    tensor->set_output(true);
  }

  template <typename Attributes>
  Attributes attributesOf(const ConvolutionProblem &problem) {
    return Attributes()
        .set_stride(problem.strides)
        .set_dilation(problem.dilations)
        .set_pre_padding(problem.padsBegin)
        .set_post_padding(problem.padsEnd);
  }

  template <typename Attributes>
  Attributes attributesOf(const AttentionProblem &problem) {
    Attributes attributes;
    attributes.set_attn_scale(problem.scale).set_causal_mask(problem.causal);
    if (problem.bias)
      attributes.set_bias(input(*problem.bias));
    if (const auto &dropout = problem.dropout) {
      Tensor seed = input(dropout->seed);
      attributes.set_dropout(dropout->ratio, seed, input(dropout->offset));
    }
    return attributes;
  }

  void findEngines(const Target &target) {
    check([&] { return graph.validate(); });
    check([&] { return graph.build_operation_graph(target.handle); });
    check([&] {
      return graph.create_execution_plans(
          {fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK});
    });
    if (target.deterministic)
      graph.deselect_numeric_notes({fe::NumericalNote_t::NONDETERMINISTIC});
  }

  fe::graph::Graph graph;
  /// A tensor's id is one more than its place here.
  std::vector<View> views;

private:
  void bind(const Tensor &tensor, const View &view) {
    views.push_back(view);
    tensor->set_uid(static_cast<int64_t>(views.size()))
        .set_data_type(fe::detail::convert_from_cudnn_type(view.type))
        .set_dim(view.dims)
        .set_stride(view.strides);
  }
};

Graph::Graph(const ConvolutionProblem &problem, const Target &target)
    : state(std::make_unique<State>(target)) {
  using namespace fe::graph;
  using Result = ConvolutionProblem::Result;
  auto &graph = state->graph;
  if (problem.result == Result::Y) {
    Tensor x = state->input(problem.x), w = state->input(problem.w);
    auto attributes = state->attributesOf<Conv_fprop_attributes>(problem);
    state->output(graph.conv_fprop(x, w, attributes), problem.y);
  } else if (problem.result == Result::X) {
    Tensor dy = state->input(problem.y), w = state->input(problem.w);
    auto attributes = state->attributesOf<Conv_dgrad_attributes>(problem);
    state->output(graph.conv_dgrad(dy, w, attributes), problem.x);
  } else {
    Tensor dy = state->input(problem.y), x = state->input(problem.x);
    auto attributes = state->attributesOf<Conv_wgrad_attributes>(problem);
    state->output(graph.conv_wgrad(dy, x, attributes), problem.w);
  }
  state->findEngines(target);

  graph.deselect_numeric_notes(
      {fe::NumericalNote_t::DOWN_CONVERT_INPUTS,
       fe::NumericalNote_t::REDUCED_PRECISION_REDUCTION});
  // Tensor Cores would round FP32 operands to TF32.
  if (problem.x.type == CUDNN_DATA_FLOAT)
    graph.deselect_numeric_notes({fe::NumericalNote_t::TENSOR_CORE});
}

Graph::Graph(const AttentionProblem &problem, const Target &target)
    : state(std::make_unique<State>(target)) {
  using namespace fe::graph;
  auto &graph = state->graph;
  graph.set_io_data_type(fe::detail::convert_from_cudnn_type(problem.q.type));
  Tensor q = state->input(problem.q), k = state->input(problem.k),
         v = state->input(problem.v);

  if (const auto &gradients = problem.gradients) {
    Tensor y = state->input(problem.y), dy = state->input(gradients->y),
           statistics = state->input(*problem.statistics);
    auto [dq, dk, dv] = graph.sdpa_backward(
        q, k, v, y, dy, statistics,
        state->attributesOf<SDPA_backward_attributes>(problem)
            .set_deterministic_algorithm(target.deterministic));
    state->output(dq, gradients->q);
    state->output(dk, gradients->k);
    state->output(dv, gradients->v);
  } else {
    auto attributes = state->attributesOf<SDPA_attributes>(problem);
    attributes.set_generate_stats(problem.statistics.has_value());
    // The backward pass is always composite, and only a composite forward pass
    // is sure to drop the same elements.
    if (problem.dropout)
      attributes.set_implementation(fe::AttentionImplementation_t::COMPOSITE);
    auto [y, statistics] = graph.sdpa(q, k, v, attributes);
    state->output(y, problem.y);
    if (problem.statistics)
      state->output(statistics, *problem.statistics);
  }
  state->findEngines(target);
}

Graph::Graph(Graph &&) noexcept = default;
Graph::~Graph() = default;

int64_t Graph::engineCount() const {
  return state->graph.get_execution_plan_count();
}

std::string Graph::engineName(int64_t engine) const {
  std::string name;
  check([&] { return state->graph.get_plan_name_at_index(engine, name); });
  return name;
}

bool Graph::compilesAtRunTime(int64_t engine) const {
  std::vector<fe::BehaviorNote_t> notes;
  check([&] {
    return state->graph.get_behavior_notes_for_plan_at_index(engine, notes);
  });
  return std::find(notes.begin(), notes.end(),
                   fe::BehaviorNote_t::RUNTIME_COMPILATION) != notes.end();
}

void Graph::buildPlan(int64_t engine) {
  check([&] { return state->graph.build_plan_at_index(engine); });
}

size_t Graph::workspaceBytes(int64_t engine) const {
  int64_t bytes = 0;
  check([&] {
    return state->graph.get_workspace_size_plan_at_index(engine, bytes);
  });
  return bytes;
}

void Graph::execute(cudnnHandle_t handle, int64_t engine, void *const *buffers,
                    void *workspace) const {
  std::unordered_map<int64_t, void *> addresses;
  int64_t id = 0;
  for (const View &view : state->views)
    addresses[++id] =
        static_cast<std::byte *>(buffers[view.buffer]) + view.byteOffset;
  check([&] {
    return state->graph.execute_plan_at_index(handle, addresses, workspace,
                                              engine);
  });
}

} // namespace demi::cuda::dnn
