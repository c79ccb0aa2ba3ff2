// RUN: demi-opt %s --split-input-file --onnx-to-demi | FileCheck %s

// `x.view(x.size(0), -1)`, with an empty slice of the shape joined in.
// CHECK-LABEL: @forward0
// CHECK-NEXT:  demi.reshape %arg0 : tensor<2x3x4xf32> -> tensor<2x12xf32>
// CHECK-NEXT:  return
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<2x3x4xf32>
  %zero = onnx.node "Constant"() {value_ints = array<i64: 0>}
  %rest = onnx.node "Constant"() {value_ints = array<i64: -1>}
  %shape = onnx.node "Shape"(%x)
  %batch = onnx.node "Gather"(%shape, %zero)
  %nothing = onnx.node "Slice"(%shape, %zero, %zero)
  %target = onnx.node "Concat"(%nothing, %batch, %rest) {axis = 0}
  %y = onnx.node "Reshape"(%x, %target)
  onnx.output "y", %y
}

// -----

// Only the branch that the shapes choose is lowered. Nodes that no output needs
// may be of any op.
// CHECK-LABEL: @forward0
// CHECK-NEXT:  demi.unary neg %arg0
// CHECK-NEXT:  return
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<3xf32>
  %dead = onnx.node "NonZero"(%x)
  %one = onnx.node "Constant"() {value_int = 1}
  %size = onnx.node "Size"(%x)
  %single = onnx.node "Equal"(%size, %one)
  %y = onnx.node "If"(%single) subgraphs ["then_branch", "else_branch"] {
    %axes = onnx.node "Constant"() {value_ints = array<i64: 0>}
    %0 = onnx.node "Squeeze"(%x, %axes)
    onnx.output "then", %0
  }, {
    %0 = onnx.node "Neg"(%x)
    onnx.output "else", %0
  }
  onnx.output "y", %y
}

// -----

// A causal mask is stored once for the whole batch.
// CHECK-LABEL: @forward0
// CHECK-NEXT:  demi.constant dense<{{\[\[\[}}0.000000e+00, -1.000000e+09], [0.000000e+00, 0.000000e+00]]]> : tensor<1x2x2xf32>
// CHECK-NEXT:  demi.broadcast
// CHECK-NEXT:  demi.binary add
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<5x2x2xf32>
  %one = onnx.node "Constant"() {value_int = 1}
  %shape = onnx.node "Shape"(%x)
  %full = onnx.node "ConstantOfShape"(%shape) {value = dense<-1.0e9> : tensor<1xf32>}
  %mask = onnx.node "Trilu"(%full, %one)
  %y = onnx.node "Add"(%x, %mask)
  onnx.output "y", %y
}
