// RUN: demi-opt %s --demi-fold-constants | FileCheck %s

demi.variable @frozen frozen "frozen" : tensor<2xf32> = dense<[4.0, 9.0]> : tensor<2xf32>
demi.variable @trained parameter "trained" : tensor<2xf32> = dense<[4.0, 9.0]> : tensor<2xf32>

// CHECK:       demi.variable @frozen
// CHECK-LABEL: @frozen_weights_fold_and_trained_ones_do_not
// CHECK-NEXT:  demi.constant dense<[2.000000e+00, 3.000000e+00]>
// CHECK-NEXT:  demi.read @trained
// CHECK-NEXT:  demi.unary sqrt
func.func @frozen_weights_fold_and_trained_ones_do_not() -> (tensor<2xf32>, tensor<2xf32>) {
  %0 = demi.read @frozen : tensor<2xf32>
  %1 = demi.unary sqrt %0 : tensor<2xf32>
  %2 = demi.read @trained : tensor<2xf32>
  %3 = demi.unary sqrt %2 : tensor<2xf32>
  return %1, %3 : tensor<2xf32>, tensor<2xf32>
}

// CHECK-LABEL: @a_mask_that_hides_nothing_vanishes_at_any_size
// CHECK-NEXT:  return %arg0
func.func @a_mask_that_hides_nothing_vanishes_at_any_size(%x: tensor<4096x4096xf32>) -> tensor<4096x4096xf32> {
  %position = demi.iota axis 1 : tensor<4096x4096xi64>
  %zero = demi.constant dense<0> : tensor<4096x4096xi64>
  %hidden = demi.compare lt %position, %zero : tensor<4096x4096xi64>
  %mask = demi.cast %hidden : tensor<4096x4096xi1> -> tensor<4096x4096xf32>
  %y = demi.binary add %x, %mask : tensor<4096x4096xf32>
  return %y : tensor<4096x4096xf32>
}

// CHECK-LABEL: @a_large_result_is_left_to_run_time
// CHECK:       demi.compare lt
func.func @a_large_result_is_left_to_run_time() -> tensor<1025x1024xi1> {
  %row = demi.iota axis 0 : tensor<1025x1024xi64>
  %column = demi.iota axis 1 : tensor<1025x1024xi64>
  %y = demi.compare lt %row, %column : tensor<1025x1024xi64>
  return %y : tensor<1025x1024xi1>
}

// CHECK-LABEL: @integer_division_never_traps
// CHECK-NEXT:  demi.constant dense<[0, -9223372036854775808, -3]>
func.func @integer_division_never_traps() -> tensor<3xi64> {
  %0 = demi.constant dense<[1, -9223372036854775808, -7]> : tensor<3xi64>
  %1 = demi.constant dense<[0, -1, 2]> : tensor<3xi64>
  %2 = demi.binary div %0, %1 : tensor<3xi64>
  return %2 : tensor<3xi64>
}

// CHECK-LABEL: @a_round_trip_through_half_rounds
// CHECK-NEXT:  demi.constant dense<[2.048000e+03, 0x7F800000]> : tensor<2xf32>
func.func @a_round_trip_through_half_rounds() -> tensor<2xf32> {
  %0 = demi.constant dense<[2049.0, 70000.0]> : tensor<2xf32>
  %1 = demi.cast %0 : tensor<2xf32> -> tensor<2xf16>
  %2 = demi.cast %1 : tensor<2xf16> -> tensor<2xf32>
  return %2 : tensor<2xf32>
}
