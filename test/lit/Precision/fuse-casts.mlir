// RUN: demi-opt %s --demi-fuse-casts | FileCheck %s

!full = tensor<4x4xf32>
!half = tensor<4x4xf16>

// CHECK:     @w.half half_copy "w.half" : tensor<4x4xf16>
// CHECK-NOT: half_copy
demi.variable @w parameter "w" : !full
demi.variable @bias parameter "bias" : !full

// CHECK-LABEL: @a_write_refreshes_the_half_copy
// CHECK-NEXT:  %[[W:.*]] = demi.read @w.half
// CHECK-NEXT:  demi.matmul %arg0, %[[W]]
// CHECK-NEXT:  demi.write @w, %arg1
// CHECK-NEXT:  %[[H:.*]] = demi.cast planned %arg1
// CHECK-NEXT:  demi.write @w.half, %[[H]]
func.func @a_write_refreshes_the_half_copy(%x: !half, %new: !full) -> !half {
  %w = demi.read @w : !full
  %h = demi.cast planned %w : !full -> !half
  %0 = demi.matmul %x, %h : !half, !half -> !half
  demi.write @w, %new : !full
  return %0 : !half
}

// CHECK-LABEL: @a_kernel_reads_the_master_weight
// CHECK-NEXT:  demi.read @bias :
func.func @a_kernel_reads_the_master_weight(%x: !half) -> !half {
  %b = demi.read @bias : !full
  %h = demi.cast planned %b : !full -> !half
  %0 = demi.binary add %x, %h : !half
  return %0 : !half
}

// CHECK-LABEL: @a_weight_gradient_leaves_its_product_in_fp32
// CHECK-NEXT:  %[[G:.*]] = demi.matmul {{.*}} -> tensor<4x4xf32>
// CHECK-NEXT:  return %[[G]]
func.func @a_weight_gradient_leaves_its_product_in_fp32(%x: !half) -> !full {
  %0 = demi.matmul %x, %x {demi.weight_gradient} : !half, !half -> !half
  %1 = demi.cast planned %0 : !half -> !full
  return %1 : !full
}

// CHECK-LABEL: @an_activation_is_rounded
// CHECK-NEXT:  demi.matmul {{.*}} -> tensor<4x4xf16>
func.func @an_activation_is_rounded(%x: !half) -> !full {
  %0 = demi.matmul %x, %x : !half, !half -> !half
  %1 = demi.cast planned %0 : !half -> !full
  return %1 : !full
}

// CHECK-LABEL: @prepare() attributes {demi.entry = "prepare"}
// CHECK-NEXT:  %[[W:.*]] = demi.read @w :
// CHECK-NEXT:  %[[H:.*]] = demi.cast planned %[[W]]
// CHECK-NEXT:  demi.write @w.half, %[[H]]
