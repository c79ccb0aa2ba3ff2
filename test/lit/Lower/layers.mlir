// RUN: demi-opt %s --split-input-file --onnx-lower | FileCheck %s

// A stack of rows times one matrix is one product.
// CHECK-LABEL: @forward0
// CHECK: demi.matmul {{.*}} : tensor<6x4xf32>, tensor<4x5xf32> -> tensor<6x5xf32>
// CHECK: demi.matmul {{.*}} : tensor<2x3x4xf32>, tensor<2x4x3xf32> -> tensor<2x3x3xf32>
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<2x3x4xf32>
  %w = onnx.input "w" : tensor<4x5xf32>
  %stack = onnx.input "stack" : tensor<2x4x3xf32>
  %0 = onnx.node "MatMul"(%x, %w)
  %1 = onnx.node "MatMul"(%x, %stack)
  onnx.output "flat", %0
  onnx.output "batched", %1
}

// -----

// CHECK-LABEL: @forward0
// CHECK-NEXT: %[[P:.*]] = demi.matmul %arg0, %arg1 {transpose_rhs}
// CHECK-NOT:  demi.binary mul
// CHECK:      demi.binary add %[[P]]
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<3x4xf32>
  %w = onnx.input "w" : tensor<5x4xf32>
  %b = onnx.input "b" : tensor<5xf32>
  %0 = onnx.node "Gemm"(%x, %w, %b) {alpha = 1.0 : f32, transB = 1}
  onnx.output "y", %0
}

// -----

// Convolution and pooling are channels-last, and so is the bias between them.
// CHECK-LABEL: @forward0
// CHECK:      demi.transpose %arg0 [0, 2, 3, 1]
// CHECK-NEXT: demi.conv {{.*}} pads_begin = array<i64: 0, 1>, pads_end = array<i64: 1, 1>
// CHECK-SAME:   -> tensor<1x4x4x5xf32>
// CHECK:      %[[B:.*]] = demi.binary add
// CHECK-NEXT: demi.pool max %[[B]] {{.*}} pads_end = array<i64: 1, 1>
// CHECK-NEXT: demi.transpose {{.*}} -> tensor<1x5x2x2xf32>
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<1x3x8x7xf32>
  %w = onnx.input "w" : tensor<5x3x3x3xf32>
  %b = onnx.input "b" : tensor<5xf32>
  %0 = onnx.node "Conv"(%x, %w, %b) {auto_pad = "SAME_UPPER", strides = array<i64: 2, 2>}
  %1 = onnx.node "MaxPool"(%0) {ceil_mode = 1, kernel_shape = array<i64: 3, 3>, strides = array<i64: 2, 2>}
  onnx.output "y", %1
}

// -----

// A batch norm that runs twice writes each statistic once, after both updates.
// CHECK:       demi.variable @[[MEAN:.*]] statistic "mean"
// CHECK-LABEL: @forward0
// CHECK:       demi.batch_norm {{.*}} training
// CHECK:       %[[ONCE:.*]] = demi.binary add
// CHECK:       demi.batch_norm {{.*}} training
// CHECK:       %[[KEPT:.*]] = demi.binary mul %[[ONCE]]
// CHECK:       %[[TWICE:.*]] = demi.binary add %[[KEPT]]
// CHECK:       demi.write @[[MEAN]], %[[TWICE]]
// CHECK-NEXT:  demi.write
// CHECK-NEXT:  return
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<4x2xf32>
  %gain = onnx.input "gain" : tensor<2xf32>
  %mean = onnx.initializer "mean" = dense<0.0> : tensor<2xf32>
  %variance = onnx.initializer "variance" = dense<1.0> : tensor<2xf32>
  %0:3 = onnx.node "BatchNormalization"(%x, %gain, %gain, %mean, %variance) {training_mode = 1}
  %1:3 = onnx.node "BatchNormalization"(%0#0, %gain, %gain, %mean, %variance) {training_mode = 1}
  onnx.output "y", %1#0
}

// -----

// With no training mode, batch norm writes nothing and dropout is no op.
// CHECK-LABEL: @forward0
// CHECK:       %[[Y:[a-z_0-9]*]], {{.*}} = demi.batch_norm
// CHECK-NOT:   training
// CHECK-NEXT:  return %[[Y]]
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<4x2xf32>
  %gain = onnx.input "gain" : tensor<2xf32>
  %mean = onnx.initializer "mean" = dense<0.0> : tensor<2xf32>
  %ratio = onnx.initializer "ratio" = dense<0.1> : tensor<f32>
  %0 = onnx.node "BatchNormalization"(%x, %gain, %gain, %mean, %gain)
  %1 = onnx.node "Dropout"(%0, %ratio)
  onnx.output "y", %1
}

// -----

// Softmax changed its meaning in opset 13.
// CHECK-LABEL: @forward0
// CHECK: demi.softmax {{.*}} : tensor<2x4x3xf32>
// CHECK: demi.softmax {{.*}} : tensor<2x12xf32>
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<2x3x4xf32>
  %0 = onnx.node "Softmax"(%x) {axis = 1}
  %1 = onnx.node "Softmax"(%0) {axis = 1} opset 12
  onnx.output "y", %1
}

// -----

// A small whole exponent multiplies, and any other is a power.
// CHECK-LABEL: @forward0
// CHECK-NEXT:  %[[SQUARE:.*]] = demi.binary mul %arg0, %arg0
// CHECK-NEXT:  %[[CUBE:.*]] = demi.binary mul %[[SQUARE]], %arg0
// CHECK:       demi.binary pow %[[CUBE]]
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<2xf32>
  %three = onnx.node "Constant"() {value_int = 3}
  %0 = onnx.node "Pow"(%x, %three)
  %other = onnx.node "Constant"() {value_float = 1.5 : f32}
  %1 = onnx.node "Pow"(%0, %other)
  onnx.output "y", %1
}

// -----

// A model's own cast to half rounds, and one to double does nothing.
// CHECK-LABEL: @forward0
// CHECK-NEXT:  %[[H:.*]] = demi.cast %arg0 : tensor<2xf32> -> tensor<2xf16>
// CHECK-NEXT:  %[[W:.*]] = demi.cast %[[H]] : tensor<2xf16> -> tensor<2xf32>
// CHECK-NEXT:  return %[[W]]
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<2xf32>
  %0 = onnx.node "Cast"(%x) {to = 10}
  %1 = onnx.node "Cast"(%0) {to = 11}
  onnx.output "y", %1
}

// -----

// Evenly spaced indices are a slice, and others a gather.
// CHECK-LABEL: @forward0
// CHECK:       demi.slice %arg0 from [4, 0] by [-2, 1]
// CHECK:       demi.gather %arg0
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<5x2xf32>
  %even = onnx.node "Constant"() {value_ints = array<i64: -1, 2, 0>}
  %0 = onnx.node "Gather"(%x, %even)
  %uneven = onnx.node "Constant"() {value_ints = array<i64: 0, 1, 3>}
  %1 = onnx.node "Gather"(%x, %uneven)
  onnx.output "even", %0
  onnx.output "uneven", %1
}

// -----

// Dynamo transposes keys with their batch axes joined, which hides the transpose
// from the product.
// CHECK-LABEL: @forward0
// CHECK-NEXT:  %[[T:.*]] = demi.transpose %arg0 [0, 1, 3, 2]
// CHECK-NEXT:  return %[[T]]
onnx.graph opset 20 {
  %k = onnx.input "k" : tensor<2x3x4x5xf32>
  %joined = onnx.node "Constant"() {value_ints = array<i64: -1, 4, 5>}
  %apart = onnx.node "Constant"() {value_ints = array<i64: 2, 3, 5, 4>}
  %0 = onnx.node "Reshape"(%k, %joined)
  %1 = onnx.node "Transpose"(%0) {perm = array<i64: 0, 2, 1>}
  %2 = onnx.node "Reshape"(%1, %apart)
  onnx.output "y", %2
}
