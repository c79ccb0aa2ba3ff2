// RUN: demi-opt %s --demi-fuse --demi-plan-memory | FileCheck %s

!t = tensor<8x8xf32>

// CHECK: demi.scratch_bytes = 768 : i64, demi.state_bytes = 384
// CHECK: @step {{.*}}demi.offset = 0
// CHECK: @w {{.*}}demi.offset = 64
// CHECK: @constant0 constant {{.*}}demi.offset = 320
demi.variable @step control "step" : tensor<i64>
demi.variable @w parameter "w" : !t

// CHECK-LABEL: @a_dead_buffer_is_used_again
// CHECK-SAME:  demi.offset = 0
// CHECK-NEXT:  demi.buffers = [256]
// CHECK-NEXT:  demi.buffers = [512]
// CHECK-NEXT:  demi.buffers = [256]
func.func @a_dead_buffer_is_used_again(%x: !t) -> !t {
  %0 = demi.matmul %x, %x : !t, !t -> !t
  %1 = demi.matmul %0, %x : !t, !t -> !t
  %2 = demi.matmul %1, %x : !t, !t -> !t
  return %2 : !t
}

// CHECK-LABEL: @a_map_updates_in_place
// CHECK:       demi.buffers = [@w]
func.func @a_map_updates_in_place() {
  %w = demi.read @w : !t
  %0 = demi.unary neg %w : !t
  demi.write @w, %0 : !t
  return
}

// CHECK-LABEL: @a_transpose_does_not
// CHECK:       demi.buffers = [0]
func.func @a_transpose_does_not() {
  %w = demi.read @w : !t
  %0 = demi.transpose %w [1, 0] : !t -> !t
  demi.write @w, %0 : !t
  return
}

// CHECK-LABEL: @nor_a_map_before_a_reader_of_the_old_value
// CHECK:       demi.fusion {{.*}}demi.buffers = [0]
func.func @nor_a_map_before_a_reader_of_the_old_value() -> !t {
  %w = demi.read @w : !t
  %0 = demi.unary neg %w : !t
  demi.write @w, %0 : !t
  %1 = demi.matmul %w, %0 : !t, !t -> !t
  return %1 : !t
}

// CHECK-LABEL: @a_literal_becomes_a_variable
// CHECK-NEXT:  demi.read @constant0
func.func @a_literal_becomes_a_variable(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %c = demi.constant dense<[[0.0, 1.0], [2.0, 3.0]]> : tensor<2x2xf32>
  %0 = demi.matmul %x, %c : tensor<1x2xf32>, tensor<2x2xf32> -> tensor<1x2xf32>
  return %0 : tensor<1x2xf32>
}
