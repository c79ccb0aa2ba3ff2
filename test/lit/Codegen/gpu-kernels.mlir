// RUN: demi-opt %s --split-input-file --demi-decompose=gpu --demi-fuse=gpu --demi-emit-gpu-kernels | FileCheck %s
// RUN: demi-opt %s --split-input-file --demi-decompose=gpu --demi-fuse=gpu --demi-emit-gpu-kernels=deterministic | FileCheck %s --check-prefix=ORDERED --implicit-check-not=atomicrmw
// The numbers are checked against the interpreter, in test/unit/compiler.

!t = tensor<256x256xf32>
// CHECK-LABEL: @equal_kernels_share_their_code
// CHECK:       demi.kernel = "demi_map0", demi.tasks = 64 : i64, demi.threads = 256
// CHECK:       demi.kernel = "demi_map0", demi.tasks = 64 : i64, demi.threads = 256
// CHECK:       gpu.module @kernels
// A map may run in place.
// CHECK-NEXT:  llvm.func @demi_map0
// CHECK-NOT:   noalias
// CHECK:       gpu.block_id
// CHECK:       gpu.thread_id
// CHECK-NOT:   llvm.func
func.func @equal_kernels_share_their_code(%x: !t, %y: !t) -> (!t, !t) {
  %0 = demi.unary neg %x : !t
  %1 = demi.unary neg %y : !t
  return %0, %1 : !t, !t
}

// -----

// CHECK-LABEL:   @a_short_row_stays_in_part_of_a_warp
// CHECK:         llvm.func @demi_row0{{.*}}llvm.noalias, llvm.readonly
// CHECK-COUNT-3: gpu.shuffle xor
// CHECK-NOT:     {{gpu.shuffle|gpu.barrier}}
func.func @a_short_row_stays_in_part_of_a_warp(%x: tensor<64x32xf32>) -> tensor<64x1xf32> {
  %0 = demi.reduce sum %x : tensor<64x32xf32> -> tensor<64x1xf32>
  return %0 : tensor<64x1xf32>
}

// -----

// CHECK-LABEL:   @warps_that_share_a_row_meet_once
// CHECK:         llvm.mlir.global internal @demi_row0_shared0() {addr_space = 3
// CHECK-COUNT-5: gpu.shuffle xor
// CHECK:         gpu.barrier
// CHECK-NOT:     {{gpu.shuffle|gpu.barrier|scf.for}}
func.func @warps_that_share_a_row_meet_once(%x: tensor<256x4096xf32>) -> tensor<256x1xf32> {
  %0 = demi.reduce sum %x : tensor<256x4096xf32> -> tensor<256x1xf32>
  return %0 : tensor<256x1xf32>
}

// -----

// CHECK-LABEL: @each_stage_streams_a_long_row
// CHECK:       llvm.func @demi_row0
// CHECK:       scf.for
// CHECK:       gpu.barrier
// CHECK:       scf.for
// CHECK:       gpu.barrier
// CHECK:       scf.for
// CHECK-NOT:   llvm.func
func.func @each_stage_streams_a_long_row(%x: tensor<256x50304xf32>) -> tensor<256x50304xf32> {
  %0 = demi.softmax %x : tensor<256x50304xf32>
  return %0 : tensor<256x50304xf32>
}

// -----

// CHECK-LABEL: @positions_are_narrow_where_they_fit
// CHECK:       llvm.func @demi_map0
// CHECK:       llvm.getelementptr {{.*}}, i32) ->
// CHECK:       llvm.func @demi_map1
// CHECK:       llvm.getelementptr {{.*}}, i64) ->
func.func @positions_are_narrow_where_they_fit(%x: tensor<1024xf32>, %y: tensor<4294967296xf32>)
    -> (tensor<1024xf32>, tensor<4294967296xf32>) {
  %0 = demi.unary neg %x : tensor<1024xf32>
  %1 = demi.unary neg %y : tensor<4294967296xf32>
  return %0, %1 : tensor<1024xf32>, tensor<4294967296xf32>
}

// -----

// CHECK-LABEL: @a_scatter_is_a_kernel
// CHECK:       demi.scatter_add {{.*}}demi.kernel = "demi_scatter0"
// CHECK:       llvm.atomicrmw fadd
// ORDERED:     llvm.func @demi_scatter0
func.func @a_scatter_is_a_kernel(%g: tensor<16x8xf32>, %i: tensor<16xi64>) -> tensor<50x8xf32> {
  %0 = demi.scatter_add %g[%i] axis 0 : tensor<16x8xf32>, tensor<16xi64> -> tensor<50x8xf32>
  return %0 : tensor<50x8xf32>
}
