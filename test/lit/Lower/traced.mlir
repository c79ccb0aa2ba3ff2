// RUN: demi-opt %s --onnx-warn-of-traps --onnx-lower --demi-fold-constants \
// RUN:   --verify-diagnostics | FileCheck %s

// The tracer's roles hold even for what this graph does not differentiate, and
// only a buffer is folded. No trap is guessed at, as "lora_" would suggest one.
// CHECK:      @[[W:.*]] parameter "lora_w"
// CHECK:      parameter "unused"
// CHECK:      @[[HELD:.*]] frozen "held" {{.*}}demi.selected = false
// CHECK:      @[[COUNT:.*]] statistic "count"
// CHECK:      frozen "mask"
// CHECK:      func.func
// CHECK-DAG:  %[[READ:.*]] = demi.read @[[W]]
// CHECK-DAG:  demi.read @[[HELD]]
// CHECK:      %[[STILL:.*]] = demi.detach %[[READ]]
// CHECK-NOT:  demi.detach
// CHECK:      demi.write @[[COUNT]], %[[STILL]]
onnx.graph opset 21 {
  %x = onnx.input "x" : tensor<2xf32>
  %w = onnx.initializer "lora_w" {kind = "TRAINED"} = dense<1.0> : tensor<2xf32>
  %unused = onnx.initializer "unused" {kind = "TRAINED"} = dense<1.0> : tensor<2xf32>
  %held = onnx.initializer "held" {kind = "FROZEN"} = dense<2.0> : tensor<2xf32>
  %count = onnx.initializer "count" {kind = "STATISTIC"} = dense<0.0> : tensor<2xf32>
  %mask = onnx.initializer "mask" {kind = "BUFFER"} = dense<[0.0, 1.0]> : tensor<2xf32>
  %0 = onnx.node "Detach"(%w) domain "demi" opset 1
  %1 = onnx.node "Detach"(%mask) domain "demi" opset 1
  %2 = onnx.node "Sum"(%x, %held, %0, %1)
  onnx.node "Update"(%count, %0) domain "demi" opset 1
  onnx.output "y", %2
}
