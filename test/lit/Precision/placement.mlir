// RUN: demi-opt %s --demi-autodiff --demi-plan-precision --demi-eliminate-casts | FileCheck %s

!t = tensor<4x4xf32>
demi.variable @w parameter "w" : !t

// CHECK-LABEL: @between_products_an_op_follows_them
// CHECK:       %[[H:.*]] = demi.matmul
// CHECK-NEXT:  %[[R:.*]] = demi.unary relu %[[H]] {{.*}} tensor<4x4xf16>
// CHECK-NEXT:  demi.matmul %[[R]]
func.func @between_products_an_op_follows_them(%x: !t) -> !t {
  %0 = demi.matmul %x, %x : !t, !t -> !t
  %1 = demi.unary relu %0 : !t
  %2 = demi.matmul %1, %x : !t, !t -> !t
  return %2 : !t
}

// CHECK-LABEL: @a_tie_goes_to_fp32
// CHECK:       demi.unary relu {{.*}} tensor<4x4xf32>
func.func @a_tie_goes_to_fp32(%x: !t) -> !t {
  %0 = demi.matmul %x, %x : !t, !t -> !t
  %1 = demi.unary relu %0 : !t
  return %1 : !t
}

// CHECK-LABEL: @an_unsafe_op_stays_fp32_at_the_price_of_two_casts
// CHECK:       demi.matmul
// CHECK-NEXT:  demi.cast planned
// CHECK-NEXT:  demi.softmax {{.*}}"it sums exponentials"} : tensor<4x4xf32>
// CHECK-NEXT:  demi.cast planned
func.func @an_unsafe_op_stays_fp32_at_the_price_of_two_casts(%x: !t) -> !t {
  %0 = demi.matmul %x, %x : !t, !t -> !t
  %1 = demi.softmax %0 : !t
  %2 = demi.matmul %1, %x : !t, !t -> !t
  return %2 : !t
}

// CHECK-LABEL: @the_cast_goes_on_the_small_side_of_a_broadcast
// CHECK:       demi.reduce max
// CHECK-NEXT:  demi.cast planned {{.*}} -> tensor<1x4xf16>
func.func @the_cast_goes_on_the_small_side_of_a_broadcast(%x: !t) -> !t {
  %0 = demi.matmul %x, %x : !t, !t -> !t
  %1 = demi.reduce max %0 : !t -> tensor<1x4xf32>
  %2 = demi.broadcast %1 : tensor<1x4xf32> -> !t
  %3 = demi.matmul %2, %x : !t, !t -> !t
  return %3 : !t
}

// One cast of the large input would be cheaper, if the pooling read nothing.
// CHECK-LABEL: @a_pooling_moves_fewer_bytes_in_half
// CHECK:       demi.pool average {{.*}} -> tensor<1x4x4xf16>
func.func @a_pooling_moves_fewer_bytes_in_half(%x: tensor<1x16x4xf32>, %y: !t) -> !t {
  %0 = demi.softmax %x : tensor<1x16x4xf32>
  %1 = demi.pool average %0 {kernel = array<i64: 4>, strides = array<i64: 4>, dilations = array<i64: 1>, pads_begin = array<i64: 0>, pads_end = array<i64: 0>} : tensor<1x16x4xf32> -> tensor<1x4x4xf32>
  %2 = demi.reshape %1 : tensor<1x4x4xf32> -> !t
  %3 = demi.matmul %2, %y : !t, !t -> !t
  return %3 : !t
}

// CHECK-LABEL: @backward_follows_forward_and_sums_in_fp32
// CHECK:       demi.matmul {{.*}}demi.backward{{.*}} -> tensor<4x4xf16>
// CHECK:       demi.binary mul {{.*}}demi.backward{{.*}} : tensor<4x4xf32>
// CHECK:       demi.binary add {{.*}} {demi.backward} : tensor<4x4xf32>
func.func @backward_follows_forward_and_sums_in_fp32(%x: !t) -> tensor<f32> attributes {demi.entry = "train"} {
  %w = demi.read @w : !t
  %0 = demi.matmul %x, %w : !t, !t -> !t
  %1 = demi.unary exp %0 : !t
  %2 = demi.matmul %1, %w : !t, !t -> !t
  %3 = demi.reduce sum %2 : !t -> tensor<1x1xf32>
  %4 = demi.reshape %3 : tensor<1x1xf32> -> tensor<f32>
  return %4 : tensor<f32>
}

// The sum itself is FP32, and so is computed in the same kernel.
// CHECK-LABEL: @a_gated_sum_of_gradients_is_stored_half
// CHECK:       %[[SUM:.*]] = demi.binary add {{.*}} {demi.backward} : tensor<4x4xf32>
// CHECK-NEXT:  %[[NARROW:.*]] = demi.cast planned %[[SUM]]
// CHECK:       demi.select %{{.*}}, %{{.*}}, %[[NARROW]] {{.*}} tensor<4x4xf16>
func.func @a_gated_sum_of_gradients_is_stored_half(%x: !t, %c: tensor<4xf32>) -> tensor<f32>
    attributes {demi.entry = "train"} {
  %w = demi.read @w : !t
  %0 = demi.matmul %x, %w : !t, !t -> !t
  %1, %mean, %variance = demi.batch_norm %0, %c, %c, %c, %c {epsilon = 1.0e-5 : f32, training} : !t, tensor<4xf32>
  %2 = demi.unary relu %1 : !t
  %3 = demi.matmul %2, %x : !t, !t -> !t
  %4 = demi.matmul %3, %2 : !t, !t -> !t
  %5 = demi.reduce sum %4 : !t -> tensor<1x1xf32>
  %6 = demi.reshape %5 : tensor<1x1xf32> -> tensor<f32>
  return %6 : tensor<f32>
}
