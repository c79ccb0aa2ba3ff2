// RUN: demi-opt %s --onnx-bind-shapes='shapes=8x4;2,3x4;2' --onnx-lower --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s

// Variants share their variables and their dropout streams, and keep every input.
// CHECK:      demi.variable @v0 parameter "w" : tensor<4xf32>
// CHECK-NOT:  demi.variable
// CHECK:      func.func @forward0(
// CHECK-SAME:   tensor<8x4xf32> {demi.declared_type = "float64", demi.name = "x"}
// CHECK-SAME:   tensor<2xi64> {demi.declared_type = "uint8", demi.name = "unused"}
// CHECK-SAME:   -> (tensor<8x4xf32> {demi.declared_type = "float64", demi.name = "y"})
// CHECK:        demi.read @v0
// CHECK:        demi.binary mul {{.*}} loc("scale"("Mul"))
// CHECK:        demi.dropout {{.*}} stream = [[FIRST:[0-9]+]] :
// CHECK-NOT:    stream = [[FIRST]] :
// CHECK:        return
// CHECK:      func.func @forward1(%{{.*}}: tensor<3x4xf32>
// CHECK:        demi.read @v0
// CHECK:        demi.dropout {{.*}} stream = [[FIRST]] :
// CHECK-NEXT:   demi.dropout
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<?x4xf64>
  %unused = onnx.input "unused" : tensor<2xui8>
  %w = onnx.initializer "w" = dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf64>
  %none = onnx.omitted
  %on = onnx.initializer "on" = dense<true> : tensor<i1>
  %0 = onnx.node "Mul"(%x, %w) loc("scale"("Mul"))
  %1 = onnx.node "Dropout"(%0, %none, %on)
  %2 = onnx.node "Dropout"(%1, %none, %on)
  onnx.output "y", %2 : tensor<?x4xf64>
}
