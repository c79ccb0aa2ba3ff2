// RUN: demi-opt %s --demi-decompose --demi-fuse=separate-nodes | FileCheck %s --check-prefix=NODES --implicit-check-not=demi.fusion
// RUN: demi-opt %s --demi-decompose=separate-casts --demi-fuse | FileCheck %s --check-prefix=CASTS --implicit-check-not=demi.fusion

// A composite is one kernel, and a cast joins the side that makes it half.
// NODES:      demi.fusion map{{.*}} -> tensor<4x8xf32>
// NODES:      demi.unary abs
// NODES:      demi.fusion map{{.*}} -> tensor<4x8xbf16>
// NODES:      demi.unary log
// NODES:      demi.fusion row{{.*}} -> tensor<4x8xf32>

// The casts within a composite are not the plan's.
// CASTS:      demi.fusion map{{.*}} -> tensor<4x8xf32>
// CASTS:      demi.unary abs
// CASTS-NEXT: demi.unary log
// CASTS:      demi.fusion map{{.*}} (tensor<4x8xf32>) -> tensor<4x8xbf16>
// CASTS:      demi.fusion row{{.*}} (tensor<4x8xbf16>) -> tensor<4x8xbf16>
// CASTS:      demi.fusion map{{.*}} (tensor<4x8xbf16>) -> tensor<4x8xf32>
func.func @chain(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %0 = demi.unary abs %x : tensor<4x8xf32> loc("a"("Abs"))
  %1 = demi.unary log %0 : tensor<4x8xf32> loc("l"("Log"))
  %2 = demi.cast planned %1 : tensor<4x8xf32> -> tensor<4x8xbf16> loc("s"("Softmax"))
  %3 = demi.softmax %2 : tensor<4x8xbf16> loc("s"("Softmax"))
  %4 = demi.cast planned %3 : tensor<4x8xbf16> -> tensor<4x8xf32> loc("s"("Softmax"))
  return %4 : tensor<4x8xf32>
}
