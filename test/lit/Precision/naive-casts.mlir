// RUN: demi-opt %s --demi-plan-precision=precision=bf16 | FileCheck %s

!t = tensor<4x4xf32>

// CHECK-LABEL: @every_border_gets_a_cast
// CHECK-COUNT-2: demi.cast planned {{.*}} -> tensor<4x4xbf16>
// CHECK-NEXT:  demi.matmul {{.*}} -> tensor<4x4xbf16>
// CHECK-NEXT:  %[[WIDE:.*]] = demi.cast planned {{.*}} -> tensor<4x4xf32>
// CHECK-NEXT:  demi.cast planned %[[WIDE]]
// CHECK-NEXT:  demi.cast planned %arg1
// CHECK-NEXT:  demi.matmul
// CHECK-NEXT:  demi.cast planned {{.*}} -> tensor<4x4xf32>
func.func @every_border_gets_a_cast(%x: !t, %y: !t) -> !t {
  %0 = demi.matmul %x, %y : !t, !t -> !t
  %1 = demi.matmul %0, %y : !t, !t -> !t
  return %1 : !t
}
