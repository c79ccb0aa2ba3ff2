// RUN: demi-opt %s --demi-compact-gradients | FileCheck %s
// RUN: demi-opt %s --demi-compact-gradients=gpu | FileCheck %s --check-prefix=GPU

// On a GPU none of these saves as much as two launches cost.
// GPU-NOT: demi.number_rows

!ids = tensor<6xi64>
!updates = tensor<6x16xf32>
!large = tensor<900x16xf32>
!small = tensor<7x16xf32>

// CHECK-LABEL: @a_large_table_has_a_compact_gradient
// CHECK:       %[[NUMBERS:.*]] = demi.number_rows {{.*}} -> tensor<900xi64>
// CHECK:       %[[PLACES:.*]] = demi.lookup %[[NUMBERS]][
// CHECK:       %[[SUMS:.*]] = demi.scatter_add %{{.*}}[%[[PLACES]]] {{.*}} -> tensor<7x16xf32>
// CHECK:       demi.gather %[[SUMS]][%[[NUMBERS]]] axis 0 {demi.spreads}
func.func @a_large_table_has_a_compact_gradient(%u: !updates, %i: !ids) -> (!large {demi.gradient = @w}) {
  %0 = demi.scatter_add %u[%i] axis 0 : !updates, !ids -> !large
  return %0 : !large
}

// The norm must then read the sum.
// CHECK-LABEL: @a_tied_table_adds_it_to_the_rest
// CHECK:       %[[SPREAD:.*]] = demi.gather {{.*}} axis 0 :
// CHECK:       demi.binary add %[[SPREAD]], %arg2
func.func @a_tied_table_adds_it_to_the_rest(%u: !updates, %i: !ids, %g: !large) -> (!large {demi.gradient = @w}) {
  %0 = demi.scatter_add %u[%i] axis 0 : !updates, !ids -> !large
  %1 = demi.binary add %g, %0 : !large
  return %1 : !large
}

// CHECK-LABEL: @a_small_table_stays_dense_with_one_scatter
// CHECK-NOT:   demi.number_rows
// CHECK:       %[[SUMS:.*]] = demi.scatter_add {{.*}} tensor<12xi64> -> tensor<7x16xf32>
// CHECK-NEXT:  return %[[SUMS]]
func.func @a_small_table_stays_dense_with_one_scatter(%u: !updates, %i: !ids, %j: !ids) -> (!small {demi.gradient = @w}) {
  %0 = demi.scatter_add %u[%i] axis 0 : !updates, !ids -> !small
  %1 = demi.scatter_add %u[%j] axis 0 : !updates, !ids -> !small
  %2 = demi.binary add %0, %1 : !small
  return %2 : !small
}

// CHECK-LABEL: @only_gradients_of_weights
// CHECK-NOT:   demi.number_rows
func.func @only_gradients_of_weights(%u: !updates, %i: !ids) -> !large {
  %0 = demi.scatter_add %u[%i] axis 0 : !updates, !ids -> !large
  return %0 : !large
}
