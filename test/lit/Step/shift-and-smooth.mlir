// RUN: demi-opt %s --demi-attach-loss="shift-labels" | FileCheck %s --check-prefix=SHIFT
// RUN: demi-opt %s --demi-attach-loss="label-smoothing=0.25" | FileCheck %s --check-prefix=SMOOTH
// RUN: demi-opt %s --demi-attach-loss | FileCheck %s --check-prefix=PLAIN
// RUN: not demi-opt %s --demi-attach-loss="shift-labels loss=mse" 2>&1 | FileCheck %s --check-prefix=MSE

// The labels move, and the logits are only reshaped.
// SHIFT:     %[[TAIL:.*]] = demi.slice %arg1 {{.*}} tensor<8x2xi64>
// SHIFT:     demi.concat %[[TAIL]]
// SHIFT:     %[[ROWS:.*]] = demi.reshape %arg0
// SHIFT:     demi.cross_entropy %[[ROWS]], {{.*}} tensor<24x4xf32>

// SMOOTH:     demi.cross_entropy
// SMOOTH-NOT: softmax
// SMOOTH-DAG: dense<1.875000e-01>
// SMOOTH-DAG: dense<-6.250000e-02>
// SMOOTH-NOT: softmax

// PLAIN-NOT: demi.slice
// PLAIN:     demi.cross_entropy
// PLAIN-NOT: demi.binary mul

// MSE: has the loss mse, but --shift-labels applies only to --loss cross-entropy
func.func @train(%x: tensor<8x3x4xf32>) -> (tensor<8x3x4xf32> {demi.name = "y"})
    attributes {demi.entry = "train"} {
  return %x : tensor<8x3x4xf32>
}
