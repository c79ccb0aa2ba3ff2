// RUN: demi-opt %s --split-input-file --onnx-lower | FileCheck %s

// A bias of one element is trained, and a scalar is not.
// CHECK: parameter "bias"
// CHECK: frozen "scalar" {{.*}} "a scalar that is not tagged as a parameter"
// CHECK: frozen "threshold" {{.*}} "no gradient can reach it"
// CHECK: frozen "unused" {{.*}} "no output depends on it"
// CHECK-NEXT: func.func
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<2xf32>
  %bias = onnx.initializer "bias" = dense<1.0> : tensor<1xf32>
  %scalar = onnx.initializer "scalar" = dense<2.0> : tensor<f32>
  %threshold = onnx.initializer "threshold" = dense<[1.0, 2.0]> : tensor<2xf32>
  %unused = onnx.initializer "unused" = dense<[1.0, 2.0]> : tensor<2xf32>
  %integers = onnx.initializer "integers" = dense<[1, 2]> : tensor<2xi64>
  %0 = onnx.node "Less"(%x, %threshold)
  %1 = onnx.node "Sum"(%x, %bias, %scalar)
  %2 = onnx.node "Where"(%0, %1, %x)
  onnx.output "y", %2
}

// -----

// Tags decide where there are any. What the exporter made itself has none.
// CHECK: parameter "temperature"
// CHECK: frozen "mean" {{.*}} "the exporter tagged it as a buffer"
// CHECK: frozen "val_1" {{.*}} "a scalar that the exporter computed"
// CHECK: parameter "val_2"
// CHECK: frozen "val_3" {{.*}} "a mask"
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<2x2xf32>
  %temperature = onnx.initializer "temperature" {kind = "PARAMETER"} = dense<2.0> : tensor<f32>
  %mean = onnx.initializer "mean" {kind = "BUFFER"} = dense<[1.0, 2.0]> : tensor<2xf32>
  %scale = onnx.initializer "val_1" = dense<0.5> : tensor<1xf32>
  %transposed = onnx.initializer "val_2" = dense<0.0> : tensor<2x2xf32>
  %open = onnx.initializer "val_3" = dense<0.0> : tensor<2x2xf32>
  %0 = onnx.node "Sum"(%x, %temperature, %mean, %scale)
  %1 = onnx.node "MatMul"(%0, %transposed)
  %2 = onnx.node "Add"(%1, %open)
  %3 = onnx.node "Softmax"(%2)
  onnx.output "y", %3
}

// -----

// Masks are known by their values and their uses: an identity matrix is none.
// CHECK: frozen "additive" {{.*}} "a mask"
// CHECK: frozen "keep" {{.*}} "a mask"
// CHECK: parameter "identity"
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<2x2xf32>
  %additive = onnx.initializer "additive" = dense<[[0.0, -1.0e9], [0.0, 0.0]]> : tensor<2x2xf32>
  %keep = onnx.initializer "keep" = dense<[[1.0, 0.0], [1.0, 1.0]]> : tensor<2x2xf32>
  %identity = onnx.initializer "identity" = dense<[[1.0, 0.0], [0.0, 1.0]]> : tensor<2x2xf32>
  %0 = onnx.node "MatMul"(%x, %identity)
  %1 = onnx.node "Mul"(%0, %keep)
  %2 = onnx.node "Add"(%1, %additive)
  onnx.output "y", %2
}

// -----

// Frequencies of positions are fixed, and those of data are learnt.
// CHECK: frozen "rotary" {{.*}} "the frequencies of a position embedding"
// CHECK: parameter "fourier"
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<3x1xf32>
  %positions = onnx.input "positions" : tensor<3x1xi64>
  %rotary = onnx.initializer "rotary" = dense<[1.0, 0.01]> : tensor<2xf32>
  %fourier = onnx.initializer "fourier" = dense<[1.0, 0.01]> : tensor<2xf32>
  %0 = onnx.node "CastLike"(%positions, %x)
  %1 = onnx.node "Mul"(%0, %rotary)
  %2 = onnx.node "Cos"(%1)
  %3 = onnx.node "Mul"(%x, %fourier)
  %4 = onnx.node "Sin"(%3)
  %5 = onnx.node "Mul"(%2, %4)
  onnx.output "y", %5
}
