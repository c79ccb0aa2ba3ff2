//===- Graph.h - What an operation graph says -------------------*- C++ -*-===//

#ifndef DEMI_TEST_STANDIN_DNN_GRAPH_H
#define DEMI_TEST_STANDIN_DNN_GRAPH_H

#include "test/standin/dnn/Descriptor.h"

#include <string>

namespace demi::standin::dnn {

using Shape = std::vector<int64_t>;

struct Tensor {
  /// Checks the descriptor, as the constructors below do.
  explicit Tensor(const Descriptor &descriptor);

  int64_t elementCount() const;
  /// In elements, from the first to the last.
  int64_t extent() const;
  size_t bytes() const;

  int64_t id, alignment;
  cudnnDataType_t type;
  Shape dims, strides;
  bool isVirtual, isByValue;
};

struct Operation {
  explicit Operation(const Descriptor &descriptor);

  bool isConvolution() const { return !strides.empty(); }

  cudnnBackendDescriptorType_t kind;
  std::vector<Tensor> inputs, outputs;

  /// Of a convolution: x, w and y or their gradients, whichever is the result.
  std::vector<Tensor> operands;
  Shape strides, dilations, padsBegin;
  /// Of a pointwise operation.
  cudnnPointwiseMode_t mode = {};
  int64_t axis = 0;
  cudnnReduceTensorOp_t reduction = {};
  /// Of a random 1.
  double probability = 0;
};

struct Graph {
  explicit Graph(const Descriptor &descriptor);

  /// Why no engine of real cuDNN would run it on this device, or "".
  std::string whyUnsupported() const;

  /// Each comes after those that it reads.
  std::vector<Operation> operations;
  /// Those that are not virtual.
  std::vector<Tensor> inputs, outputs;
};

} // namespace demi::standin::dnn

#endif // DEMI_TEST_STANDIN_DNN_GRAPH_H
