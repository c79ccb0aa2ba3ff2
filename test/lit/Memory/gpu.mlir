// RUN: demi-opt %s --split-input-file --demi-plan-memory=gpu | FileCheck %s

!t = tensor<2x2xf32>
// CHECK-LABEL: @a_small_buffer_keeps_its_own_aligned_place
// CHECK-NEXT:  demi.buffers = [256]
// CHECK-NEXT:  demi.buffers = [512]
// CHECK-NEXT:  demi.buffers = [768]
// CHECK-NEXT:  demi.buffers = [1024]
// CHECK-NEXT:  demi.buffers = [1280]
// CHECK-NEXT:  demi.buffers = [1536]
// CHECK-NEXT:  demi.buffers = [1792]
// CHECK-NEXT:  demi.buffers = [2048]
func.func @a_small_buffer_keeps_its_own_aligned_place(%x: !t) -> !t {
  %0 = demi.matmul %x, %x : !t, !t -> !t
  %1 = demi.matmul %0, %x : !t, !t -> !t
  %2 = demi.matmul %1, %x : !t, !t -> !t
  %3 = demi.matmul %2, %x : !t, !t -> !t
  %4 = demi.matmul %3, %x : !t, !t -> !t
  %5 = demi.matmul %4, %x : !t, !t -> !t
  %6 = demi.matmul %5, %x : !t, !t -> !t
  %7 = demi.matmul %6, %x : !t, !t -> !t
  return %7 : !t
}

// -----

!t = tensor<256x256xf32>
// CHECK-LABEL: @a_large_buffer_rests_for_four_launches
// CHECK-NEXT:  demi.buffers = [262144]
// CHECK-NEXT:  demi.buffers = [524288]
// CHECK-NEXT:  demi.buffers = [786432]
// CHECK-NEXT:  demi.buffers = [1048576]
// CHECK-NEXT:  demi.buffers = [1310720]
// CHECK-NEXT:  demi.buffers = [1572864]
// CHECK-NEXT:  demi.buffers = [262144]
// CHECK-NEXT:  demi.buffers = [524288]
func.func @a_large_buffer_rests_for_four_launches(%x: !t) -> !t {
  %0 = demi.matmul %x, %x : !t, !t -> !t
  %1 = demi.matmul %0, %x : !t, !t -> !t
  %2 = demi.matmul %1, %x : !t, !t -> !t
  %3 = demi.matmul %2, %x : !t, !t -> !t
  %4 = demi.matmul %3, %x : !t, !t -> !t
  %5 = demi.matmul %4, %x : !t, !t -> !t
  %6 = demi.matmul %5, %x : !t, !t -> !t
  %7 = demi.matmul %6, %x : !t, !t -> !t
  return %7 : !t
}
