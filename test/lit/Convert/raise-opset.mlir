// RUN: demi-opt %s --split-input-file --verify-diagnostics --onnx-raise-opset=opset=22 | FileCheck %s

// Attributes become inputs, of the data's type, and a gap is left out.
// CHECK-LABEL: onnx.graph opset 22
// CHECK-NEXT:  onnx.input "attributes"
// CHECK-NEXT:  %[[MAX:.*]] = onnx.node "Constant"() {value = dense<6.000000e+00> : tensor<f64>}
// CHECK-NEXT:  %[[MIN:.*]] = onnx.omitted
// CHECK-NEXT:  onnx.node "Clip"(%0, %[[MIN]], %[[MAX]]){{$}}
// CHECK-NEXT:  %[[AXES:.*]] = onnx.node "Constant"() {value = dense<[0, 1]> : tensor<2xi64>}
// CHECK-NEXT:  onnx.node "ReduceMean"(%0, %[[AXES]]) {keepdims = 0 : i64}
// CHECK-NEXT:  onnx.node "Split"(%0) {num_outputs = 2 : i64}
// CHECK-NEXT:  onnx.node "Clip"(%0) {max = 6.000000e+00 : f32} domain "vendor"
onnx.graph opset 10 {
  %x = onnx.input "attributes" {onnx.types = [tensor<4x4xf64>]} : tensor<4x4xf64>
  %a = onnx.node "Clip"(%x) {max = 6.0 : f32}
  %b = onnx.node "ReduceMean"(%x) {axes = array<i64: 0, 1>, keepdims = 0}
  %c:2 = onnx.node "Split"(%x)
  %d = onnx.node "Clip"(%x) {max = 6.0 : f32} domain "vendor" opset 1
}

// -----

// An old softmax spans all the axes from its own on.
// CHECK-LABEL: onnx.input "logits"
// CHECK-NEXT:  onnx.node "Softmax"(%0) {axis = 2 : i64}
// CHECK-NEXT:  %[[SHAPE:.*]] = onnx.node "Shape"(%0)
// CHECK-NEXT:  %[[ROWS:.*]] = onnx.node "Flatten"(%0) {axis = 1 : i64}
// CHECK-NEXT:  %[[P:.*]] = onnx.node "Softmax"(%[[ROWS]]) {axis = 1 : i64}
// CHECK-NEXT:  %[[Y:.*]] = onnx.node "Reshape"(%[[P]], %[[SHAPE]]) {allowzero = 1 : i64} attributes {onnx.names = ["y"]}
// CHECK-NEXT:  onnx.output "y", %[[Y]]
onnx.graph opset 11 {
  %x = onnx.input "logits" {onnx.types = [tensor<2x3x4xf32>]} : tensor<2x3x4xf32>
  %a = onnx.node "Softmax"(%x) {axis = 2}
  %y = onnx.node "Softmax"(%x) attributes {onnx.names = ["y"]}
  onnx.output "y", %y
}

// -----

// From opset 13 it does not.
// CHECK-LABEL: onnx.input "recent"
// CHECK-NEXT:  onnx.node "Softmax"(%0){{$}}
onnx.graph opset 13 {
  %x = onnx.input "recent" : tensor<2x3x4xf32>
  %y = onnx.node "Softmax"(%x)
}

// -----

onnx.graph opset 11 {
  %x = onnx.input "x" : tensor<1x1x4x4xf32>
  // expected-error @below {{uses tf_half_pixel_for_nn, which opset 13 removed}}
  %y = onnx.node "Resize"(%x, %x, %x) {coordinate_transformation_mode = "tf_half_pixel_for_nn"}
}

// -----

// expected-error @below {{cannot go from opset 23 to 22}}
onnx.graph opset 23 {
  %x = onnx.input "x" : tensor<4xf32>
}
