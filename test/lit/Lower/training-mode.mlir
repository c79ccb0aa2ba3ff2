// RUN: demi-opt %s --split-input-file --verify-diagnostics --onnx-switch-to-training='dropout batch-norm' --onnx-lower | FileCheck %s
// RUN: demi-opt %s --split-input-file --demi-restore-inference | FileCheck %s --check-prefix=BACK

// Old opsets have the ratio as an attribute, and no training mode at all.
// CHECK-LABEL: statistic "mean"
// CHECK:       demi.batch_norm {{.*}}training
// CHECK:       demi.dropout {{.*}}ratio = 2.5{{0*}}e-01
// CHECK-NEXT:  demi.dropout {{.*}}ratio = 5.0{{0*}}e-01
// CHECK-COUNT-2: demi.write
onnx.graph opset 11 {
  %x = onnx.input "x" : tensor<4x2xf32>
  %gain = onnx.initializer "gain" = dense<1.0> : tensor<2xf32>
  %mean = onnx.initializer "mean" = dense<0.0> : tensor<2xf32>
  %variance = onnx.initializer "variance" = dense<1.0> : tensor<2xf32>
  %0 = onnx.node "BatchNormalization"(%x, %gain, %gain, %mean, %variance)
  %1 = onnx.node "Dropout"(%0) {ratio = 0.25 : f32}
  %2 = onnx.node "Dropout"(%1)
  onnx.output "y", %2
}

// -----

// A mode that the caller supplies stays the caller's.
// CHECK-LABEL: demi.name = "mode"
// CHECK:       demi.dropout
// CHECK-NOT:   demi.select
// CHECK:       demi.dropout
// CHECK:       demi.select
// expected-warning @+2 {{--train-batch-norm has no effect}}
// expected-note @+1 {{export settings}}
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<4xf32>
  %mode = onnx.input "mode" : tensor<i1>
  %ratio = onnx.initializer "ratio" = dense<0.1> : tensor<f32>
  %off = onnx.initializer "off" = dense<false> : tensor<i1>
  %0 = onnx.node "Dropout"(%x, %ratio, %off)
  %1 = onnx.node "Dropout"(%0, %ratio, %mode)
  onnx.output "y", %1
}

// -----

// Only what was switched goes back, and only in `run`.
!t = tensor<4x2xf32>
!c = tensor<2xf32>
#switched = loc(fused<"switched to training">["node"])

// BACK-LABEL: @run0
// BACK-NEXT:  demi.batch_norm
// BACK-NOT:   training
// BACK-NEXT:  demi.dropout {{.*}} stream = 1
// BACK-NEXT:  return
func.func @run0(%x: !t, %c: !c) -> !t attributes {demi.entry = "run"} {
  %y, %mean, %variance = demi.batch_norm %x, %c, %c, %c, %c {epsilon = 1.0e-5 : f32, training} : !t, !c loc(#switched)
  %0 = demi.dropout %y {ratio = 0.5 : f32, stream = 0} : !t loc(#switched)
  %1 = demi.dropout %0 {ratio = 0.5 : f32, stream = 1} : !t
  return %1 : !t
}

// BACK-LABEL: @train0
// BACK-NEXT:  demi.dropout
func.func @train0(%x: !t) -> !t attributes {demi.entry = "train"} {
  %0 = demi.dropout %x {ratio = 0.5 : f32, stream = 0} : !t loc(#switched)
  return %0 : !t
}
