// RUN: demi-opt %s --demi-check-indices | FileCheck %s

!ids = tensor<2xi64>
!rows = tensor<2x4xf32>

// CHECK-LABEL: @an_input_gets_the_range_of_its_smallest_table
// CHECK-SAME:  demi.range = array<i64: -7, 6>
// CHECK-NOT:   demi.index_check
func.func @an_input_gets_the_range_of_its_smallest_table(%a: tensor<7x4xf32>, %b: tensor<9x4xf32>, %i: !ids) -> (!rows, !rows) {
  %0 = demi.gather %a[%i] axis 0 : tensor<7x4xf32>, !ids -> !rows
  %1 = demi.gather %b[%i] axis 0 : tensor<9x4xf32>, !ids -> !rows
  return %0, %1 : !rows, !rows
}

// CHECK-LABEL: @computed_indices_get_a_check
// CHECK-SAME:  tensor<f32> {demi.index_check = 7 : i64, demi.name = "lookup"}
// CHECK:       demi.reduce max
func.func @computed_indices_get_a_check(%a: tensor<7x4xf32>, %i: !ids) -> !rows {
  %twice = demi.binary add %i, %i : !ids
  %0 = demi.gather %a[%twice] axis 0 : tensor<7x4xf32>, !ids -> !rows loc("lookup"("Gather"))
  return %0 : !rows
}

// CHECK-LABEL: @good_constants_need_none
// CHECK-NOT:   demi.index_check
func.func @good_constants_need_none(%a: tensor<7x4xf32>) -> !rows {
  %i = demi.constant dense<[-7, 6]> : !ids
  %0 = demi.gather %a[%i] axis 0 : tensor<7x4xf32>, !ids -> !rows
  return %0 : !rows
}
