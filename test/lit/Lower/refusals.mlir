// RUN: demi-opt %s --split-input-file --verify-diagnostics --onnx-lower

onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<2x3xf32>
  %shape = onnx.input "shape" : tensor<2xi64>
  // expected-error @+2 {{has an input 1 that depends on the data or on a trained weight}}
  // expected-note @+1 {{make that input a constant}}
  %y = onnx.node "Reshape"(%x, %shape)
  onnx.output "y", %y
}

// -----

onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<2x3xf32>
  %shape = onnx.node "Constant"() {value_ints = array<i64: 4, -1>}
  // expected-error @+2 {{cannot reshape [2, 3] to [4, -1]}}
  // expected-note @+1 {{export again with that axis dynamic}}
  %y = onnx.node "Reshape"(%x, %shape)
  onnx.output "y", %y
}

// -----

onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<2x3xf32>
  // expected-error @+1 {{cannot multiply the shapes [2, 3] and [2, 3]}}
  %y = onnx.node "MatMul"(%x, %x)
  onnx.output "y", %y
}

// -----

onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<2xf32>
  %n = onnx.input "n" : tensor<2xi64>
  // expected-error @+1 {{needs floats as input 1, not integers}}
  %y = onnx.node "Add"(%x, %n)
  onnx.output "y", %y
}

// -----

onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<2xf32>
  %index = onnx.node "Constant"() {value_int = 2}
  // expected-error @+1 {{looks up the index 2 along an axis of size 2}}
  %y = onnx.node "Gather"(%x, %index)
  onnx.output "y", %y
}

// -----

onnx.graph opset 20 {
  %shape = onnx.node "Constant"() {value_ints = array<i64: 4294967296, 4294967296>}
  // expected-error @+1 {{which is past the limit of 2^34 elements}}
  %y = onnx.node "ConstantOfShape"(%shape)
  onnx.output "y", %y
}

// -----

onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<4xf32>
  // expected-error @+1 {{has its output 1 in use, which is not supported}}
  %y:2 = onnx.node "Relu"(%x)
  onnx.output "second", %y#1
}

// -----

onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<5000xf32>
  %k = onnx.node "Constant"() {value_int = 200}
  // expected-error @+1 {{takes 200 of 5000 elements, and the limit is 128}}
  %y:2 = onnx.node "TopK"(%x, %k)
  onnx.output "y", %y#0
}

// -----

onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<1x1x4xf32>
  // expected-error @+1 {{has a window that lies wholly in the padding}}
  %y = onnx.node "MaxPool"(%x) {kernel_shape = array<i64: 2>, pads = array<i64: 2, 0>}
  onnx.output "y", %y
}

// -----

onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<2xf32>
  %y = onnx.node "Shape"(%x) {start = 1}
  // expected-error @+1 {{output 'y' has the shape [0], and a compiled program cannot hold an empty tensor}}
  onnx.output "y", %y
}
