//===- Descriptor.cpp - cuDNN's back-end descriptors ----------------------===//

#include "test/standin/dnn/Descriptor.h"

#include "test/standin/StandIn.h"

#include <algorithm>

namespace demi::standin::dnn {
namespace {

enum Count { One, Optional, List };

struct Rule {
  Descriptor::Name name;
  const char *spelling;
  cudnnBackendAttributeType_t type;
  Count count;
};

#define RULE(name, type, count)                                                \
  {CUDNN_ATTR_##name, #name, CUDNN_TYPE_##type, count}

const std::map<cudnnBackendDescriptorType_t, std::vector<Rule>> rules = {
    {CUDNN_BACKEND_TENSOR_DESCRIPTOR,
     {
         RULE(TENSOR_UNIQUE_ID, INT64, One),
         RULE(TENSOR_DATA_TYPE, DATA_TYPE, One),
         RULE(TENSOR_BYTE_ALIGNMENT, INT64, One),
         RULE(TENSOR_DIMENSIONS, INT64, List),
         RULE(TENSOR_STRIDES, INT64, List),
         RULE(TENSOR_IS_VIRTUAL, BOOLEAN, Optional),
         RULE(TENSOR_IS_BY_VALUE, BOOLEAN, Optional),
     }},
    {CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
     {
         RULE(CONVOLUTION_COMP_TYPE, DATA_TYPE, One),
         RULE(CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, One),
         RULE(CONVOLUTION_SPATIAL_DIMS, INT64, One),
         RULE(CONVOLUTION_DILATIONS, INT64, List),
         RULE(CONVOLUTION_FILTER_STRIDES, INT64, List),
         RULE(CONVOLUTION_PRE_PADDINGS, INT64, List),
         RULE(CONVOLUTION_POST_PADDINGS, INT64, List),
     }},
    {CUDNN_BACKEND_MATMUL_DESCRIPTOR,
     {
         RULE(MATMUL_COMP_TYPE, DATA_TYPE, One),
     }},
    {CUDNN_BACKEND_POINTWISE_DESCRIPTOR,
     {
         RULE(POINTWISE_MODE, POINTWISE_MODE, One),
         RULE(POINTWISE_MATH_PREC, DATA_TYPE, One),
         RULE(POINTWISE_AXIS, INT64, Optional),
     }},
    {CUDNN_BACKEND_REDUCTION_DESCRIPTOR,
     {
         RULE(REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, One),
         RULE(REDUCTION_COMP_TYPE, DATA_TYPE, One),
         RULE(REDUCTION_IS_DETERMINISTIC, BOOLEAN, Optional),
     }},
    {CUDNN_BACKEND_RNG_DESCRIPTOR,
     {
         RULE(RNG_DISTRIBUTION, RNG_DISTRIBUTION, One),
         RULE(RNG_BERNOULLI_DIST_PROBABILITY, DOUBLE, One),
     }},
    {CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
     {
         RULE(OPERATIONGRAPH_HANDLE, HANDLE, One),
         RULE(OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, List),
     }},
    {CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
     {
         RULE(ENGINEHEUR_MODE, HEUR_MODE, One),
         RULE(ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, One),
     }},
    {CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
     {
         RULE(EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR, One),
     }},
    {CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
     {
         RULE(VARIANT_PACK_UNIQUE_IDS, INT64, List),
         RULE(VARIANT_PACK_DATA_POINTERS, VOID_PTR, List),
         RULE(VARIANT_PACK_WORKSPACE, VOID_PTR, One),
     }},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     {
         RULE(OPERATION_CONVOLUTION_FORWARD_X, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_CONVOLUTION_FORWARD_W, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_CONVOLUTION_FORWARD_Y, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_CONVOLUTION_FORWARD_CONV_DESC, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_CONVOLUTION_FORWARD_ALPHA, FLOAT, One),
         RULE(OPERATION_CONVOLUTION_FORWARD_BETA, FLOAT, One),
     }},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     {
         RULE(OPERATION_CONVOLUTION_BWD_DATA_DX, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_CONVOLUTION_BWD_DATA_W, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_CONVOLUTION_BWD_DATA_DY, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, BACKEND_DESCRIPTOR,
              One),
         RULE(OPERATION_CONVOLUTION_BWD_DATA_ALPHA, FLOAT, One),
         RULE(OPERATION_CONVOLUTION_BWD_DATA_BETA, FLOAT, One),
     }},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     {
         RULE(OPERATION_CONVOLUTION_BWD_FILTER_X, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_CONVOLUTION_BWD_FILTER_DW, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_CONVOLUTION_BWD_FILTER_DY, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, BACKEND_DESCRIPTOR,
              One),
         RULE(OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, FLOAT, One),
         RULE(OPERATION_CONVOLUTION_BWD_FILTER_BETA, FLOAT, One),
     }},
    {CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
     {
         RULE(OPERATION_MATMUL_ADESC, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_MATMUL_BDESC, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_MATMUL_CDESC, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_MATMUL_DESC, BACKEND_DESCRIPTOR, One),
     }},
    {CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
     {
         RULE(OPERATION_POINTWISE_XDESC, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_POINTWISE_BDESC, BACKEND_DESCRIPTOR, Optional),
         RULE(OPERATION_POINTWISE_TDESC, BACKEND_DESCRIPTOR, Optional),
         RULE(OPERATION_POINTWISE_YDESC, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_POINTWISE_PW_DESCRIPTOR, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_POINTWISE_ALPHA1, FLOAT, Optional),
         RULE(OPERATION_POINTWISE_ALPHA2, FLOAT, Optional),
     }},
    {CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
     {
         RULE(OPERATION_REDUCTION_XDESC, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_REDUCTION_YDESC, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_REDUCTION_DESC, BACKEND_DESCRIPTOR, One),
     }},
    {CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
     {
         RULE(OPERATION_RESHAPE_XDESC, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_RESHAPE_YDESC, BACKEND_DESCRIPTOR, One),
     }},
    {CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR,
     {
         RULE(OPERATION_RNG_SEED, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_RNG_OFFSET_DESC, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_RNG_YDESC, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_RNG_DESC, BACKEND_DESCRIPTOR, One),
     }},
    {CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR,
     {
         RULE(OPERATION_SDPA_FWD_QDESC, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_SDPA_FWD_KDESC, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_SDPA_FWD_VDESC, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_SDPA_FWD_SCALEDESC, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_SDPA_FWD_ODESC, BACKEND_DESCRIPTOR, One),
         RULE(OPERATION_SDPA_FWD_STATSDESC, BACKEND_DESCRIPTOR, Optional),
     }},
    // cuDNN fills these in.
    {CUDNN_BACKEND_ENGINE_DESCRIPTOR, {}},
    {CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, {}},
    {CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, {}},
};

#undef RULE

size_t bytesOf(cudnnBackendAttributeType_t type) {
  switch (type) {
  case CUDNN_TYPE_BOOLEAN:
    return 1;
  case CUDNN_TYPE_BACKEND_DESCRIPTOR:
  case CUDNN_TYPE_DOUBLE:
  case CUDNN_TYPE_HANDLE:
  case CUDNN_TYPE_INT64:
  case CUDNN_TYPE_VOID_PTR:
    return 8;
  default:
    return 4;
  }
}

std::map<cudnnBackendDescriptor_t, std::shared_ptr<Descriptor>> live;

} // namespace

cudnnBackendDescriptor_t Descriptor::create(cudnnBackendDescriptorType_t kind) {
  require(rules.contains(kind), "descriptors of type {} are unknown", kind);
  auto descriptor = std::make_shared<Descriptor>(kind);
  live[descriptor.get()] = descriptor;
  return descriptor.get();
}

void Descriptor::destroy(cudnnBackendDescriptor_t handle) {
  require(live.erase(handle), "the descriptor is not live");
}

const std::shared_ptr<Descriptor> &
Descriptor::from(cudnnBackendDescriptor_t handle) {
  auto found = live.find(handle);
  require(found != live.end(), "the descriptor is not live");
  return found->second;
}

void Descriptor::set(Name name, cudnnBackendAttributeType_t type, int64_t count,
                     const void *elements) {
  const std::vector<Rule> &known = rules.at(kind);
  auto rule = std::ranges::find(known, name, &Rule::name);
  require(rule != known.end(), "a descriptor of type {} has no attribute {}",
          kind, name);
  require(!isFinal, "{} is set after cudnnBackendFinalize", rule->spelling);
  require(type == rule->type, "{} has type {}, not {}", rule->spelling,
          rule->type, type);
  require(elements && (rule->count == List ? count >= 1 : count == 1),
          "{} cannot have {} elements at {}", rule->spelling, count, elements);

  Value value;
  const auto *bytes = static_cast<const std::byte *>(elements);
  value.bytes.assign(bytes, bytes + count * bytesOf(type));
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    for (int64_t index = 0; index < count; ++index) {
      value.children.push_back(
          from(static_cast<void *const *>(elements)[index]));
      require(value.children.back()->isFinal,
              "{} is set to a descriptor that is not finalized",
              rule->spelling);
    }
  }
  values[name] = std::move(value);
}

void Descriptor::requireComplete() const {
  for (const Rule &rule : rules.at(kind))
    require(rule.count == Optional || has(rule.name), "{} is not set",
            rule.spelling);
}

} // namespace demi::standin::dnn
