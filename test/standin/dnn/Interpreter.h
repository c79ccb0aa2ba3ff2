//===- Interpreter.h - Computes an operation graph --------------*- C++ -*-===//

#ifndef DEMI_TEST_STANDIN_DNN_INTERPRETER_H
#define DEMI_TEST_STANDIN_DNN_INTERPRETER_H

#include "test/standin/StandIn.h"
#include "test/standin/dnn/Graph.h"

namespace demi::standin::dnn {

/// What a variant pack gives, by the tensors' ids.
struct Bindings {
  std::map<int64_t, CUdeviceptr> addresses;
  std::map<int64_t, float> scalars;
};

/// Reads and writes device memory, so only running work may call it.
void interpret(const Graph &graph, const Bindings &bindings);

} // namespace demi::standin::dnn

#endif // DEMI_TEST_STANDIN_DNN_INTERPRETER_H
