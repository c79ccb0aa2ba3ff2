// RUN: demi-opt %s --demi-attach-loss="label-smoothing=0.1" --demi-pad-products | FileCheck %s

!x = tensor<512x64xf32>
!w = tensor<64x50257xf32>
!logits = tensor<512x50257xf32>

// Cross-entropy hides the padding behind -inf, which smoothing must not sum.
// CHECK:     %[[P:.*]] = demi.matmul {{.*}} -> tensor<512x50304xf32>
// CHECK:     %[[CLASSES:.*]] = demi.slice %[[P]] {{.*}} -> tensor<512x50257xf32>
// CHECK:     demi.cross_entropy {{.*}} tensor<512x50304xf32>
// CHECK:     demi.binary mul %[[CLASSES]]
func.func @train(%x: !x, %w: !w) -> (!logits {demi.name = "y"}) attributes {demi.entry = "train"} {
  %0 = demi.matmul %x, %w : !x, !w -> !logits
  return %0 : !logits
}
