// RUN: demi-opt %s --demi-fuse="isolate=true" | FileCheck %s --implicit-check-not=demi.fusion

// Each node's arithmetic reaches memory, and a view joins its reader.
// CHECK:      demi.fusion map
// CHECK:      demi.unary abs
// CHECK-NEXT: demi.yield
// CHECK:      demi.fusion map
// CHECK:      demi.transpose
// CHECK-NEXT: demi.unary log
func.func @chain(%x: tensor<4x8xf32>) -> tensor<8x4xf32> {
  %0 = demi.unary abs %x : tensor<4x8xf32> loc("a"("Abs"))
  %1 = demi.transpose %0 [1, 0] : tensor<4x8xf32> -> tensor<8x4xf32> loc("t"("Transpose"))
  %2 = demi.unary log %1 : tensor<8x4xf32> loc("l"("Log"))
  return %2 : tensor<8x4xf32>
}
