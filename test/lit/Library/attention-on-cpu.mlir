// RUN: demi-opt %s --demi-recognize-attention="cpu precision=fp32" | FileCheck %s
// RUN: demi-opt %s --demi-recognize-attention=cpu --demi-plan-precision \
// RUN:   | FileCheck %s --check-prefix=HALF

!q = tensor<2x3x4x5xf32>
!s = tensor<2x3x4x4xf32>
!flags = tensor<2x3x4x4xi1>
!positions = tensor<2x3x4x4xi64>
!row = tensor<2x1x1x4xf32>

// CHECK-LABEL: @a_padding_mask_is_taken_as_it_is
// CHECK:       demi.attention {{.*}} bias %arg1 {full_bias, nan_if_masked,
// HALF-LABEL:  @a_padding_mask_is_taken_as_it_is
// HALF:        demi.attention {{.*}} bias %arg1 {{.*}}xf16>, tensor<2x1x1x4xf32>) -> (tensor<2x4x3x5xf16>
func.func @a_padding_mask_is_taken_as_it_is(%q: !q, %row: !row) -> !q
    attributes {demi.entry = "train"} {
  %mask = demi.broadcast %row : !row -> !s
  %0 = demi.matmul %q, %q {transpose_rhs} : !q, !q -> !s
  %1 = demi.binary add %0, %mask : !s
  %2 = demi.softmax %1 : !s
  %3 = demi.matmul %2, %q : !s, !q -> !q
  return %3 : !q
}

// CHECK-LABEL: @a_finite_causal_mask_alone_is_a_flag
// CHECK:       demi.attention %{{[0-9]+}}, %{{[0-9]+}}, %{{[0-9]+}} {causal, ratio
func.func @a_finite_causal_mask_alone_is_a_flag(%q: !q) -> !q {
  %query = demi.iota axis 2 : !positions
  %key = demi.iota axis 3 : !positions
  %seen = demi.compare le %key, %query : !positions
  %hidden = demi.constant dense<-1.0e9> : !s
  %0 = demi.matmul %q, %q {transpose_rhs} : !q, !q -> !s
  %1 = demi.select %seen, %0, %hidden : !s
  %2 = demi.softmax %1 {zero_if_masked} : !s
  %3 = demi.matmul %2, %q : !s, !q -> !q
  return %3 : !q
}

// CHECK-LABEL: @beside_padding_it_is_part_of_the_bias
// CHECK:       demi.attention {{.*}} {bias_fills, full_bias, {{.*}}, tensor<2x1x4x4xf32>) ->
func.func @beside_padding_it_is_part_of_the_bias(%q: !q, %keep: tensor<2x1x1x4xi1>) -> !q {
  %query = demi.iota axis 2 : !positions
  %key = demi.iota axis 3 : !positions
  %seen = demi.compare le %key, %query : !positions
  %hidden = demi.constant dense<-1.0e9> : !s
  %mask = demi.broadcast %keep : tensor<2x1x1x4xi1> -> !flags
  %0 = demi.matmul %q, %q {transpose_rhs} : !q, !q -> !s
  %1 = demi.select %mask, %0, %hidden : !s
  %2 = demi.select %seen, %1, %hidden : !s
  %3 = demi.softmax %2 : !s
  %4 = demi.matmul %3, %q : !s, !q -> !q
  return %4 : !q
}

// CHECK-LABEL: @unless_it_is_infinite
// CHECK:       demi.attention {{.*}} bias %arg1 {causal, full_bias,
func.func @unless_it_is_infinite(%q: !q, %row: !row) -> !q {
  %query = demi.iota axis 2 : !positions
  %key = demi.iota axis 3 : !positions
  %seen = demi.compare le %key, %query : !positions
  %hidden = demi.constant dense<0xFF800000> : !s
  %mask = demi.broadcast %row : !row -> !s
  %0 = demi.matmul %q, %q {transpose_rhs} : !q, !q -> !s
  %1 = demi.binary add %0, %mask : !s
  %2 = demi.select %seen, %1, %hidden : !s
  %3 = demi.softmax %2 : !s
  %4 = demi.matmul %3, %q : !s, !q -> !q
  return %4 : !q
}

// CHECK-LABEL: @one_bias_cannot_both_fill_and_add
// CHECK-NOT:   demi.attention
// CHECK:       return
func.func @one_bias_cannot_both_fill_and_add(%q: !q, %row: !row) -> !q {
  %query = demi.iota axis 2 : !positions
  %key = demi.iota axis 3 : !positions
  %seen = demi.compare le %key, %query : !positions
  %hidden = demi.constant dense<-1.0e9> : !s
  %mask = demi.broadcast %row : !row -> !s
  %0 = demi.matmul %q, %q {transpose_rhs} : !q, !q -> !s
  %1 = demi.binary add %0, %mask : !s
  %2 = demi.select %seen, %1, %hidden : !s
  %3 = demi.softmax %2 : !s
  %4 = demi.matmul %3, %q : !s, !q -> !q
  return %4 : !q
}

!wide = tensor<4x264xf32>
!square = tensor<4x4xf32>

// CHECK-LABEL: @a_very_wide_head_stays_products
// CHECK-NOT:   demi.attention
// CHECK:       return
func.func @a_very_wide_head_stays_products(%q: !wide) -> !wide {
  %0 = demi.matmul %q, %q {transpose_rhs} : !wide, !wide -> !square
  %1 = demi.softmax %0 : !square
  %2 = demi.matmul %1, %q : !square, !wide -> !wide
  return %2 : !wide
}

!one = tensor<1x8xf32>
!cache = tensor<40x8xf32>
!line = tensor<1x40xf32>

// CHECK-LABEL: @so_does_a_step_of_decoding
// CHECK-NOT:   demi.attention
// CHECK:       return
func.func @so_does_a_step_of_decoding(%q: !one, %cache: !cache) -> !one {
  %0 = demi.matmul %q, %cache {transpose_rhs} : !one, !cache -> !line
  %1 = demi.softmax %0 : !line
  %2 = demi.matmul %1, %cache : !line, !cache -> !one
  return %2 : !one
}
