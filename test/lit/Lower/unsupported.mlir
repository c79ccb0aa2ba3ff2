// RUN: not demi-opt %s --onnx-lower 2>&1 | FileCheck %s

// CHECK:      error: the model has 3 unsupported ops:
// CHECK-NEXT:   Det at nodes 'first', 'third'
// CHECK-NEXT:   com.example.Relu at node 'second'
// CHECK-NEXT:   NonZero at node 'fourth': the shape of its output depends on the data
// CHECK-SAME:   run each expert on all tokens
// CHECK:      docs/ops.md
// CHECK-NOT:  error:
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<2x2xf32>
  %0 = onnx.node "Det"(%x) loc("first"("Det"))
  %1 = onnx.node "Relu"(%0) domain "com.example" opset 1 loc("second"("Relu"))
  %2 = onnx.node "Det"(%1) loc("third"("Det"))
  %3 = onnx.node "NonZero"(%2) loc("fourth"("NonZero"))
  onnx.output "y", %3
}
