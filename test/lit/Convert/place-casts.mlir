// RUN: demi-opt %s --split-input-file --onnx-place-casts | FileCheck %s
// RUN: demi-opt %s --split-input-file --onnx-place-casts=precision=bf16 | FileCheck %s --check-prefix=BF16

// A value is cast once for all its readers, and not between half nodes.
// CHECK-LABEL: onnx.input "shared"
// CHECK-NEXT:  %[[X:.*]] = onnx.node "Cast"(%0) {to = 10 : i64} attributes {onnx.added
// CHECK-NEXT:  %[[A:.*]] = onnx.node "Relu"(%[[X]])
// CHECK-NEXT:  %[[B:.*]] = onnx.node "MatMul"(%[[A]], %[[X]])
// CHECK-NEXT:  %[[Y:.*]] = onnx.node "Cast"(%[[B]]) {to = 1 : i64}
// CHECK-NEXT:  onnx.node "Exp"(%[[Y]])
// CHECK-NEXT:  onnx.output "y", %[[Y]]
// BF16-LABEL:  onnx.input "shared"
// BF16-NEXT:   "Cast"(%0) {to = 16 : i64}
onnx.graph opset 17 {
  %x = onnx.input "shared" : tensor<4x4xf32>
  %a = onnx.node "Relu"(%x) attributes {onnx.half, onnx.narrows = array<i1: true, true>}
  %b = onnx.node "MatMul"(%a, %x) attributes {onnx.half, onnx.narrows = array<i1: true, true, true>}
  %c = onnx.node "Exp"(%b) attributes {onnx.narrows = array<i1: true, true>}
  onnx.output "y", %b
}

// -----

// A constant is stored as its readers need it, unless the caller can replace it.
// CHECK-LABEL: onnx.initializer "only_half" {onnx.stored_as = f16
// CHECK-NEXT:  %[[FULL:.*]] = onnx.initializer "both" =
// CHECK-NEXT:  %[[HALF:.*]] = onnx.initializer "both" {onnx.stored_as = f16
// CHECK-NEXT:  %[[OPEN:.*]] = onnx.initializer "exposed" {onnx.exposed} =
// CHECK-NEXT:  %[[CAST:.*]] = onnx.node "Cast"(%[[OPEN]])
// CHECK-NEXT:  %[[C:.*]] = onnx.node "Constant"() {value = dense<5.000000e-01> : tensor<f32>} attributes {onnx.stored_as = f16
// CHECK-NEXT:  onnx.node "Sum"(%0, %[[HALF]], %[[CAST]], %[[C]])
// CHECK-NEXT:  onnx.node "Cast"(%[[FULL]]) {to = 7 : i64}
onnx.graph opset 17 {
  %a = onnx.initializer "only_half" = dense<1.0> : tensor<4xf32>
  %b = onnx.initializer "both" = dense<2049.0> : tensor<4xf32>
  %c = onnx.initializer "exposed" {onnx.exposed} = dense<3.0> : tensor<4xf32>
  %d = onnx.node "Constant"() {value_float = 0.5 : f32}
  %s = onnx.node "Sum"(%a, %b, %c, %d) attributes {onnx.half, onnx.narrows = array<i1: true, true, true, true, true>}
  %i = onnx.node "Cast"(%b) {to = 7} attributes {onnx.narrows = array<i1: true, false>}
}

// -----

// Only the operands of the half form are cast. Shape and Cast read either type.
// CHECK-LABEL: onnx.input "base"
// CHECK-NEXT:  %[[X:.*]] = onnx.node "Cast"(%0)
// CHECK-NEXT:  %[[E:.*]] = onnx.input "exponent"
// CHECK-NEXT:  %[[P:.*]] = onnx.node "Pow"(%[[X]], %[[E]])
// CHECK-NEXT:  onnx.node "Shape"(%[[P]])
// CHECK-NEXT:  onnx.node "Cast"(%[[P]]) {to = 7 : i64}
onnx.graph opset 17 {
  %x = onnx.input "base" : tensor<4xf32>
  %e = onnx.input "exponent" : tensor<f32>
  %p = onnx.node "Pow"(%x, %e) attributes {onnx.half, onnx.narrows = array<i1: true, false, true>}
  %s = onnx.node "Shape"(%p) attributes {onnx.narrows = array<i1: true, false>}
  %i = onnx.node "Cast"(%p) {to = 7} attributes {onnx.narrows = array<i1: true, false>}
}

// -----

// Attributes that choose a type are rewritten, or added.
// CHECK-LABEL: onnx.input "sizes"
// CHECK-NEXT:  %[[C:.*]] = onnx.node "Cast"(%0) {to = 10 : i64}
// CHECK-NEXT:  onnx.node "EyeLike"(%[[C]]) {dtype = 10 : i64}
// CHECK-NEXT:  onnx.node "ConstantOfShape"(%0) {value = dense<0.000000e+00> : tensor<1xf32>} {{.*}} onnx.stored_as = f16
// CHECK-NEXT:  onnx.node "Cast"(%0) {to = 1 : i64}
// CHECK-NEXT:  onnx.node "CastLike"(%0, %[[C]])
onnx.graph opset 17 {
  %n = onnx.input "sizes" : tensor<2xi64>
  %c = onnx.node "Cast"(%n) {to = 1} attributes {onnx.half, onnx.narrows = array<i1: false, true>}
  %e = onnx.node "EyeLike"(%c) attributes {onnx.half, onnx.narrows = array<i1: true, true>}
  %z = onnx.node "ConstantOfShape"(%n) attributes {onnx.half, onnx.narrows = array<i1: false, true>}
  %f = onnx.node "CastLike"(%n, %c) attributes {onnx.narrows = array<i1: false, true, true>}
  %h = onnx.node "CastLike"(%n, %c) attributes {onnx.half, onnx.narrows = array<i1: false, true, true>}
}

// -----

// No added cast undoes the model's widening, and the model's rounding stays.
// CHECK-LABEL: onnx.input "rounded"
// CHECK-NEXT:  %[[H:.*]] = onnx.node "Cast"(%0) {to = 10 : i64}
// CHECK-NEXT:  %[[W:.*]] = onnx.node "Cast"(%[[H]]) {to = 1 : i64}
// CHECK-NEXT:  onnx.node "MatMul"(%[[H]], %[[H]])
// CHECK-NEXT:  onnx.output "wide", %[[W]]
// BF16-LABEL:  onnx.input "rounded"
// BF16-NEXT:   %[[H:.*]] = onnx.node "Cast"(%0) {to = 10 : i64}
// BF16-NEXT:   onnx.node "Cast"(%[[H]]) {to = 1 : i64}
// BF16-NEXT:   onnx.node "Cast"(%{{.*}}) {to = 16 : i64}
onnx.graph opset 17 {
  %x = onnx.input "rounded" : tensor<4x4xf32>
  %h = onnx.node "Cast"(%x) {to = 10} attributes {onnx.narrows = array<i1: true, false>, onnx.types = [tensor<4x4xf16>]}
  %w = onnx.node "Cast"(%h) {to = 1} attributes {onnx.narrows = array<i1: false, true>}
  %v = onnx.node "Cast"(%h) {to = 1} attributes {onnx.half, onnx.narrows = array<i1: false, true>}
  %y = onnx.node "MatMul"(%w, %v) attributes {onnx.half, onnx.narrows = array<i1: true, true, true>}
  onnx.output "wide", %w
}

// -----

// A captured value is cast outside the loop, and a carried one inside it.
// CHECK-LABEL: onnx.input "captured"
// CHECK-NEXT:  %[[W:.*]] = onnx.node "Cast"(%0)
// CHECK-NEXT:  onnx.node "Loop"(%0)
// CHECK-NEXT:    onnx.input "state"
// CHECK-NEXT:    %[[S:.*]] = onnx.node "Cast"
// CHECK-NEXT:    onnx.node "MatMul"(%[[S]], %[[W]])
// CHECK-NEXT:    %[[N:.*]] = onnx.node "Cast"
// CHECK-NEXT:    onnx.output "next", %[[N]]
onnx.graph opset 17 {
  %w = onnx.input "captured" : tensor<4x4xf32>
  %r = onnx.node "Loop"(%w) subgraphs ["body"] {
    %s = onnx.input "state" : tensor<4x4xf32>
    %n = onnx.node "MatMul"(%s, %w) attributes {onnx.half, onnx.narrows = array<i1: true, true, true>}
    onnx.output "next", %n
  }
}
