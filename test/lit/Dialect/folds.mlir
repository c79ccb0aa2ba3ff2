// RUN: demi-opt %s --canonicalize | FileCheck %s

// CHECK-LABEL: @inverse_transposes_cancel
// CHECK-NEXT:  return %arg0
func.func @inverse_transposes_cancel(%x: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %0 = demi.transpose %x [1, 2, 0] : tensor<2x3x4xf32> -> tensor<3x4x2xf32>
  %1 = demi.transpose %0 [2, 0, 1] : tensor<3x4x2xf32> -> tensor<2x3x4xf32>
  return %1 : tensor<2x3x4xf32>
}

// CHECK-LABEL: @other_transposes_compose
// CHECK-NEXT:  demi.transpose %arg0 [2, 1, 0]
// CHECK-NEXT:  return
func.func @other_transposes_compose(%x: tensor<2x3x4xf32>) -> tensor<4x3x2xf32> {
  %0 = demi.transpose %x [1, 2, 0] : tensor<2x3x4xf32> -> tensor<3x4x2xf32>
  %1 = demi.transpose %0 [1, 0, 2] : tensor<3x4x2xf32> -> tensor<4x3x2xf32>
  return %1 : tensor<4x3x2xf32>
}

// Multiplying by 0 must keep a NaN.
// CHECK-LABEL: @times_one_folds_and_times_zero_does_not
// CHECK:       %[[P:.*]] = demi.binary mul %arg0
// CHECK-NEXT:  return %[[P]]
func.func @times_one_folds_and_times_zero_does_not(%x: tensor<2xf32>) -> tensor<2xf32> {
  %one = demi.constant dense<1.0> : tensor<2xf32>
  %zero = demi.constant dense<0.0> : tensor<2xf32>
  %0 = demi.binary mul %one, %x : tensor<2xf32>
  %1 = demi.binary mul %0, %zero : tensor<2xf32>
  return %1 : tensor<2xf32>
}
