// RUN: demi-opt %s --demi-decompose --demi-fuse | FileCheck %s --implicit-check-not=demi.fusion

!t = tensor<8x8xf32>
!h = tensor<8x8xf16>
!row = tensor<1x8xf32>

// CHECK-LABEL: @casts_join_the_loads_and_stores
// CHECK:       demi.fusion map[1, 64] (%arg0) : (tensor<8x8xf16>) -> tensor<8x8xf16>
// CHECK:       demi.cast planned {{.*}} -> tensor<8x8xf32>
// CHECK-NEXT:  demi.unary relu {{.*}} tensor<8x8xf32>
// CHECK-NEXT:  demi.unary exp {{.*}} tensor<8x8xf32>
// CHECK-NEXT:  demi.cast planned {{.*}} -> tensor<8x8xf16>
func.func @casts_join_the_loads_and_stores(%x: !h) -> !h {
  %0 = demi.unary relu %x : !h
  %1 = demi.cast planned %0 : !h -> !t
  %2 = demi.unary exp %1 : !t
  %3 = demi.cast planned %2 : !t -> !h
  return %3 : !h
}

// CHECK-LABEL: @the_models_own_cast_still_rounds
// CHECK:       demi.fusion map
// CHECK:       demi.cast %{{.*}} -> tensor<8x8xf16>
func.func @the_models_own_cast_still_rounds(%x: !t) -> !t {
  %0 = demi.cast %x : !t -> !h
  %1 = demi.cast %0 : !h -> !t
  return %1 : !t
}

// CHECK-LABEL: @softmax_is_one_kernel
// CHECK:       demi.fusion row[8, 8] (%arg0) : (tensor<8x8xf32>) -> tensor<8x8xf32>
func.func @softmax_is_one_kernel(%x: !t) -> !t {
  %0 = demi.softmax %x : !t
  return %0 : !t
}

// CHECK-LABEL: @a_column_sum_joins_its_producer
// CHECK:       demi.fusion column[8, 8] (%arg0) : (tensor<8x8xf32>) -> (tensor<8x8xf32>, tensor<1x1x8xf32>)
func.func @a_column_sum_joins_its_producer(%x: !t) -> (!t, !row) {
  %0 = demi.unary exp %x : !t
  %1 = demi.reduce sum %0 : !t -> !row
  return %0, %1 : !t, !row
}

// CHECK-LABEL: @but_not_its_reader
// CHECK:       demi.fusion column
// CHECK:       demi.fusion map
func.func @but_not_its_reader(%x: !t) -> !t {
  %0 = demi.reduce sum %x : !t -> !row
  %1 = demi.broadcast %0 : !row -> !t
  %2 = demi.binary sub %x, %1 : !t
  return %2 : !t
}

// CHECK-LABEL: @a_value_read_out_of_order_is_stored_first
// CHECK-COUNT-2: demi.fusion map
func.func @a_value_read_out_of_order_is_stored_first(%x: !t) -> !t {
  %0 = demi.unary exp %x : !t
  %1 = demi.transpose %0 [1, 0] : !t -> !t
  %2 = demi.binary add %0, %1 : !t
  return %2 : !t
}

// CHECK-LABEL: @unless_it_is_cheap_to_compute_again
// CHECK:       demi.fusion map
func.func @unless_it_is_cheap_to_compute_again(%x: !t) -> !t {
  %0 = demi.unary relu %x : !t
  %1 = demi.transpose %0 [1, 0] : !t -> !t
  %2 = demi.binary add %0, %1 : !t
  return %2 : !t
}

// CHECK-LABEL: @no_kernel_closes_a_cycle_around_a_call
// CHECK:       demi.fusion map
// CHECK:       demi.matmul
// CHECK-NEXT:  demi.fusion map
func.func @no_kernel_closes_a_cycle_around_a_call(%x: !t) -> !t {
  %0 = demi.unary exp %x : !t
  %1 = demi.matmul %0, %0 : !t, !t -> !t
  %2 = demi.binary add %0, %1 : !t
  return %2 : !t
}

// CHECK-LABEL: @a_reshape_alone_is_no_kernel
// CHECK-NEXT:  demi.reshape
// CHECK-NEXT:  demi.matmul
func.func @a_reshape_alone_is_no_kernel(%x: tensor<64xf32>) -> !t {
  %0 = demi.reshape %x : tensor<64xf32> -> !t
  %1 = demi.matmul %0, %0 : !t, !t -> !t
  return %1 : !t
}
