// RUN: demi-opt %s --demi-eliminate-casts | FileCheck %s

!full = tensor<4xf32>
!half = tensor<4xf16>

// CHECK-LABEL: @a_planned_round_trip_goes
// CHECK-NEXT:  return %arg0
func.func @a_planned_round_trip_goes(%x: !full) -> !full {
  %0 = demi.cast planned %x : !full -> !half
  %1 = demi.cast planned %0 : !half -> !full
  return %1 : !full
}

// CHECK-LABEL: @the_models_own_stays
// CHECK-COUNT-2: demi.cast
func.func @the_models_own_stays(%x: !full) -> !full {
  %0 = demi.cast %x : !full -> !half
  %1 = demi.cast %0 : !half -> !full
  return %1 : !full
}

// CHECK-LABEL: @readers_share_one_cast
// CHECK-NEXT:  %[[H:.*]] = demi.cast
// CHECK-NEXT:  return %[[H]], %[[H]]
func.func @readers_share_one_cast(%x: !full) -> (!half, !half) {
  %0 = demi.cast planned %x : !full -> !half
  %1 = demi.cast planned %x : !full -> !half
  return %0, %1 : !half, !half
}

// CHECK-LABEL: @only_an_exact_splat_folds
// CHECK-DAG:   %[[EXACT:.*]] = demi.constant dense<5.000000e-01> : tensor<4xf16>
// CHECK-DAG:   %[[OTHER:.*]] = demi.cast planned
// CHECK:       return %[[EXACT]], %[[OTHER]]
func.func @only_an_exact_splat_folds() -> (!half, !half) {
  %exact = demi.constant dense<0.5> : !full
  %other = demi.constant dense<0.1> : !full
  %0 = demi.cast planned %exact : !full -> !half
  %1 = demi.cast planned %other : !full -> !half
  return %0, %1 : !half, !half
}
