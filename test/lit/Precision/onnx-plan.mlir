// RUN: demi-opt %s --split-input-file --onnx-plan-precision | FileCheck %s

#t = [tensor<?x4xf32>]
#unary = array<i1: true, true>
#binary = array<i1: true, true, true>

// A lookup and what lies between products go half. A tie goes to FP32.
// CHECK-LABEL: "table"
// CHECK-NEXT:  "Gather"{{.*}}onnx.half
// CHECK-NEXT:  "Relu"{{.*}}onnx.half
// CHECK-NEXT:  "MatMul"{{.*}}onnx.half
// CHECK-NOT:   onnx.half
onnx.graph opset 17 {
  %i = onnx.input "i" {onnx.types = [tensor<?xi64>]} : tensor<?xi64>
  %w = onnx.initializer "table" {onnx.types = [tensor<4x4xf32>]} = dense<0.5> : tensor<4x4xf32>
  %0 = onnx.node "Gather"(%w, %i) attributes {onnx.types = #t, onnx.narrows = array<i1: true, false, true>}
  %1 = onnx.node "Relu"(%0) attributes {onnx.types = #t, onnx.narrows = #unary}
  %2 = onnx.node "MatMul"(%1, %w) attributes {onnx.types = #t, onnx.narrows = #binary}
  %3 = onnx.node "Relu"(%2) attributes {onnx.types = #t, onnx.narrows = #unary}
  onnx.output "y", %3
}

// -----

#t = [tensor<4x4xf32>]
#binary = array<i1: true, true, true>

// An observed range vetoes with headroom, and a pin comes before a veto.
// CHECK-LABEL: onnx.input "observed"
// CHECK-NEXT:  "MatMul"{{.*}}demi.basis = "observed"{{.*}}onnx.half
// CHECK-NEXT:  "MatMul"{{.*}}"it met values near 4e+04, too large for FP16", onnx.narrows
// CHECK-NEXT:  "MatMul"{{.*}}demi.basis = "policy"{{.*}}onnx.half
// CHECK-NEXT:  "Mystery"{{.*}}"it has no half form"
onnx.graph opset 17 {
  %x = onnx.input "observed" {onnx.types = #t, onnx.observed = array<f32: 3.0>} : tensor<4x4xf32>
  %0 = onnx.node "MatMul"(%x, %x) attributes {onnx.types = #t, onnx.narrows = #binary, onnx.observed = array<f32: 3.0e4>}
  %1 = onnx.node "MatMul"(%0, %x) attributes {onnx.types = #t, onnx.narrows = #binary, onnx.observed = array<f32: 4.0e4>}
  %2 = onnx.node "MatMul"(%1, %x) attributes {onnx.types = #t, onnx.narrows = #binary, demi.pin = "half", demi.basis = "policy"}
  %3 = onnx.node "Mystery"(%2) domain "vendor" attributes {onnx.types = #t}
  onnx.output "y", %3
}

// -----

#t = [tensor<4x4xf32>]
#unary = array<i1: true, true>
#binary = array<i1: true, true, true>

// Angles made straight from the input stay FP32. A hidden layer need not.
// CHECK-LABEL: onnx.input "angles"
// CHECK:       "MatMul"{{.*}}"it computes angles
// CHECK:       "MatMul"{{.*}}onnx.half
onnx.graph opset 17 {
  %x = onnx.input "angles" {onnx.types = #t} : tensor<4x4xf32>
  %w = onnx.initializer "w" {onnx.types = #t} = dense<0.5> : tensor<4x4xf32>
  %0 = onnx.node "MatMul"(%x, %w) attributes {onnx.types = #t, onnx.narrows = #binary}
  %1 = onnx.node "Sin"(%0) attributes {onnx.types = #t, onnx.narrows = #unary}
  %2 = onnx.node "MatMul"(%1, %w) attributes {onnx.types = #t, onnx.narrows = #binary}
  %3 = onnx.node "Sin"(%2) attributes {onnx.types = #t, onnx.narrows = #unary}
  onnx.output "y", %3
}

// -----

#t = [tensor<4x4xf32>]
#binary = array<i1: true, true, true>

// A step of an optimizer stays FP32, even between products.
// CHECK-LABEL: onnx.input "update"
// CHECK:       "Sub"{{.*}}a small update of a larger value
onnx.graph opset 17 {
  %x = onnx.input "update" {onnx.types = #t} : tensor<4x4xf32>
  %w = onnx.initializer "w" {onnx.types = #t} = dense<0.5> : tensor<4x4xf32>
  %rate = onnx.initializer "rate" {onnx.types = [tensor<f32>]} = dense<1.0e-3> : tensor<f32>
  %0 = onnx.node "MatMul"(%x, %w) attributes {onnx.types = #t, onnx.narrows = #binary}
  %1 = onnx.node "Mul"(%0, %rate) attributes {onnx.types = #t, onnx.narrows = #binary}
  %2 = onnx.node "Sub"(%w, %1) attributes {onnx.types = #t, onnx.narrows = #binary}
  %3 = onnx.node "MatMul"(%x, %2) attributes {onnx.types = #t, onnx.narrows = #binary}
  onnx.output "y", %3
}
