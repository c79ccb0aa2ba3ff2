// RUN: demi-opt %s | demi-opt | FileCheck %s

// CHECK:      onnx.graph opset 20 {
// CHECK-NEXT:   %[[X:.*]] = onnx.input "x" : tensor<?x4xf32>
// CHECK-NEXT:   onnx.input "words" : tensor<*x!onnx.foreign<"string">>
// CHECK-NEXT:   %[[W:.*]] = onnx.initializer "w" {kind = "BUFFER"} = dense<6.000000e+00> : tensor<f32>
// CHECK-NEXT:   %[[NONE:.*]] = onnx.omitted
// CHECK-NEXT:   %[[CLIP:.*]] = onnx.node "Clip"(%[[X]], %[[NONE]], %[[W]])
// CHECK-NEXT:   %[[PAIR:.*]]:2 = onnx.node "Mystery"(%[[CLIP]]) {axis = 1 : i64} domain "com.example" opset 3
// CHECK-NEXT:   %[[Y:.*]] = onnx.node "Loop"(%[[PAIR]]#0) subgraphs ["body"] {
// CHECK-NEXT:     onnx.output "outer", %[[PAIR]]#1
// CHECK-NEXT:   }
// CHECK-NEXT:   onnx.output "y", %[[Y]] : tensor<?x4xf32>
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<?x4xf32>
  %words = onnx.input "words" : tensor<*x!onnx.foreign<"string">>
  %w = onnx.initializer "w" {kind = "BUFFER"} = dense<6.0> : tensor<f32>
  %none = onnx.omitted
  %clip = onnx.node "Clip"(%x, %none, %w)
  %pair:2 = onnx.node "Mystery"(%clip) {axis = 1} domain "com.example" opset 3
  %y = onnx.node "Loop"(%pair#0) subgraphs ["body"] {
    onnx.output "outer", %pair#1
  }
  onnx.output "y", %y : tensor<?x4xf32>
}
