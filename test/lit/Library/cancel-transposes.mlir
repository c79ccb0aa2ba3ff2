// RUN: demi-opt %s --demi-cancel-transposes | FileCheck %s

!image = tensor<2x4x4x8xf32>

// CHECK-LABEL: @patches_become_tokens
// CHECK-NEXT:  %[[TOKENS:.*]] = demi.reshape %arg0
// CHECK-NEXT:  return %[[TOKENS]]
func.func @patches_become_tokens(%x: !image) -> tensor<2x16x8xf32> {
  %0 = demi.transpose %x [0, 3, 1, 2] : !image -> tensor<2x8x4x4xf32>
  %1 = demi.reshape %0 : tensor<2x8x4x4xf32> -> tensor<2x8x16xf32>
  %2 = demi.transpose %1 [0, 2, 1] : tensor<2x8x16xf32> -> tensor<2x16x8xf32>
  return %2 : tensor<2x16x8xf32>
}

// CHECK-LABEL: @rows_and_columns_swap
// CHECK-COUNT-2: demi.transpose
func.func @rows_and_columns_swap(%x: !image) -> tensor<2x16x8xf32> {
  %0 = demi.transpose %x [0, 3, 2, 1] : !image -> tensor<2x8x4x4xf32>
  %1 = demi.reshape %0 : tensor<2x8x4x4xf32> -> tensor<2x8x16xf32>
  %2 = demi.transpose %1 [0, 2, 1] : tensor<2x8x16xf32> -> tensor<2x16x8xf32>
  return %2 : tensor<2x16x8xf32>
}
