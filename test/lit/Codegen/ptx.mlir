// RUN: demi-opt %s --demi-decompose=gpu --demi-fuse=gpu --demi-emit-gpu-kernels=sm=90 --demi-print-ptx=target=cuda:sm_90 -o /dev/null \
// RUN:   | FileCheck %s --check-prefixes=CHECK,SM90 --implicit-check-not=ld.global --implicit-check-not=st.global --implicit-check-not=.local --implicit-check-not=call
// RUN: demi-opt %s --demi-decompose=gpu --demi-fuse=gpu --demi-emit-gpu-kernels=sm=75 --demi-print-ptx=target=cuda:sm_75 -o /dev/null \
// RUN:   | FileCheck %s --implicit-check-not=ld.global --implicit-check-not=st.global --implicit-check-not=bf16
// RUN: not demi-opt %s --demi-print-ptx 2>&1 | FileCheck %s --check-prefix=NONE
// Every access to global memory is listed. `v4.b32` and `v2.b64` are 128 bits.

// NONE: expects the result of demi-emit-gpu-kernels

!h = tensor<64x256xf16>
!t = tensor<64x256xf32>

// CHECK-LABEL: .entry demi_map0(
// CHECK:       .reqntid 256
// CHECK:       ld.global.{{v4.b32|v2.b64}}
// CHECK:       ex2.approx
// CHECK:       st.global.{{v4.b32|v2.b64}}
func.func @eight_halves_at_once(%x: !h) -> !h {
  %0 = demi.gelu %x : !h
  return %0 : !h
}

// CHECK-LABEL:   .entry demi_map1(
// CHECK-COUNT-2: ld.global.{{v4.b32|v2.b64}}
// SM90:          cvt.rn.bf16x2.f32
// CHECK:         st.global.{{v4.b32|v2.b64}}
func.func @a_cast_is_wide_on_both_sides(%x: !t) -> tensor<64x256xbf16> {
  %0 = demi.cast %x : !t -> tensor<64x256xbf16>
  return %0 : tensor<64x256xbf16>
}

// A row is loaded once, through the read-only path, for all three stages.
// CHECK-LABEL:    .entry demi_row2(
// CHECK:          ld.global.nc.{{v4.b32|v2.b64}}
// CHECK-COUNT-10: shfl.sync.bfly
// CHECK:          st.global.{{v4.b32|v2.b64}}
func.func @softmax(%x: !h) -> !h {
  %0 = demi.softmax %x : !h
  return %0 : !h
}

// CHECK-LABEL:   .entry demi_map3(
// CHECK-COUNT-2: ld.global.{{v4.b32|v2.b64}}
// CHECK:         st.global.{{v4.b32|v2.b64}}
func.func @a_bias_and_moved_heads_stay_wide(%x: tensor<4x8x16xf32>, %b: tensor<1x1x16xf32>) -> tensor<8x4x16xf32> {
  %0 = demi.broadcast %b : tensor<1x1x16xf32> -> tensor<4x8x16xf32>
  %1 = demi.binary add %x, %0 : tensor<4x8x16xf32>
  %2 = demi.transpose %1 [1, 0, 2] : tensor<4x8x16xf32> -> tensor<8x4x16xf32>
  return %2 : tensor<8x4x16xf32>
}

// CHECK-LABEL:   .entry demi_map4(
// CHECK-COUNT-4: ld.global.b32
// CHECK:         st.global.{{v4.b32|v2.b64}}
func.func @a_misaligned_slice_does_not(%x: tensor<1025xf32>) -> tensor<1024xf32> {
  %0 = demi.slice %x from [1] by [1] : tensor<1025xf32> -> tensor<1024xf32>
  return %0 : tensor<1024xf32>
}

// As a pair, LLVM would store these without rounding them.
// CHECK-LABEL: .entry demi_map5(
// CHECK:       ld.global.b32
// CHECK:       cvt.rn.f16.f32 [[HALF:%rs[0-9]+]]
// CHECK:       st.global.b16 {{.*}}, [[HALF]];
func.func @twice_an_odd_length(%x: tensor<130xf32>) -> tensor<130xf16> {
  %0 = demi.cast %x : tensor<130xf32> -> tensor<130xf16>
  return %0 : tensor<130xf16>
}

// CHECK-LABEL: .entry demi_column6(
// CHECK:       ld.global.nc.{{v4.b32|v2.b64}}
// CHECK:       bar.sync
// CHECK:       st.global.b32
func.func @columns(%x: tensor<16x64xf32>) -> tensor<1x64xf32> {
  %0 = demi.reduce sum %x : tensor<16x64xf32> -> tensor<1x64xf32>
  return %0 : tensor<1x64xf32>
}

// CHECK-LABEL:   .entry demi_pool7(
// CHECK-COUNT-4: ld.global.nc.{{v4.b32|v2.b64}}
// CHECK:         st.global.{{v4.b32|v2.b64}}
func.func @pool(%x: tensor<2x8x8x16xf16>) -> tensor<2x4x4x16xf16> {
  %0 = demi.pool average %x {kernel = array<i64: 2, 2>, strides = array<i64: 2, 2>, dilations = array<i64: 1, 1>,
      pads_begin = array<i64: 0, 0>, pads_end = array<i64: 0, 0>} : tensor<2x8x8x16xf16> -> tensor<2x4x4x16xf16>
  return %0 : tensor<2x4x4x16xf16>
}
