// RUN: demi-opt %s --demi-lay-out-convolutions | FileCheck %s

!x = tensor<2x9x3xf16>
!w = tensor<10x3x2xf16>
!y = tensor<2x8x10xf16>

// CHECK-LABEL: @backward_shares_the_padded_operands
// CHECK-NEXT:  %[[X:.*]] = demi.pad %arg0 {{.*}} -> tensor<2x9x4xf16>
// CHECK-NEXT:  %[[T:.*]] = demi.transpose %arg1 [0, 2, 1]
// CHECK-NEXT:  %[[W:.*]] = demi.pad %[[T]] {{.*}} -> tensor<16x2x4xf16>
// CHECK-NEXT:  demi.conv %[[X]], %[[W]] {channels_last_weight
// CHECK:       %[[G:.*]] = demi.pad %arg2
// CHECK-NEXT:  demi.conv_input_grad %[[G]], %[[W]]
// CHECK:       demi.conv_weight_grad %[[X]], %[[G]] {{.*}} -> tensor<16x2x4xf16>
// CHECK-NEXT:  demi.slice
// CHECK-NEXT:  demi.transpose
// CHECK-NEXT:  demi.cast planned {{.*}} -> tensor<10x3x2xf32>
func.func @backward_shares_the_padded_operands(%x: !x, %w: !w, %g: !y)
    -> (!y, !x, tensor<10x3x2xf32>) {
  %0 = demi.conv %x, %w {groups = 1,
      strides = array<i64: 1>, dilations = array<i64: 1>, pads_begin = array<i64: 0>,
      pads_end = array<i64: 0>} : !x, !w -> !y
  %1 = demi.conv_input_grad %g, %w {groups = 1,
      strides = array<i64: 1>, dilations = array<i64: 1>, pads_begin = array<i64: 0>,
      pads_end = array<i64: 0>} : !y, !w -> !x
  %2 = demi.conv_weight_grad %x, %g {groups = 1,
      strides = array<i64: 1>, dilations = array<i64: 1>, pads_begin = array<i64: 0>,
      pads_end = array<i64: 0>} : !x, !y -> tensor<10x3x2xf32>
  return %0, %1, %2 : !y, !x, tensor<10x3x2xf32>
}

// CHECK-LABEL: @one_tap_in_fp32
// CHECK-NEXT:  %[[W:.*]] = demi.reshape %arg1 {{.*}} -> tensor<3x1x3xf32>
// CHECK-NEXT:  demi.conv %arg0, %[[W]] {channels_last_weight
// CHECK-NEXT:  return
func.func @one_tap_in_fp32(%x: tensor<2x9x3xf32>, %w: tensor<3x3x1xf32>) -> tensor<2x9x3xf32> {
  %0 = demi.conv %x, %w {groups = 1,
      strides = array<i64: 1>, dilations = array<i64: 1>, pads_begin = array<i64: 0>,
      pads_end = array<i64: 0>} : tensor<2x9x3xf32>, tensor<3x3x1xf32> -> tensor<2x9x3xf32>
  return %0 : tensor<2x9x3xf32>
}

// CHECK-LABEL: @depthwise
// CHECK-NEXT:  %[[W:.*]] = demi.reshape %arg1 {{.*}} -> tensor<3x2x1xf16>
// CHECK-NEXT:  demi.conv %arg0, %[[W]] {channels_last_weight
// CHECK-NEXT:  return
func.func @depthwise(%x: !x, %w: tensor<3x1x2xf16>) -> tensor<2x8x3xf16> {
  %0 = demi.conv %x, %w {groups = 3,
      strides = array<i64: 1>, dilations = array<i64: 1>, pads_begin = array<i64: 0>,
      pads_end = array<i64: 0>} : !x, tensor<3x1x2xf16> -> tensor<2x8x3xf16>
  return %0 : tensor<2x8x3xf16>
}

// CHECK-LABEL: @uneven_padding_is_spelled_out
// CHECK:       demi.pad %arg0 at [0, 2, 0, 0] {{.*}} -> tensor<1x10x8x8xf32>
// CHECK:       demi.conv {{.*}}pads_begin = array<i64: 0, 1>, pads_end = array<i64: 0, 1>
func.func @uneven_padding_is_spelled_out(%x: tensor<1x8x8x8xf32>, %w: tensor<8x8x3x3xf32>) -> tensor<1x8x8x8xf32> {
  %0 = demi.conv %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, groups = 1 : i64,
      pads_begin = array<i64: 2, 1>, pads_end = array<i64: 0, 1>} : tensor<1x8x8x8xf32>, tensor<8x8x3x3xf32> -> tensor<1x8x8x8xf32>
  return %0 : tensor<1x8x8x8xf32>
}
