// RUN: demi-opt %s --demi-simplify | FileCheck %s

!nhwc = tensor<2x4x5x3xf32>
!nchw = tensor<2x3x4x5xf32>

// CHECK-LABEL: @channels_stay_last_through_bias_and_relu
// CHECK-NOT:   demi.transpose
// CHECK:       demi.broadcast {{.*}} tensor<1x1x1x3xf32> -> tensor<2x4x5x3xf32>
// CHECK-NOT:   demi.transpose
// CHECK:       %[[Y:.*]] = demi.unary relu
// CHECK-NEXT:  return %[[Y]]
func.func @channels_stay_last_through_bias_and_relu(%x: !nhwc, %b: tensor<1x3x1x1xf32>) -> !nhwc {
  %0 = demi.transpose %x [0, 3, 1, 2] : !nhwc -> !nchw
  %1 = demi.broadcast %b : tensor<1x3x1x1xf32> -> !nchw
  %2 = demi.binary add %0, %1 : !nchw
  %3 = demi.unary relu %2 : !nchw
  %4 = demi.transpose %3 [0, 2, 3, 1] : !nchw -> !nhwc
  return %4 : !nhwc
}

// CHECK-LABEL: @concat_moves_to_the_last_axis
// CHECK-NEXT:  demi.concat %arg0, %arg0 axis 3
// CHECK-NEXT:  return
func.func @concat_moves_to_the_last_axis(%x: !nhwc) -> tensor<2x4x5x6xf32> {
  %0 = demi.transpose %x [0, 3, 1, 2] : !nhwc -> !nchw
  %1 = demi.concat %0, %0 axis 1 : !nchw, !nchw -> tensor<2x6x4x5xf32>
  %2 = demi.transpose %1 [0, 2, 3, 1] : tensor<2x6x4x5xf32> -> tensor<2x4x5x6xf32>
  return %2 : tensor<2x4x5x6xf32>
}

// CHECK-LABEL: @a_global_pool_needs_no_transpose
// CHECK-NEXT:  demi.reduce sum %arg0 : tensor<2x4x5x3xf32> -> tensor<2x1x1x3xf32>
// CHECK-NEXT:  demi.reshape
func.func @a_global_pool_needs_no_transpose(%x: !nhwc) -> tensor<2x3x1x1xf32> {
  %0 = demi.transpose %x [0, 3, 1, 2] : !nhwc -> !nchw
  %1 = demi.reduce sum %0 : !nchw -> tensor<2x3x1x1xf32>
  return %1 : tensor<2x3x1x1xf32>
}

// CHECK-LABEL: @a_transpose_that_would_breed_another_stays
// CHECK-NEXT:  %[[T:.*]] = demi.transpose %arg0
// CHECK-NEXT:  demi.binary add %[[T]], %arg1
func.func @a_transpose_that_would_breed_another_stays(%x: tensor<2x3xf32>, %y: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %0 = demi.transpose %x [1, 0] : tensor<2x3xf32> -> tensor<3x2xf32>
  %1 = demi.binary add %0, %y : tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}

// CHECK-LABEL: @a_product_takes_the_moved_last_axis
// CHECK-NEXT:  %[[K:.*]] = demi.transpose %arg1 [0, 2, 1, 3]
// CHECK-NEXT:  demi.matmul %arg0, %[[K]] {transpose_rhs}
func.func @a_product_takes_the_moved_last_axis(%q: !nchw, %k: tensor<2x4x3x5xf32>) -> tensor<2x3x4x4xf32> {
  %0 = demi.transpose %k [0, 2, 3, 1] : tensor<2x4x3x5xf32> -> tensor<2x3x5x4xf32>
  %1 = demi.matmul %q, %0 : !nchw, tensor<2x3x5x4xf32> -> tensor<2x3x4x4xf32>
  return %1 : tensor<2x3x4x4xf32>
}

// CHECK-LABEL: @a_lookup_of_columns_moves_whole_pixels
// CHECK-NEXT:  demi.gather %arg0[%arg1] axis 2
// CHECK-NEXT:  return
func.func @a_lookup_of_columns_moves_whole_pixels(%x: !nhwc, %i: tensor<9xi64>) -> tensor<2x4x9x3xf32> {
  %0 = demi.transpose %x [0, 3, 1, 2] : !nhwc -> !nchw
  %1 = demi.gather %0[%i] axis 3 : !nchw, tensor<9xi64> -> tensor<2x3x4x9xf32>
  %2 = demi.transpose %1 [0, 2, 3, 1] : tensor<2x3x4x9xf32> -> tensor<2x4x9x3xf32>
  return %2 : tensor<2x4x9x3xf32>
}

// CHECK-LABEL: @channels_stay_last_through_instance_norm
// CHECK-NOT:   demi.transpose
// CHECK:       demi.reduce sum {{.*}}demi.pin = "fp32"{{.*}} -> tensor<2x1x1x3xf32>
// CHECK-NOT:   demi.transpose
// CHECK:       return
func.func @channels_stay_last_through_instance_norm(%x: !nhwc) -> !nhwc {
  %0 = demi.transpose %x [0, 3, 1, 2] : !nhwc -> !nchw
  %1 = demi.reshape %0 : !nchw -> tensor<2x3x20xf32>
  %2 = demi.normalize %1 {epsilon = 1.0e-5 : f32} : tensor<2x3x20xf32>
  %3 = demi.reshape %2 : tensor<2x3x20xf32> -> !nchw
  %4 = demi.transpose %3 [0, 2, 3, 1] : !nchw -> !nhwc
  return %4 : !nhwc
}

// CHECK-LABEL: @rows_that_split_a_channel_are_no_groups
// CHECK:       demi.normalize
func.func @rows_that_split_a_channel_are_no_groups(%x: !nhwc) -> !nchw {
  %0 = demi.transpose %x [0, 3, 1, 2] : !nhwc -> !nchw
  %1 = demi.reshape %0 : !nchw -> tensor<2x2x30xf32>
  %2 = demi.normalize %1 {epsilon = 1.0e-5 : f32} : tensor<2x2x30xf32>
  %3 = demi.reshape %2 : tensor<2x2x30xf32> -> !nchw
  return %3 : !nchw
}
