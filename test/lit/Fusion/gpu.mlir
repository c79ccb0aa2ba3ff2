// RUN: demi-opt %s --demi-decompose=gpu --demi-fuse=gpu | FileCheck %s --implicit-check-not=demi.fusion
// RUN: demi-opt %s --demi-decompose --demi-fuse | FileCheck %s --check-prefix=CPU

!x = tensor<4096x64xf32>
!c = tensor<64xf32>

// The moments take one pass, and their second stage goes on to the gain.
// CHECK-LABEL: @batch_norm_is_three_kernels
// CHECK:       demi.fusion column[4096, 64] {{.*}} -> (tensor<1x32x64xf32>, tensor<1x32x64xf32>)
// CHECK:       demi.fusion column[32, 64]
// CHECK:       demi.unary sqrt
// CHECK:       demi.fusion map[1, 262144]
// CPU-LABEL:   @batch_norm_is_three_kernels
// CPU:         demi.fusion column[4096, 64] {{.*}} -> (tensor<1x16x64xf32>, tensor<1x16x64xf32>)
// CPU:         demi.fusion map[1, 64]
func.func @batch_norm_is_three_kernels(%x: !x, %c: !c) -> !x {
  %y, %mean, %variance = demi.batch_norm %x, %c, %c, %c, %c {epsilon = 1.0e-5 : f32, training} : !x, !c
  return %y : !x
}

// The sums of columns are as many as those of rows, but come too late for them.
// CHECK-LABEL: @a_row_never_reads_the_column_sums
// CHECK:       demi.fusion row[8, 8]
// CHECK:       demi.fusion map[1, 8]
func.func @a_row_never_reads_the_column_sums(%x: tensor<8x8xf32>) -> tensor<8x1xf32> {
  %rows = demi.reduce sum %x : tensor<8x8xf32> -> tensor<8x1xf32>
  %columns = demi.reduce sum %x : tensor<8x8xf32> -> tensor<1x8xf32>
  %0 = demi.reshape %columns : tensor<1x8xf32> -> tensor<8x1xf32>
  %1 = demi.binary add %rows, %0 : tensor<8x1xf32>
  return %1 : tensor<8x1xf32>
}

// CHECK-LABEL: @a_long_row_has_no_room_for_column_sums
// CHECK:       demi.fusion row[16, 8192]
// CHECK:       demi.fusion column[16, 8192]
// CPU-LABEL:   @a_long_row_has_no_room_for_column_sums
// CPU:         demi.fusion row[16, 8192]
// CPU-NOT:     demi.fusion
func.func @a_long_row_has_no_room_for_column_sums(%x: tensor<16x8192xf32>) -> (tensor<16x1xf32>, tensor<1x8192xf32>) {
  %rows = demi.reduce sum %x : tensor<16x8192xf32> -> tensor<16x1xf32>
  %columns = demi.reduce sum %x : tensor<16x8192xf32> -> tensor<1x8192xf32>
  return %rows, %columns : tensor<16x1xf32>, tensor<1x8192xf32>
}

// CHECK-LABEL: @an_exponential_is_computed_again
// CHECK:       demi.fusion row[8, 8] {{.*}} -> tensor<8x1x1xf32>
// CHECK:       demi.unary exp
// CHECK:       demi.fusion map[1, 64]
// CHECK:       demi.unary exp
// CPU-LABEL:   @an_exponential_is_computed_again
// CPU:         demi.unary exp
// CPU-NOT:     demi.unary exp
func.func @an_exponential_is_computed_again(%x: tensor<8x8xf32>) -> (tensor<8x1xf32>, tensor<8x8xf32>) {
  %0 = demi.unary exp %x : tensor<8x8xf32>
  %1 = demi.reduce sum %0 : tensor<8x8xf32> -> tensor<8x1xf32>
  %2 = demi.transpose %0 [1, 0] : tensor<8x8xf32> -> tensor<8x8xf32>
  return %1, %2 : tensor<8x1xf32>, tensor<8x8xf32>
}
