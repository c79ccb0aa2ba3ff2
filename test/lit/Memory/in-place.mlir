// RUN: demi-opt %s --demi-fuse --demi-plan-memory | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: demi-opt %s --demi-fuse --demi-plan-memory=gpu | FileCheck %s --check-prefixes=CHECK,GPU

// Each takes 262144 bytes.
!t = tensor<256x256xf32>

// CHECK-LABEL: @a_map_overwrites_an_input_that_dies
// CHECK-NEXT:  demi.buffers = [262144]
// CHECK-NEXT:  demi.buffers = [262144]
func.func @a_map_overwrites_an_input_that_dies(%x: !t) -> !t {
  %0 = demi.matmul %x, %x : !t, !t -> !t
  %1 = demi.unary exp %0 : !t
  return %1 : !t
}

// CHECK-LABEL: @but_never_an_argument
// CHECK-NEXT:  demi.buffers = [262144]
func.func @but_never_an_argument(%x: !t) -> !t {
  %0 = demi.unary exp %x : !t
  return %0 : !t
}

// CHECK-LABEL: @nor_an_input_that_it_reads_elsewhere
// CHECK-NEXT:  demi.buffers = [262144]
// CHECK-NEXT:  demi.buffers = [524288]
func.func @nor_an_input_that_it_reads_elsewhere(%x: !t) -> !t {
  %0 = demi.matmul %x, %x : !t, !t -> !t
  %1 = demi.transpose %0 [1, 0] : !t -> !t
  return %1 : !t
}

// CHECK-LABEL: @nor_one_with_wider_elements
// CHECK-NEXT:  demi.buffers = [262144]
// CHECK-NEXT:  demi.buffers = [524288]
func.func @nor_one_with_wider_elements(%x: !t) -> tensor<256x256xbf16> {
  %0 = demi.matmul %x, %x : !t, !t -> !t
  %1 = demi.cast %0 : !t -> tensor<256x256xbf16>
  return %1 : tensor<256x256xbf16>
}

// CHECK-LABEL: @on_a_gpu_another_reader_may_still_be_running
// CHECK-NEXT:  demi.buffers = [262144]
// CHECK-NEXT:  demi.buffers = [524288]
// CPU-NEXT:    demi.buffers = [262144]
// GPU-NEXT:    demi.buffers = [786432]
func.func @on_a_gpu_another_reader_may_still_be_running(%x: !t) -> (!t, !t) {
  %0 = demi.matmul %x, %x : !t, !t -> !t
  %1 = demi.matmul %0, %x : !t, !t -> !t
  %2 = demi.unary exp %0 : !t
  return %1, %2 : !t, !t
}

!rows = tensor<256x256x1xf32>
// Only the last pass over a row is done with it.
// CHECK-LABEL: @a_row_kernel_overwrites_on_the_cpu
// CHECK-NEXT:  demi.buffers = [262144]
// CPU:         demi.buffers = [524288, 262144]
// GPU:         demi.buffers = [524288, 786432]
func.func @a_row_kernel_overwrites_on_the_cpu(%x: !t) -> (!rows, !rows) {
  %0 = demi.matmul %x, %x : !t, !t -> !t
  %rows = demi.reshape %0 : !t -> !rows
  %1 = demi.unary exp %rows : !rows
  %2 = demi.block_reduce sum %1 : !rows -> tensor<256x1x1xf32>
  %3 = demi.broadcast %2 : tensor<256x1x1xf32> -> !rows
  %4 = demi.binary sub %rows, %3 : !rows
  return %1, %4 : !rows, !rows
}
