// RUN: demi-opt %s --demi-recompute | FileCheck %s

!t = tensor<16x64x1xf32>
!h = tensor<16x64x1xbf16>
!r = tensor<16x1x1xf32>
// Backward is what depends on this.
demi.variable @scale control "loss_scale" : !t

// CHECK-LABEL: @a_sigmoid_is_computed_from_what_is_kept_anyway
// CHECK-SAME:  demi.recomputed = ["gate"]
// CHECK:       demi.fusion map[1, 1024] (%arg0) {{.*}} -> tensor<16x64x1xf32> {
// CHECK:       demi.fusion map[1, 1024] (%{{[0-9]+}}, %arg0)
// CHECK:       demi.unary sigmoid
func.func @a_sigmoid_is_computed_from_what_is_kept_anyway(%x: !t) -> (!t, !t) attributes {demi.entry = "train"} {
  %s, %y = demi.fusion map[1, 1024](%x) : (!t) -> (!t, !t) {
  ^bb0(%a: !t):
    %0 = demi.unary sigmoid %a : !t loc("gate"("Sigmoid"))
    %1 = demi.binary mul %a, %0 : !t
    demi.yield %0, %1 : !t, !t
  }
  %scale = demi.read @scale : !t
  %g = demi.fusion map[1, 1024](%scale, %s, %x) : (!t, !t, !t) -> !t {
  ^bb0(%a: !t, %b: !t, %c: !t):
    %0 = demi.binary mul %a, %b : !t
    %1 = demi.binary mul %0, %c : !t
    demi.yield %1 : !t
  }
  return %y, %g : !t, !t
}

// CHECK-LABEL: @but_not_a_sine_which_costs_more_than_its_bytes
// CHECK:       demi.unary sin
// CHECK:       demi.read
// CHECK-NOT:   demi.unary sin
func.func @but_not_a_sine_which_costs_more_than_its_bytes(%x: !t) -> !t attributes {demi.entry = "train"} {
  %s = demi.fusion map[1, 1024](%x) : (!t) -> !t {
  ^bb0(%a: !t):
    %0 = demi.unary sin %a : !t
    demi.yield %0 : !t
  }
  %scale = demi.read @scale : !t
  %g = demi.fusion map[1, 1024](%scale, %s, %x) : (!t, !t, !t) -> !t {
  ^bb0(%a: !t, %b: !t, %c: !t):
    %0 = demi.binary mul %a, %b : !t
    %1 = demi.binary mul %0, %c : !t
    demi.yield %1 : !t
  }
  return %g : !t
}

// CHECK-LABEL: @nor_a_sum_whose_terms_are_more_to_load
// CHECK:       demi.binary add
// CHECK:       demi.read
// CHECK-NOT:   demi.binary add
func.func @nor_a_sum_whose_terms_are_more_to_load(%x: !t, %y: !t) -> !t attributes {demi.entry = "train"} {
  %s = demi.fusion map[1, 1024](%x, %y) : (!t, !t) -> !t {
  ^bb0(%a: !t, %b: !t):
    %0 = demi.binary add %a, %b : !t
    demi.yield %0 : !t
  }
  %scale = demi.read @scale : !t
  %g = demi.fusion map[1, 1024](%scale, %s) : (!t, !t) -> !t {
  ^bb0(%a: !t, %b: !t):
    %0 = demi.binary mul %a, %b : !t
    demi.yield %0 : !t
  }
  return %g : !t
}

// CHECK-LABEL: @a_row_kernel_stores_its_statistic_and_the_copy_rounds_too
// CHECK:       %[[MOST:.*]] = demi.fusion row{{.*}} -> tensor<16x1x1xf32> {
// CHECK:       demi.fusion map[1, 1024] (%{{[0-9]+}}, %arg0, %[[MOST]])
// CHECK-NOT:   demi.block_reduce
// CHECK:       demi.binary sub
// CHECK-NEXT:  demi.cast planned {{.*}} -> tensor<16x64x1xbf16>
func.func @a_row_kernel_stores_its_statistic_and_the_copy_rounds_too(%x: !t) -> !t attributes {demi.entry = "train"} {
  %u = demi.fusion row[16, 64](%x) : (!t) -> !h {
  ^bb0(%a: !t):
    %0 = demi.block_reduce max %a : !t -> !r
    %1 = demi.broadcast %0 : !r -> !t
    %2 = demi.binary sub %a, %1 : !t
    %3 = demi.cast planned %2 : !t -> !h
    demi.yield %3 : !h
  }
  %scale = demi.read @scale : !t
  %g = demi.fusion map[1, 1024](%scale, %u, %x) : (!t, !h, !t) -> !t {
  ^bb0(%a: !t, %b: !h, %c: !t):
    %0 = demi.cast planned %b : !h -> !t
    %1 = demi.binary mul %a, %0 : !t
    %2 = demi.binary mul %1, %c : !t
    demi.yield %2 : !t
  }
  return %g : !t
}
