// RUN: demi-opt %s --split-input-file --demi-autodiff --demi-decompose --demi-fuse | FileCheck %s

!x = tensor<4x32xf32>
demi.variable @w parameter "w" : !x

// Backward sums only what holds a gradient, and takes no root again.
// CHECK-LABEL: @backward_reuses_the_statistics_of_a_norm
// CHECK:       demi.unary sqrt
// CHECK-NOT:   demi.unary sqrt
func.func @backward_reuses_the_statistics_of_a_norm() -> tensor<f32> attributes {demi.entry = "train"} {
  %w = demi.read @w : !x
  %0 = demi.normalize %w {epsilon = 1.0e-5 : f32} : !x
  %1 = demi.matmul %0, %0 {transpose_rhs} : !x, !x -> tensor<4x4xf32>
  %2 = demi.reduce sum %1 : tensor<4x4xf32> -> tensor<1x1xf32>
  %3 = demi.reshape %2 : tensor<1x1xf32> -> tensor<f32>
  return %3 : tensor<f32>
}

// -----

!x = tensor<4x8xf32>
demi.variable @w parameter "w" : !x

// CHECK-LABEL:   @but_not_those_of_short_rows
// CHECK-COUNT-2: demi.unary sqrt
func.func @but_not_those_of_short_rows() -> tensor<f32> attributes {demi.entry = "train"} {
  %w = demi.read @w : !x
  %0 = demi.normalize %w {epsilon = 1.0e-5 : f32} : !x
  %1 = demi.matmul %0, %0 {transpose_rhs} : !x, !x -> tensor<4x4xf32>
  %2 = demi.reduce sum %1 : tensor<4x4xf32> -> tensor<1x1xf32>
  %3 = demi.reshape %2 : tensor<1x1xf32> -> tensor<f32>
  return %3 : tensor<f32>
}

// -----

!x = tensor<4x32xf32>
demi.variable @w parameter "w" : !x

// CHECK-LABEL: @cross_entropy_and_its_gradient_share_each_power
// CHECK:       demi.fusion row[4, 32]
// CHECK:       demi.unary exp
// CHECK-NOT:   demi.unary exp
// CHECK:       demi.yield {{.*}}tensor<4x32xf32>
// CHECK-NOT:   demi.unary exp
// CHECK-NOT:   demi.fusion map[1, 128]
func.func @cross_entropy_and_its_gradient_share_each_power(%x: tensor<4x4xf32>, %labels: tensor<4x1xi64>) -> tensor<f32> attributes {demi.entry = "train"} {
  %w = demi.read @w : !x
  %first = demi.matmul %x, %x : tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>
  %second = demi.matmul %first, %x : tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>
  %logits = demi.matmul %second, %w : tensor<4x4xf32>, !x -> !x
  %0 = demi.cross_entropy %logits, %labels : !x, tensor<4x1xi64> -> tensor<4x1xf32>
  %1 = demi.reduce sum %0 : tensor<4x1xf32> -> tensor<1x1xf32>
  %2 = demi.reshape %1 : tensor<1x1xf32> -> tensor<f32>
  return %2 : tensor<f32>
}

// -----

!x = tensor<4x4xf32>
!rows = tensor<4x1xf32>
// CHECK-LABEL: @a_rows_weight_comes_first_and_its_maximum_does_not
// CHECK:       demi.unary sqrt
// CHECK:       demi.matmul
// CHECK:       demi.block_reduce max
func.func @a_rows_weight_comes_first_and_its_maximum_does_not(%x: !x, %weights: !rows) -> (!x, !rows, !rows) {
  %0 = demi.matmul %x, %x : !x, !x -> !x
  %1 = demi.reduce max %x : !x -> !rows
  %2 = demi.unary sqrt %weights : !rows
  return %0, %1, %2 : !x, !rows, !rows
}
