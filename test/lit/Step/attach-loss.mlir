// RUN: demi-opt %s --demi-attach-loss | FileCheck %s --check-prefix=LAST
// RUN: demi-opt %s --demi-attach-loss="label-type=integer label-shape=8,5" | FileCheck %s --check-prefix=SECOND
// RUN: demi-opt %s --demi-attach-loss="label-type=float label-shape=8,3" | FileCheck %s --check-prefix=LAST
// RUN: demi-opt %s --demi-attach-loss="class-axis=1" | FileCheck %s --check-prefix=SECOND
// RUN: demi-opt %s --demi-attach-loss="label-type=float label-shape=8,3,5" | FileCheck %s --check-prefix=MSE
// RUN: demi-opt %s --demi-attach-loss="label-type=integer label-shape=8,3,5" | FileCheck %s --check-prefix=BCE
// RUN: demi-opt %s --demi-attach-loss="loss=output:y" | FileCheck %s --check-prefix=OWN
// RUN: not demi-opt %s --demi-attach-loss="loss=output:z" 2>&1 | FileCheck %s --check-prefix=MISSING
// RUN: not demi-opt %s --demi-attach-loss="label-type=integer label-shape=8,7" 2>&1 | FileCheck %s --check-prefix=MISFIT
// RUN: not demi-opt %s --demi-attach-loss="class-axis=3" 2>&1 | FileCheck %s --check-prefix=AXIS

// LAST:      demi.loss = "cross-entropy"
// LAST:      tensor<8x3xi64> {demi.declared_type = "int64", demi.name = "labels", demi.range = array<i64: 0, 4, -100>}
// LAST-SAME: "loss"{{.*}}"count"{{.*}}"correct"
// LAST:      demi.cross_entropy {{.*}} tensor<24x5xf32>

// SECOND: tensor<8x5xi64> {{.*}} array<i64: 0, 2, -100>
// SECOND: demi.transpose %arg0 [0, 2, 1]

// MSE:     demi.loss = "mse"
// MSE-NOT: "correct"
// MSE:     demi.binary sub %arg0, %arg1 {{.*}}demi.pin = "fp32"

// BCE: demi.loss = "bce"
// BCE: tensor<8x3x5xf32> {demi.declared_type = "float32", demi.name = "labels", demi.range = array<i64: 0, 1>}

// OWN:     demi.loss = "output:y"
// OWN-NOT: "labels"
// OWN:     demi.reduce sum %arg0

// MISSING: has no output 'z'
// MISSING: its outputs are 'y'
// MISFIT:  cross-entropy needs 'labels' of shape [8, 3], not [8, 7]
// AXIS:    the class axis cannot be 3
func.func @evaluate(%x: tensor<8x3x5xf32>) -> (tensor<8x3x5xf32> {demi.name = "y"})
    attributes {demi.entry = "evaluate"} {
  return %x : tensor<8x3x5xf32>
}
