// RUN: demi-opt %s --demi-recognize-attention | FileCheck %s

!heads = tensor<2x4x3x8xf32>
!q = tensor<2x3x4x8xf32>
!s = tensor<2x3x4x4xf32>
!row = tensor<2x1x1x4xf32>

demi.variable @slopes parameter "slopes" : !s

// CHECK-LABEL: @transposes_cancel
// CHECK-NEXT:  %[[COUNTER:.*]] = demi.read @random_counter
// CHECK-NEXT:  %[[Y:.*]], %{{.*}} = demi.attention %arg0, %arg0, %arg1 counter %[[COUNTER]]
// CHECK-SAME:  demi.pin = "half"
// CHECK-SAME:  ratio = 5.000000e-01 : f32, scale = 1.250000e-01 : f32, stream = 7
// CHECK-NEXT:  return %[[Y]]
func.func @transposes_cancel(%x: !heads, %y: !heads) -> !heads attributes {demi.entry = "train"} {
  %q = demi.transpose %x [0, 2, 1, 3] : !heads -> !q
  %v = demi.transpose %y [0, 2, 1, 3] : !heads -> !q
  %eight = demi.constant dense<8.0> : !s
  %0 = demi.matmul %q, %q {transpose_rhs} : !q, !q -> !s
  %1 = demi.binary div %0, %eight : !s
  %2 = demi.softmax %1 : !s
  %3 = demi.dropout %2 {ratio = 0.5 : f32, stream = 7} : !s
  %4 = demi.matmul %3, %v : !s, !q -> !q
  %5 = demi.transpose %4 [0, 2, 1, 3] : !q -> !heads
  return %5 : !heads
}

// CHECK-LABEL: @layers_share_one_small_bias
// CHECK:       demi.reduce max %arg1
// CHECK:       %[[BIAS:.*]] = demi.binary sub %arg1, {{.*}}demi.pin = "fp32"{{.*}} : tensor<2x1x1x4xf32>
// CHECK-NEXT:  %[[Y:.*]] = demi.attention {{.*}} bias %[[BIAS]]
// CHECK-NEXT:  demi.attention {{.*}}, %[[Y]] bias %[[BIAS]]
func.func @layers_share_one_small_bias(%q: !q, %row: !row) -> !q {
  %mask = demi.broadcast %row : !row -> !s
  %0 = demi.matmul %q, %q {transpose_rhs} : !q, !q -> !s
  %1 = demi.binary add %0, %mask : !s
  %2 = demi.softmax %1 : !s
  %3 = demi.matmul %2, %q : !s, !q -> !q
  %4 = demi.matmul %q, %q {transpose_rhs} : !q, !q -> !s
  %5 = demi.binary add %mask, %4 : !s
  %6 = demi.softmax %5 : !s
  %7 = demi.matmul %6, %3 : !s, !q -> !q
  return %7 : !q
}

!long = tensor<2048x8xf32>
!square = tensor<2048x2048xf32>

// CHECK-LABEL: @a_causal_mask_too_large_to_fold
// CHECK-NOT:   demi.compare
// CHECK:       demi.attention %{{[0-9]+}}, %{{[0-9]+}}, %{{[0-9]+}} {causal
func.func @a_causal_mask_too_large_to_fold(%q: !long) -> !long {
  %query = demi.iota axis 0 : tensor<2048x2048xi64>
  %key = demi.iota axis 1 : tensor<2048x2048xi64>
  %seen = demi.compare le %key, %query : tensor<2048x2048xi64>
  %hidden = demi.constant dense<-1.0e9> : !square
  %0 = demi.matmul %q, %q {transpose_rhs} : !long, !long -> !square
  %1 = demi.select %seen, %0, %hidden : !square
  %2 = demi.softmax %1 : !square
  %3 = demi.matmul %2, %q : !square, !long -> !long
  return %3 : !long
}

// CHECK-LABEL: @a_select_that_hides_nothing
// CHECK-NOT:   demi.attention
func.func @a_select_that_hides_nothing(%q: !q, %seen: tensor<2x3x4x4xi1>) -> !q {
  %low = demi.constant dense<-5.0> : !s
  %0 = demi.matmul %q, %q {transpose_rhs} : !q, !q -> !s
  %1 = demi.select %seen, %0, %low : !s
  %2 = demi.softmax %1 : !s
  %3 = demi.matmul %2, %q : !s, !q -> !q
  return %3 : !q
}

// CHECK-LABEL: @a_bias_that_is_trained
// CHECK-NOT:   demi.attention
func.func @a_bias_that_is_trained(%q: !q) -> !q attributes {demi.entry = "train"} {
  %bias = demi.read @slopes : !s
  %0 = demi.matmul %q, %q {transpose_rhs} : !q, !q -> !s
  %1 = demi.binary add %0, %bias : !s
  %2 = demi.softmax %1 : !s
  %3 = demi.matmul %2, %q : !s, !q -> !q
  return %3 : !q
}

// CHECK-LABEL: @probabilities_with_another_reader
// CHECK-NOT:   demi.attention
func.func @probabilities_with_another_reader(%q: !q) -> (!q, !s) {
  %0 = demi.matmul %q, %q {transpose_rhs} : !q, !q -> !s
  %1 = demi.softmax %0 : !s
  %2 = demi.matmul %1, %q : !s, !q -> !q
  return %2, %1 : !q, !s
}

// CHECK-LABEL: @a_pinned_softmax
// CHECK-NOT:   demi.attention
func.func @a_pinned_softmax(%q: !q) -> !q {
  %0 = demi.matmul %q, %q {transpose_rhs} : !q, !q -> !s
  %1 = demi.softmax %0 {demi.pin = "fp32"} : !s
  %2 = demi.matmul %1, %q : !s, !q -> !q
  return %2 : !q
}

// CHECK-LABEL: @values_too_large_for_fp16
// CHECK-NOT:   demi.attention
func.func @values_too_large_for_fp16(%q: !q) -> !q {
  %large = demi.constant dense<1.0e6> : !q
  %v = demi.binary mul %q, %large : !q
  %0 = demi.matmul %q, %q {transpose_rhs} : !q, !q -> !s
  %1 = demi.softmax %0 : !s
  %2 = demi.matmul %1, %v : !s, !q -> !q
  return %2 : !q
}

// CHECK-LABEL: @heads_of_four_features
// CHECK-NOT:   demi.attention
func.func @heads_of_four_features(%q: !s) -> !s {
  %0 = demi.matmul %q, %q {transpose_rhs} : !s, !s -> !s
  %1 = demi.softmax %0 : !s
  %2 = demi.matmul %1, %q : !s, !s -> !s
  return %2 : !s
}

!q64 = tensor<2x64x8xf32>
!s64 = tensor<2x64x64xf32>

// CHECK-LABEL: @cudnn_miscomputes_the_gradient_of_64_masked_keys
// CHECK-NOT:   demi.attention
func.func @cudnn_miscomputes_the_gradient_of_64_masked_keys(%q: !q64, %mask: !s64) -> !q64
    attributes {demi.entry = "train"} {
  %0 = demi.matmul %q, %q {transpose_rhs} : !q64, !q64 -> !s64
  %1 = demi.binary add %0, %mask : !s64
  %2 = demi.softmax %1 : !s64
  %3 = demi.matmul %2, %q : !s64, !q64 -> !q64
  return %3 : !q64
}

// CHECK-LABEL: @but_not_their_forward_pass
// CHECK:       demi.attention
func.func @but_not_their_forward_pass(%q: !q64, %mask: !s64) -> !q64 {
  %0 = demi.matmul %q, %q {transpose_rhs} : !q64, !q64 -> !s64
  %1 = demi.binary add %0, %mask : !s64
  %2 = demi.softmax %1 : !s64
  %3 = demi.matmul %2, %q : !s64, !q64 -> !q64
  return %3 : !q64
}

// CHECK-LABEL: @in_training_each_query_has_its_own_bias
// CHECK:       demi.attention {{.*}} tensor<2x1x4x4xf32>) ->
func.func @in_training_each_query_has_its_own_bias(%q: tensor<2x3x4x8xf32>, %mask: tensor<2x1x1x4xf32>)
    -> tensor<2x3x4x8xf32> attributes {demi.entry = "train"} {
  %0 = demi.matmul %q, %q {transpose_rhs} : tensor<2x3x4x8xf32>, tensor<2x3x4x8xf32> -> tensor<2x3x4x4xf32>
  %1 = demi.broadcast %mask : tensor<2x1x1x4xf32> -> tensor<2x3x4x4xf32>
  %2 = demi.binary add %0, %1 : tensor<2x3x4x4xf32>
  %3 = demi.softmax %2 : tensor<2x3x4x4xf32>
  %4 = demi.matmul %3, %q : tensor<2x3x4x4xf32>, tensor<2x3x4x8xf32> -> tensor<2x3x4x8xf32>
  return %4 : tensor<2x3x4x8xf32>
}
