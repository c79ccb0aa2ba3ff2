// RUN: demi-opt %s --demi-decompose | FileCheck %s

// CHECK-LABEL: @softmax_subtracts_the_maximum
// CHECK:       demi.block_reduce max {{.*}} tensor<8x5x1xf32> -> tensor<8x1x1xf32>
// CHECK:       demi.binary sub
// CHECK-NEXT:  demi.unary exp
// CHECK:       demi.block_reduce sum
func.func @softmax_subtracts_the_maximum(%x: tensor<8x5xf32>) -> tensor<8x5xf32> {
  %0 = demi.softmax %x : tensor<8x5xf32>
  return %0 : tensor<8x5xf32>
}

// CHECK-LABEL: @dropout_advances_the_counter
// CHECK-NEXT:  %[[C:.*]] = demi.read @random_counter
// CHECK:       demi.random %[[C]] stream 3
// CHECK:       %[[NEXT:.*]] = demi.binary add %[[C]]
// CHECK-NEXT:  demi.write @random_counter, %[[NEXT]]
func.func @dropout_advances_the_counter(%x: tensor<8xf16>) -> tensor<8xf16> {
  %0 = demi.dropout %x {ratio = 0.5 : f32, stream = 3} : tensor<8xf16>
  return %0 : tensor<8xf16>
}

// CHECK-LABEL: @long_columns_take_two_stages
// CHECK:       demi.block_reduce sum {{.*}} tensor<1x1024x64xf32> -> tensor<1x4x64xf32>
// CHECK-NEXT:  demi.block_reduce sum {{.*}} -> tensor<1x1x64xf32>
func.func @long_columns_take_two_stages(%x: tensor<8x128x64xf32>) -> tensor<1x1x64xf32> {
  %0 = demi.reduce sum %x : tensor<8x128x64xf32> -> tensor<1x1x64xf32>
  return %0 : tensor<1x1x64xf32>
}

// CHECK-LABEL: @short_columns_take_one
// CHECK:       demi.block_reduce
// CHECK-NOT:   demi.block_reduce
func.func @short_columns_take_one(%x: tensor<8x64xf32>) -> tensor<1x64xf32> {
  %0 = demi.reduce sum %x : tensor<8x64xf32> -> tensor<1x64xf32>
  return %0 : tensor<1x64xf32>
}

// CHECK-LABEL: @one_long_row_is_cut_for_the_threads
// CHECK:       demi.block_reduce sum {{.*}} tensor<8x16384x1xf32> -> tensor<8x1x1xf32>
// CHECK:       demi.block_reduce sum {{.*}} tensor<1x8x1xf32> -> tensor<1x1x1xf32>
func.func @one_long_row_is_cut_for_the_threads(%x: tensor<131072xf32>) -> tensor<1xf32> {
  %0 = demi.reduce sum %x : tensor<131072xf32> -> tensor<1xf32>
  return %0 : tensor<1xf32>
}
