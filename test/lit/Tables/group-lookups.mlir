// RUN: demi-opt %s --demi-check-indices --demi-group-lookups | FileCheck %s

!ids = tensor<2x4xi64>
!column = tensor<2x1xi64>
!rows = tensor<2x1x8xf32>
!half = tensor<2x1x8xf16>

demi.variable @t0 parameter "t0" : tensor<50x8xf32>
demi.variable @t1 parameter "t1" : tensor<60x8xf32>
demi.variable @t2 parameter "t2" : tensor<70x8xf32>
demi.variable @t3 parameter "t3" : tensor<80x8xf32>

// CHECK-LABEL: @joined_tables_share_a_check_and_a_lookup
// CHECK-SAME:  {demi.index_check = [50, 60, 70, 80], demi.name = ["n0", "n1", "n2", "n3"]}
// CHECK-NOT:   demi.gather
// CHECK:       demi.lookup {{.*}} -> tensor<4x2x8xf16>
// CHECK-NOT:   demi.gather
// CHECK:       demi.concat %arg1, %{{[0-9]+}} axis 1
func.func @joined_tables_share_a_check_and_a_lookup(%ids: !ids, %x: !half) -> tensor<2x5x8xf16> {
  %t0 = demi.read @t0 : tensor<50x8xf32>
  %i0 = demi.slice %ids from [0, 0] by [1, 1] : !ids -> !column
  %r0 = demi.gather %t0[%i0] axis 0 : tensor<50x8xf32>, !column -> !rows loc("n0"("Gather"))
  %h0 = demi.cast planned %r0 : !rows -> !half
  %t1 = demi.read @t1 : tensor<60x8xf32>
  %i1 = demi.slice %ids from [0, 1] by [1, 1] : !ids -> !column
  %r1 = demi.gather %t1[%i1] axis 0 : tensor<60x8xf32>, !column -> !rows loc("n1"("Gather"))
  %h1 = demi.cast planned %r1 : !rows -> !half
  %t2 = demi.read @t2 : tensor<70x8xf32>
  %i2 = demi.slice %ids from [0, 2] by [1, 1] : !ids -> !column
  %r2 = demi.gather %t2[%i2] axis 0 : tensor<70x8xf32>, !column -> !rows loc("n2"("Gather"))
  %h2 = demi.cast planned %r2 : !rows -> !half
  %t3 = demi.read @t3 : tensor<80x8xf32>
  %i3 = demi.slice %ids from [0, 3] by [1, 1] : !ids -> !column
  %r3 = demi.gather %t3[%i3] axis 0 : tensor<80x8xf32>, !column -> !rows loc("n3"("Gather"))
  %h3 = demi.cast planned %r3 : !rows -> !half
  %all = demi.concat %x, %h0, %h1, %h2, %h3 axis 1 : !half, !half, !half, !half, !half -> tensor<2x5x8xf16>
  return %all : tensor<2x5x8xf16>
}

// CHECK-LABEL: @a_few_stay_fused
// CHECK-SAME:  demi.index_check = 50 : i64
// CHECK-NOT:   demi.lookup
func.func @a_few_stay_fused(%ids: !ids) -> tensor<2x2x8xf32> {
  %t0 = demi.read @t0 : tensor<50x8xf32>
  %i0 = demi.slice %ids from [0, 0] by [1, 1] : !ids -> !column
  %r0 = demi.gather %t0[%i0] axis 0 : tensor<50x8xf32>, !column -> !rows loc("n0"("Gather"))
  %t1 = demi.read @t1 : tensor<60x8xf32>
  %i1 = demi.slice %ids from [0, 1] by [1, 1] : !ids -> !column
  %r1 = demi.gather %t1[%i1] axis 0 : tensor<60x8xf32>, !column -> !rows loc("n1"("Gather"))
  %all = demi.concat %r0, %r1 axis 1 : !rows, !rows -> tensor<2x2x8xf32>
  return %all : tensor<2x2x8xf32>
}
