// RUN: demi-opt %s --split-input-file --demi-decompose --demi-fuse --demi-emit-cpu-kernels | FileCheck %s
// RUN: demi-opt %s --split-input-file --demi-decompose --demi-fuse --demi-emit-cpu-kernels=lanes=8 | FileCheck %s --check-prefix=AVX2
// The numbers are checked against the interpreter, in test/unit/compiler. Each
// exp has one floor.

// CHECK-LABEL: @what_is_left_takes_a_narrower_vector
// CHECK:       math.floor {{.*}} vector<16xf32>
// CHECK:       math.floor {{.*}} vector<11xf32>
// AVX2-LABEL:  @what_is_left_takes_a_narrower_vector
// AVX2:        math.floor {{.*}} vector<8xf32>
// AVX2:        math.floor {{.*}} vector<3xf32>
func.func @what_is_left_takes_a_narrower_vector(%x: tensor<43xf32>) -> tensor<43xf32> {
  %0 = demi.unary exp %x : tensor<43xf32>
  return %0 : tensor<43xf32>
}

// -----

!t = tensor<256x256xf32>
// CHECK-LABEL: @equal_kernels_share_their_code
// CHECK:       demi.kernel = "map0", demi.tasks = 8
// CHECK:       demi.kernel = "map0", demi.tasks = 8
// CHECK:       demi.kernel = "map1"
func.func @equal_kernels_share_their_code(%x: !t, %y: !t, %z: !t) -> (!t, !t, !t) {
  %0 = demi.unary exp %x : !t
  %1 = demi.unary exp %y : !t
  %2 = demi.unary log %z : !t
  return %0, %1, %2 : !t, !t, !t
}

// -----

// CHECK-LABEL: @moving_whole_rows_needs_no_gather
// CHECK-NOT:   llvm.intr.masked.gather
// CHECK:       llvm.load {{.*}} vector<16xf32>
// CHECK-NOT:   llvm.intr.masked.gather
func.func @moving_whole_rows_needs_no_gather(%x: tensor<6x4x32xf32>) -> tensor<4x6x32xf32> {
  %0 = demi.transpose %x [1, 0, 2] : tensor<6x4x32xf32> -> tensor<4x6x32xf32>
  return %0 : tensor<4x6x32xf32>
}

// -----

// CHECK-LABEL:    @moving_the_last_axis_loads_each_lane
// CHECK-NOT:      llvm.intr.masked.gather
// CHECK-COUNT-16: llvm.load {{.*}} -> f32
func.func @moving_the_last_axis_loads_each_lane(%x: tensor<32x32xf32>) -> tensor<32x32xf32> {
  %0 = demi.transpose %x [1, 0] : tensor<32x32xf32> -> tensor<32x32xf32>
  return %0 : tensor<32x32xf32>
}

// -----

// CHECK-LABEL: @a_rows_powers_are_kept_between_stages
// CHECK:       llvm.func @row0
// CHECK:       llvm.alloca {{.*}} x f32
// CHECK:       math.floor
// CHECK-NOT:   math.floor
// CHECK:       llvm.return
func.func @a_rows_powers_are_kept_between_stages(%x: tensor<4x64xf32>) -> tensor<4x64xf32> {
  %0 = demi.softmax %x : tensor<4x64xf32>
  return %0 : tensor<4x64xf32>
}

// -----

// CHECK-LABEL: @a_scalar_is_loaded_outside_the_loop
// CHECK:       llvm.load {{.*}} -> f32
// CHECK:       scf.for
// CHECK:       llvm.load {{.*}} -> vector<16xf32>
func.func @a_scalar_is_loaded_outside_the_loop(%x: tensor<64xf32>, %s: tensor<1xf32>) -> tensor<64xf32> {
  %0 = demi.broadcast %s : tensor<1xf32> -> tensor<64xf32>
  %1 = demi.binary mul %x, %0 : tensor<64xf32>
  return %1 : tensor<64xf32>
}

// -----

// CHECK-LABEL: @a_large_kernel_takes_several_registers_at_once
// CHECK:       arith.negf {{.*}} vector<64xf32>
// AVX2-LABEL:  @a_large_kernel_takes_several_registers_at_once
// AVX2:        arith.negf {{.*}} vector<32xf32>
func.func @a_large_kernel_takes_several_registers_at_once(%x: tensor<65536xf32>) -> tensor<65536xf32> {
  %0 = demi.unary neg %x : tensor<65536xf32>
  return %0 : tensor<65536xf32>
}

// -----

// CHECK-LABEL: @halves_that_only_move_are_not_rounded
// CHECK:       llvm.func @map0
// CHECK-NOT:   arith.truncf
func.func @halves_that_only_move_are_not_rounded(%x: tensor<6x4x32xbf16>) -> tensor<4x6x32xbf16> {
  %0 = demi.transpose %x [1, 0, 2] : tensor<6x4x32xbf16> -> tensor<4x6x32xbf16>
  return %0 : tensor<4x6x32xbf16>
}

// -----

// CHECK-LABEL: @rows_of_odd_lengths_are_joined_by_plain_loads
// CHECK:       llvm.load {{.*}} -> vector<16xf32>
func.func @rows_of_odd_lengths_are_joined_by_plain_loads(%x: tensor<8x37xf32>, %y: tensor<8x351xf32>) -> tensor<8x388xf32> {
  %0 = demi.concat %x, %y axis 1 : tensor<8x37xf32>, tensor<8x351xf32> -> tensor<8x388xf32>
  return %0 : tensor<8x388xf32>
}

// -----

// CHECK-LABEL: @short_rows_of_a_large_transpose_are_prefetched
// CHECK:       llvm.func @map0
// CHECK:       llvm.intr.prefetch
func.func @short_rows_of_a_large_transpose_are_prefetched(%x: tensor<512x16x32xf32>) -> tensor<16x512x32xf32> {
  %0 = demi.transpose %x [1, 0, 2] : tensor<512x16x32xf32> -> tensor<16x512x32xf32>
  return %0 : tensor<16x512x32xf32>
}

// -----

// CHECK-LABEL: @the_second_stage_prefetches_the_next_row
// CHECK:       llvm.func @row0
// CHECK-NOT:   llvm.intr.prefetch
// CHECK:       vector.extract
// CHECK:       llvm.intr.prefetch
func.func @the_second_stage_prefetches_the_next_row(%x: tensor<256x1024xf32>) -> tensor<256x1024xf32> {
  %0 = demi.softmax %x : tensor<256x1024xf32>
  return %0 : tensor<256x1024xf32>
}

// -----

// CHECK-LABEL: @only_the_part_that_needs_it_is_rounded
// CHECK:       scf.if {{.*}} -> (vector<16xi16>)
// CHECK:       arith.truncf
// CHECK-NOT:   arith.truncf
// CHECK:       llvm.return
func.func @only_the_part_that_needs_it_is_rounded(%x: tensor<8x1x32xf32>, %y: tensor<8x5x32xbf16>) -> tensor<8x6x32xbf16> {
  %0 = demi.cast %y : tensor<8x5x32xbf16> -> tensor<8x5x32xf32>
  %1 = demi.concat %x, %0 axis 1 : tensor<8x1x32xf32>, tensor<8x5x32xf32> -> tensor<8x6x32xf32>
  %2 = demi.cast %1 : tensor<8x6x32xf32> -> tensor<8x6x32xbf16>
  return %2 : tensor<8x6x32xbf16>
}

// -----

// CHECK-LABEL: @kernels_that_differ_in_a_stream_share_their_code
// CHECK:       llvm.func internal @map0_shared
// CHECK:       llvm.func @map1
// CHECK:       %[[NINE:.*]] = arith.constant 9 : i32
// CHECK:       llvm.call @map0_shared({{.*}}, %[[NINE]])
// CHECK:       llvm.func @map0
// CHECK:       %[[SEVEN:.*]] = arith.constant 7 : i32
// CHECK:       llvm.call @map0_shared({{.*}}, %[[SEVEN]])
func.func @kernels_that_differ_in_a_stream_share_their_code(%a: tensor<i64>, %b: tensor<i64>) -> (tensor<64xf32>, tensor<64xf32>) {
  %0 = demi.random %a stream 7 : tensor<i64> -> tensor<64xf32>
  %1 = demi.random %b stream 9 : tensor<i64> -> tensor<64xf32>
  return %0, %1 : tensor<64xf32>, tensor<64xf32>
}
