// RUN: demi-opt %s --split-input-file --onnx-lower | FileCheck %s

// The step's nodes decide the roles, and a constant rate becomes the control.
// CHECK-DAG: demi.variable @[[W:v[0-9]]] parameter "w"
// CHECK-DAG: demi.variable @{{.*}} frozen "unbound"
// CHECK-DAG: demi.variable @[[T:v[0-9]]] moment "t" : tensor<i64>{{$}}
// CHECK-DAG: demi.variable @[[W]].grad accumulator {{.*}}demi.gradient = @[[W]]}
// CHECK-DAG: demi.variable @lr control "lr" : tensor<f32> = dense<2.500000e-01>
// CHECK-DAG: demi.variable @rate accumulator
// CHECK:     func.func @forward0({{.*}} -> (tensor<f32> {{.*}}demi.name = "y", demi.own_loss}
// CHECK:     demi.read @[[W]].grad
// CHECK-DAG: demi.write @rate
// CHECK-DAG: demi.write @[[W]],
// CHECK-DAG: demi.write @[[T]],
onnx.graph opset 17 {
  %x = onnx.input "x" : tensor<2xf32>
  %w = onnx.initializer "w" = dense<[1.0, 2.0]> : tensor<2xf32>
  %u = onnx.initializer "unbound" = dense<[3.0, 4.0]> : tensor<2xf32>
  %r = onnx.initializer "r" = dense<0.25> : tensor<f32>
  %t = onnx.initializer "t" = dense<0> : tensor<i64>
  %one = onnx.initializer "one" = dense<1> : tensor<i64>
  %h = onnx.node "Mul"(%x, %w)
  %y = onnx.node "Mul"(%h, %u)
  %loss = onnx.node "Loss"(%y) {name = "y"} domain "demi" opset 1
  %g = onnx.node "WeightGradient"(%w) domain "demi" opset 1
  %rate = onnx.node "Rate"(%r) domain "demi" opset 1
  %change = onnx.node "Mul"(%rate, %g)
  %next = onnx.node "Sub"(%w, %change)
  %later = onnx.node "Add"(%t, %one)
  onnx.node "Update"(%w, %next) domain "demi" opset 1
  onnx.node "Update"(%t, %later) domain "demi" opset 1
  onnx.output "demi::loss", %loss
}

// -----

// A given gradient op is the derivative of its node, and redraws the same mask.
// CHECK:       func.func @forward0
// CHECK:       demi.dropout {{.*}}stream = [[STREAM:[0-9]+]]
// CHECK:       demi.read @loss_scale
// CHECK:       %[[G:.*]] = demi.dropout {{.*}}stream = [[STREAM]]
// CHECK-NEXT:  demi.write @v0.grad, %[[G]]
onnx.graph opset 17 {
  %w = onnx.initializer "w" = dense<[1.0, 2.0]> : tensor<2xf32>
  %ratio = onnx.initializer "ratio" = dense<0.5> : tensor<f32>
  %mode = onnx.initializer "mode" = dense<true> : tensor<i1>
  %ones = onnx.initializer "ones" = dense<1.0> : tensor<2xf32>
  %y = onnx.node "Dropout"(%w, %ratio, %mode)
  %loss = onnx.node "Loss"(%y) {name = "y"} domain "demi" opset 1
  %seed = onnx.node "Seed"(%ones) domain "demi" opset 1
  %given = onnx.node "PullBack"(%seed, %y) domain "demi" opset 1
  %g = onnx.node "WeightGradient"(%w, %given) domain "demi" opset 1
  onnx.output "demi::loss", %loss
}
