//===- Graph.cpp - What an operation graph says ---------------------------===//

#include "test/standin/dnn/Graph.h"

#include "test/standin/StandIn.h"

#include <algorithm>
#include <bit>

namespace demi::standin::dnn {

Tensor::Tensor(const Descriptor &descriptor) {
  require(descriptor.kind == CUDNN_BACKEND_TENSOR_DESCRIPTOR,
          "a descriptor of type {} stands for a tensor", descriptor.kind);
  id = descriptor.get<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID);
  alignment = descriptor.get<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT);
  type = descriptor.get<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE);
  dims = descriptor.list<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS);
  strides = descriptor.list<int64_t>(CUDNN_ATTR_TENSOR_STRIDES);
  isVirtual = descriptor.get<bool>(CUDNN_ATTR_TENSOR_IS_VIRTUAL);
  isByValue = descriptor.get<bool>(CUDNN_ATTR_TENSOR_IS_BY_VALUE);

  require(dims.size() == strides.size() && dims.size() <= CUDNN_DIM_MAX,
          "tensor {} has {} dimensions and {} strides", id, dims.size(),
          strides.size());
  require(std::ranges::min(dims) > 0 && std::ranges::min(strides) > 0,
          "tensor {} has a dimension or a stride below 1", id);
  require(std::has_single_bit(static_cast<uint64_t>(alignment)),
          "tensor {} has the alignment {}", id, alignment);
  require(!isByValue || (elementCount() == 1 && type == CUDNN_DATA_FLOAT),
          "tensor {} is passed by value, but is not one float", id);
}

int64_t Tensor::elementCount() const {
  int64_t count = 1;
  for (int64_t dim : dims)
    count *= dim;
  return count;
}

int64_t Tensor::extent() const {
  int64_t last = 0;
  for (size_t axis = 0; axis < dims.size(); ++axis)
    last += (dims[axis] - 1) * strides[axis];
  return last + 1;
}

size_t Tensor::bytes() const {
  return extent() * (type == CUDNN_DATA_INT64   ? 8
                     : type == CUDNN_DATA_FLOAT ? 4
                                                : 2);
}

static bool isHalf(const Tensor &tensor) {
  return tensor.type == CUDNN_DATA_HALF || tensor.type == CUDNN_DATA_BFLOAT16;
}

static void requireBroadcast(const Tensor &from, const Tensor &to) {
  require(from.dims.size() == to.dims.size(),
          "tensors {} and {} differ in rank", from.id, to.id);
  for (size_t axis = 0; axis < to.dims.size(); ++axis)
    require(from.dims[axis] == 1 || from.dims[axis] == to.dims[axis],
            "tensor {} does not broadcast to tensor {} on axis {}", from.id,
            to.id, axis);
}

/// `whole` has the batch of `part`, and a multiple of its heads.
static void requireHeads(const Tensor &part, const Tensor &whole) {
  require(part.dims.size() == 4 && whole.dims.size() == 4 &&
              part.dims[0] == whole.dims[0] &&
              whole.dims[1] % part.dims[1] == 0,
          "the batch and heads of tensor {} do not fit tensor {}", part.id,
          whole.id);
}

static void requireFloatCompute(const Descriptor &descriptor,
                                Descriptor::Name name) {
  require(descriptor.has(name) &&
              descriptor.get<cudnnDataType_t>(name) == CUDNN_DATA_FLOAT,
          "the operation does not compute in FP32");
}

static void readWindow(Operation &op, const Descriptor &window) {
  requireFloatCompute(window, CUDNN_ATTR_CONVOLUTION_COMP_TYPE);
  require(window.get<cudnnConvolutionMode_t>(
              CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION,
          "the convolution flips its filter");
  op.strides = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
  op.dilations = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS);
  op.padsBegin = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
  Shape padsEnd = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS);

  size_t axes = window.get<int64_t>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS);
  require(axes == 2 || axes == 3, "a convolution has 2 or 3 axes, not {}",
          axes);
  for (const Shape *list :
       {&op.strides, &op.dilations, &op.padsBegin, &padsEnd})
    require(list->size() == axes, "the window has a list of {} for {} axes",
            list->size(), axes);
  for (const Tensor &tensor : op.operands)
    require(tensor.dims.size() == axes + 2, "tensor {} has rank {} for {} axes",
            tensor.id, tensor.dims.size(), axes);

  const Shape &x = op.operands[0].dims, &w = op.operands[1].dims,
              &y = op.operands[2].dims;
  require(x[0] == y[0] && y[1] == w[0] && x[1] % w[1] == 0 &&
              w[0] % (x[1] / w[1]) == 0,
          "the batches or the channels of x, w and y disagree");
  for (size_t axis = 0; axis < axes; ++axis) {
    require(op.strides[axis] > 0 && op.dilations[axis] > 0 &&
                op.padsBegin[axis] >= 0 && padsEnd[axis] >= 0,
            "the window is invalid on axis {}", axis);
    int64_t room = x[axis + 2] + op.padsBegin[axis] + padsEnd[axis] -
                   (w[axis + 2] - 1) * op.dilations[axis] - 1;
    require(room >= 0 && y[axis + 2] == room / op.strides[axis] + 1,
            "y has the wrong size, {}, on spatial axis {}", y[axis + 2], axis);
  }
}

static void checkMatMul(const Tensor &a, const Tensor &b, const Tensor &c) {
  requireHeads(a, c);
  requireHeads(b, c);
  require(a.dims[2] == c.dims[2] && a.dims[3] == b.dims[2] &&
              b.dims[3] == c.dims[3],
          "tensor {} times tensor {} does not have the shape of tensor {}",
          a.id, b.id, c.id);
}

static void checkAttention(const Operation &op) {
  const Tensor &q = op.inputs[0], &k = op.inputs[1], &v = op.inputs[2];
  requireHeads(k, q);
  require(k.dims == v.dims && k.dims[3] == q.dims[3] &&
              op.outputs[0].dims == q.dims,
          "the shapes of q, k, v and o disagree");
  if (op.outputs.size() > 1)
    require(op.outputs[1].dims == Shape{q.dims[0], q.dims[1], q.dims[2], 1} &&
                op.outputs[1].type == CUDNN_DATA_FLOAT,
            "the statistics are not FP32 [B, H, S, 1]");
}

Operation::Operation(const Descriptor &descriptor) : kind(descriptor.kind) {
  using Name = Descriptor::Name;
  auto tensors = [&](std::initializer_list<Name> names) {
    std::vector<Tensor> found;
    for (Name name : names)
      if (descriptor.has(name))
        found.emplace_back(descriptor.child(name));
    return found;
  };
  auto requireScales = [&](Name name, float value) {
    require(descriptor.get<float>(name, value) == value,
            "scaling factors other than 1 and 0 are unknown");
  };
  auto convolution = [&](std::initializer_list<Name> names, size_t result,
                         Name window, Name alpha, Name beta) {
    inputs = operands = tensors(names);
    inputs.erase(inputs.begin() + result);
    outputs = {operands[result]};
    readWindow(*this, descriptor.child(window));
    requireScales(alpha, 1);
    requireScales(beta, 0);
  };

#define ATTR(name) CUDNN_ATTR_OPERATION_##name
  switch (kind) {
  case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
    convolution({ATTR(CONVOLUTION_FORWARD_X), ATTR(CONVOLUTION_FORWARD_W),
                 ATTR(CONVOLUTION_FORWARD_Y)},
                2, ATTR(CONVOLUTION_FORWARD_CONV_DESC),
                ATTR(CONVOLUTION_FORWARD_ALPHA),
                ATTR(CONVOLUTION_FORWARD_BETA));
    break;
  case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
    convolution({ATTR(CONVOLUTION_BWD_DATA_DX), ATTR(CONVOLUTION_BWD_DATA_W),
                 ATTR(CONVOLUTION_BWD_DATA_DY)},
                0, ATTR(CONVOLUTION_BWD_DATA_CONV_DESC),
                ATTR(CONVOLUTION_BWD_DATA_ALPHA),
                ATTR(CONVOLUTION_BWD_DATA_BETA));
    break;
  case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
    convolution(
        {ATTR(CONVOLUTION_BWD_FILTER_X), ATTR(CONVOLUTION_BWD_FILTER_DW),
         ATTR(CONVOLUTION_BWD_FILTER_DY)},
        1, ATTR(CONVOLUTION_BWD_FILTER_CONV_DESC),
        ATTR(CONVOLUTION_BWD_FILTER_ALPHA), ATTR(CONVOLUTION_BWD_FILTER_BETA));
    break;
  case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
    inputs = tensors({ATTR(MATMUL_ADESC), ATTR(MATMUL_BDESC)});
    outputs = tensors({ATTR(MATMUL_CDESC)});
    requireFloatCompute(descriptor.child(ATTR(MATMUL_DESC)),
                        CUDNN_ATTR_MATMUL_COMP_TYPE);
    checkMatMul(inputs[0], inputs[1], outputs[0]);
    break;
  case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: {
    inputs = tensors(
        {ATTR(POINTWISE_XDESC), ATTR(POINTWISE_BDESC), ATTR(POINTWISE_TDESC)});
    outputs = tensors({ATTR(POINTWISE_YDESC)});
    const Descriptor &function =
        descriptor.child(ATTR(POINTWISE_PW_DESCRIPTOR));
    mode = function.get<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
    axis = function.get<int64_t>(CUDNN_ATTR_POINTWISE_AXIS);
    requireScales(ATTR(POINTWISE_ALPHA1), 1);
    requireScales(ATTR(POINTWISE_ALPHA2), 1);
    for (const Tensor &input : inputs)
      requireBroadcast(input, outputs[0]);
    break;
  }
  case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR: {
    inputs = tensors({ATTR(REDUCTION_XDESC)});
    outputs = tensors({ATTR(REDUCTION_YDESC)});
    const Descriptor &function = descriptor.child(ATTR(REDUCTION_DESC));
    requireFloatCompute(function, CUDNN_ATTR_REDUCTION_COMP_TYPE);
    reduction =
        function.get<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR);
    require(reduction == CUDNN_REDUCE_TENSOR_ADD ||
                reduction == CUDNN_REDUCE_TENSOR_MAX,
            "reduction {} is unknown", reduction);
    requireHeads(outputs[0], inputs[0]);
    break;
  }
  case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
    inputs = tensors({ATTR(RESHAPE_XDESC)});
    outputs = tensors({ATTR(RESHAPE_YDESC)});
    require(inputs[0].extent() == outputs[0].extent(),
            "tensor {} is not a view of tensor {}", outputs[0].id,
            inputs[0].id);
    break;
  case CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR: {
    inputs = tensors({ATTR(RNG_SEED), ATTR(RNG_OFFSET_DESC)});
    outputs = tensors({ATTR(RNG_YDESC)});
    const Descriptor &generator = descriptor.child(ATTR(RNG_DESC));
    probability =
        generator.get<double>(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY);
    require(
        generator.get<cudnnRngDistribution_t>(CUDNN_ATTR_RNG_DISTRIBUTION) ==
                CUDNN_RNG_DISTRIBUTION_BERNOULLI &&
            probability > 0 && probability <= 1,
        "the generator is not a Bernoulli one that keeps something");
    for (const Tensor &input : inputs)
      require(input.type == CUDNN_DATA_INT64 && input.elementCount() == 1,
              "the seed or the offset is not one INT64");
    break;
  }
  case CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR:
    inputs = tensors({ATTR(SDPA_FWD_QDESC), ATTR(SDPA_FWD_KDESC),
                      ATTR(SDPA_FWD_VDESC), ATTR(SDPA_FWD_SCALEDESC)});
    outputs = tensors({ATTR(SDPA_FWD_ODESC), ATTR(SDPA_FWD_STATSDESC)});
    checkAttention(*this);
    break;
  default:
    throw Violation(describe("a descriptor of type {} is no operation", kind));
  }
#undef ATTR
}

/// cuDNN sorts the operations itself. The frontend lists them in order, so this
/// only checks that.
Graph::Graph(const Descriptor &descriptor) {
  std::map<int64_t, Tensor> known;
  for (const auto &child : descriptor.children(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    const Operation &op = operations.emplace_back(*child);
    for (const Tensor &input : op.inputs) {
      auto [place, isNew] = known.emplace(input.id, input);
      require(place->second.dims == input.dims &&
                  place->second.strides == input.strides,
              "two tensors have the id {}", input.id);
      require(!isNew || !input.isVirtual,
              "virtual tensor {} is read before it is written", input.id);
      if (isNew)
        inputs.push_back(input);
    }
    for (const Tensor &output : op.outputs) {
      require(known.emplace(output.id, output).second,
              "tensor {} is written after another use", output.id);
      if (!output.isVirtual)
        outputs.push_back(output);
    }
  }
}

static std::string whyConvolutionUnsupported(const Operation &op) {
  for (const Tensor &tensor : op.operands) {
    if (tensor.type != op.outputs[0].type)
      return "the operands and the result differ in type";
    if (!isHalf(tensor) && tensor.type != CUDNN_DATA_FLOAT)
      return "the type is not a float";
    if (tensor.type == CUDNN_DATA_BFLOAT16 && computeCapability() < 80)
      return "BF16 needs sm_80";
    if (tensor.extent() != tensor.elementCount())
      return "a tensor is not packed";
  }
  return "";
}

/// Of q, k, v or dy, whose last two axes may be swapped.
static std::string whyHeadsUnsupported(const Tensor &heads, bool isBackward) {
  if (!isHalf(heads))
    return "attention needs FP16 or BF16";
  size_t features = heads.strides[3] == 1 ? 3 : 2;
  if (heads.strides[features] != 1)
    return "a head is not contiguous";
  for (size_t axis = 0; axis < 4; ++axis)
    if ((axis == features ? heads.dims : heads.strides)[axis] % 8 != 0)
      return "heads are not aligned to 16 bytes";
  if (isBackward &&
      heads.dims[features] > (computeCapability() == 90 ? 256 : 128))
    return "the heads are too large for the backward pass";
  return "";
}

std::string Graph::whyUnsupported() const {
  if (operations.size() == 1 && operations[0].isConvolution())
    return whyConvolutionUnsupported(operations[0]);

  if (computeCapability() < 80)
    return "attention needs sm_80";
  bool isBackward = std::ranges::any_of(operations, [](const Operation &op) {
    return op.kind == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR;
  });
  int heads = 0;
  for (const Operation &op : operations) {
    if (op.kind != CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR &&
        op.kind != CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR)
      continue;
    for (const Tensor &input : op.inputs) {
      if (input.isVirtual || input.isByValue)
        continue;
      ++heads;
      if (std::string reason = whyHeadsUnsupported(input, isBackward);
          !reason.empty())
        return reason;
    }
  }
  return heads >= 3 ? "" : "the graph is neither a convolution nor attention";
}

} // namespace demi::standin::dnn
