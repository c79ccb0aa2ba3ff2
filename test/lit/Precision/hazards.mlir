// RUN: demi-opt %s --demi-plan-precision=precision=fp16 | FileCheck %s --check-prefixes=CHECK,FP16
// RUN: demi-opt %s --demi-plan-precision=precision=bf16 | FileCheck %s --check-prefixes=CHECK,BF16
// Each op in question lies between products, where it would follow them.

!t = tensor<2x2xf32>
demi.variable @w parameter "w" : !t = dense<0.5> : !t
demi.variable @huge parameter "huge" : !t = dense<[[1.0, 1.0e5], [0.0, 2.0]]> : !t

// CHECK-LABEL: @an_ordinary_constant
// CHECK:       demi.binary add {{.*}}f16>
func.func @an_ordinary_constant(%x: !t) -> !t {
  %c = demi.constant dense<[[0.0, 3.0], [0.0, 0xFF800000]]> : !t
  %0 = demi.matmul %x, %x : !t, !t -> !t
  %1 = demi.binary add %0, %c : !t
  %2 = demi.matmul %1, %x : !t, !t -> !t
  return %2 : !t
}

// FP32's lowest value rounds to -inf in BF16 too. The softmax ends the hazard.
// CHECK-LABEL: @a_mask
// CHECK:       demi.binary add {{.*}}"proved"{{.*}}near 3.4e+38, too large for {{.*}}f32>
// CHECK:       demi.matmul {{.*}}f16>{{$}}
func.func @a_mask(%x: !t) -> !t {
  %c = demi.constant dense<[[0.0, -3.40282347E+38], [0.0, 0.0]]> : !t
  %0 = demi.matmul %x, %x : !t, !t -> !t
  %1 = demi.binary add %0, %c : !t
  %2 = demi.softmax %1 : !t
  %3 = demi.matmul %2, %x : !t, !t -> !t
  return %3 : !t
}

// CHECK-LABEL: @a_tiny_scale
// FP16:        demi.binary mul {{.*}}near 1e-07, too small for FP16{{.*}}f32>
// FP16-NEXT:   demi.matmul {{.*}} -> tensor<2x2xf32>
// BF16:        demi.binary mul {{.*}}bf16>
func.func @a_tiny_scale(%x: !t) -> !t {
  %c = demi.constant dense<1.0e-7> : !t
  %0 = demi.matmul %x, %x : !t, !t -> !t
  %1 = demi.binary mul %0, %c : !t
  %2 = demi.matmul %1, %x : !t, !t -> !t
  return %2 : !t
}

// CHECK-LABEL: @a_weight_out_of_range
// FP16:        demi.matmul {{.*}}near 1e+05, too large for FP16{{.*}} -> tensor<2x2xf32>
// BF16:        demi.matmul {{.*}} -> tensor<2x2xbf16>
func.func @a_weight_out_of_range(%x: !t) -> !t {
  %w = demi.read @huge : !t
  %0 = demi.matmul %x, %w : !t, !t -> !t
  return %0 : !t
}

// CHECK-LABEL: @one_minus_p_before_a_logarithm
// CHECK:       demi.unary sigmoid {{.*}}magnifies rounding errors{{.*}}f32>
// CHECK:       demi.binary sub {{.*}}magnifies rounding errors{{.*}}f32>
func.func @one_minus_p_before_a_logarithm(%x: !t) -> (!t, !t) {
  %one = demi.constant dense<1.0> : !t
  %0 = demi.matmul %x, %x : !t, !t -> !t
  %p = demi.unary sigmoid %0 : !t
  %1 = demi.binary sub %one, %p : !t
  %2 = demi.unary log %1 : !t
  %3 = demi.matmul %1, %p : !t, !t -> !t
  return %2, %3 : !t, !t
}

// A pattern is no proof, so the product after it is half.
// CHECK-LABEL: @a_square
// CHECK:       demi.binary mul {{.*}}squares{{.*}}f32>
// CHECK:       demi.matmul {{.*}}f16>{{$}}
func.func @a_square(%x: !t) -> !t {
  %0 = demi.matmul %x, %x : !t, !t -> !t
  %1 = demi.binary mul %0, %0 : !t
  %2 = demi.matmul %1, %x : !t, !t -> !t
  return %2 : !t
}

// CHECK-LABEL: @positions_times_frequencies
// CHECK:       demi.matmul {{.*}}only positions and constants{{.*}} -> tensor<2x2xf32>
// CHECK:       demi.matmul {{.*}}f16>{{$}}
func.func @positions_times_frequencies(%i: tensor<2x2xi64>) -> (!t, !t) {
  %frequencies = demi.constant dense<[[1.0, 0.1], [0.01, 0.001]]> : !t
  %w = demi.read @w : !t
  %positions = demi.cast %i : tensor<2x2xi64> -> !t
  %0 = demi.matmul %positions, %frequencies : !t, !t -> !t
  %1 = demi.matmul %positions, %w : !t, !t -> !t
  return %0, %1 : !t, !t
}

// CHECK-LABEL: @a_residual_stream
// CHECK:       demi.binary add {{.*}}f16>
// CHECK:       demi.binary add {{.*}}running sum{{.*}}f32>
func.func @a_residual_stream(%x: !t) -> !t {
  %0 = demi.matmul %x, %x : !t, !t -> !t
  %1 = demi.matmul %0, %x : !t, !t -> !t
  %2 = demi.binary add %0, %1 : !t
  %3 = demi.matmul %2, %x : !t, !t -> !t
  %4 = demi.binary add %2, %3 : !t
  %5 = demi.matmul %4, %x : !t, !t -> !t
  %6 = demi.binary add %4, %5 : !t
  %7 = demi.matmul %6, %x : !t, !t -> !t
  return %7 : !t
}

// CHECK-LABEL: @a_norm_spelled_as_a_product
// CHECK:       demi.matmul {{.*}}f16>{{$}}
// CHECK:       demi.matmul {{.*}}it sums squares{{.*}} -> tensor<2x2xf32>
func.func @a_norm_spelled_as_a_product(%x: !t) -> !t {
  %0 = demi.matmul %x, %x : !t, !t -> !t
  %1 = demi.transpose %0 [1, 0] : !t -> !t
  %2 = demi.matmul %0, %1 : !t, !t -> !t
  %3 = demi.unary sqrt %2 : !t
  return %3 : !t
}

// CHECK-LABEL: @a_long_sum_spelled_as_a_product
// FP16:        demi.matmul {{.*}}near 8.2e+03, too large for FP16{{.*}} -> tensor<2x1xf32>
// BF16:        demi.matmul {{.*}} -> tensor<2x1xbf16>
func.func @a_long_sum_spelled_as_a_product(%x: tensor<2x8192xf32>) -> tensor<2x1xf32> {
  %ones = demi.constant dense<1.0> : tensor<8192x1xf32>
  %0 = demi.matmul %x, %ones : tensor<2x8192xf32>, tensor<8192x1xf32> -> tensor<2x1xf32>
  return %0 : tensor<2x1xf32>
}

// CHECK-LABEL: @a_weight_that_only_just_fits
// FP16:        demi.matmul {{.*}}too large for FP16{{.*}} -> tensor<2x2xf32>
func.func @a_weight_that_only_just_fits(%x: !t) -> !t {
  %w = demi.constant dense<[[6.0e4, 1.0], [0.0, 2.0]]> : !t
  %0 = demi.matmul %x, %w : !t, !t -> !t
  return %0 : !t
}
