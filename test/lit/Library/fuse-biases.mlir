// RUN: demi-opt %s --demi-fuse-biases | FileCheck %s

!m = tensor<4x4xf16>

// CHECK-LABEL: @between_two_calls
// CHECK-NEXT:  %[[B:.*]] = demi.reshape %arg1 {{.*}} -> tensor<4xf16>
// CHECK-NEXT:  %[[P:.*]] = demi.matmul %arg0, %arg0, %[[B]]
// CHECK-NEXT:  demi.matmul %[[P]], %arg0 :
func.func @between_two_calls(%x: !m, %row: tensor<1x4xf16>) -> !m {
  %0 = demi.matmul %x, %x : !m, !m -> !m
  %bias = demi.broadcast %row : tensor<1x4xf16> -> !m
  %1 = demi.binary add %bias, %0 : !m
  %2 = demi.matmul %1, %x : !m, !m -> !m
  return %2 : !m
}

// CHECK-LABEL: @a_kernel_follows_anyway
// CHECK:       demi.binary add
func.func @a_kernel_follows_anyway(%x: !m, %row: tensor<1x4xf16>) -> !m {
  %0 = demi.matmul %x, %x : !m, !m -> !m
  %bias = demi.broadcast %row : tensor<1x4xf16> -> !m
  %1 = demi.binary add %0, %bias : !m
  %2 = demi.unary relu %1 : !m
  return %2 : !m
}

// CHECK-LABEL: @a_column_is_no_bias
// CHECK:       demi.binary add
func.func @a_column_is_no_bias(%x: !m, %column: tensor<4x1xf16>) -> !m {
  %0 = demi.matmul %x, %x : !m, !m -> !m
  %bias = demi.broadcast %column : tensor<4x1xf16> -> !m
  %1 = demi.binary add %0, %bias : !m
  %2 = demi.matmul %1, %x : !m, !m -> !m
  return %2 : !m
}

// CHECK-LABEL: @the_product_has_another_reader
// CHECK:       demi.binary add
func.func @the_product_has_another_reader(%x: !m, %row: tensor<1x4xf16>) -> !m {
  %0 = demi.matmul %x, %x : !m, !m -> !m
  %bias = demi.broadcast %row : tensor<1x4xf16> -> !m
  %1 = demi.binary add %0, %bias : !m
  %2 = demi.matmul %1, %0 : !m, !m -> !m
  return %2 : !m
}
