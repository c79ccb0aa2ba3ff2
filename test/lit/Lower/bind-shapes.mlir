// RUN: demi-opt %s --onnx-bind-shapes='shapes=8x4;scalar,3x4;2' | FileCheck %s
// RUN: not demi-opt %s --onnx-bind-shapes='shapes=8x5;2' 2>&1 | FileCheck %s --check-prefix=FIXED
// RUN: not demi-opt %s --onnx-bind-shapes='shapes=8;2' 2>&1 | FileCheck %s --check-prefix=RANK
// RUN: not demi-opt %s --onnx-bind-shapes='shapes=8x4' 2>&1 | FileCheck %s --check-prefix=COUNT
// RUN: not demi-opt %s --onnx-bind-shapes 2>&1 | FileCheck %s --check-prefix=UNBOUND

// CHECK:      onnx.graph
// CHECK-NEXT:   onnx.input "x" : tensor<8x4xf32>
// CHECK-NEXT:   onnx.input "any" : tensor<i32>
// CHECK:      onnx.graph
// CHECK-NEXT:   onnx.input "x" : tensor<3x4xf32>
// CHECK-NEXT:   onnx.input "any" : tensor<2xi32>
// CHECK-NOT:  onnx.graph

// FIXED:   input 'x' has the fixed size 4 on axis 1, so it cannot have the shape [8, 5]
// RANK:    input 'x' has rank 2, so it cannot have the shape [8]
// COUNT:   the graph has 2 inputs, but shapes are given for 1
// UNBOUND: input 'x' has a shape that is not fixed
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<?x4xf32>
  %any = onnx.input "any" : tensor<*xi32>
  onnx.output "y", %x
}
