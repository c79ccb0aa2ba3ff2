// RUN: demi-opt %s --onnx-select-weights='freeze=layer\.\d\.w,bias$' --onnx-to-demi | FileCheck %s --check-prefix=FREEZE
// RUN: demi-opt %s --onnx-select-weights='trainable=layer freeze=bias' --onnx-lower | FileCheck %s --check-prefix=LAYER
// RUN: demi-opt %s --onnx-select-weights='trainable=keep,head' --onnx-lower | FileCheck %s --check-prefix=NAMED
// RUN: not demi-opt %s --onnx-select-weights='freeze=*.w' 2>&1 | FileCheck %s --check-prefix=INVALID
// RUN: not demi-opt %s --onnx-select-weights='trainable=head,lora' 2>&1 | FileCheck %s --check-prefix=ABSENT
// RUN: not demi-opt %s --onnx-select-weights='freeze=.' 2>&1 | FileCheck %s --check-prefix=NOTHING
// RUN: not demi-opt %s --onnx-select-weights='trainable=limit' 2>&1 | FileCheck %s --check-prefix=NOTHING

// A frozen weight is still read in each call, and a constant is still folded.
// FREEZE:      @[[W:.*]] frozen "layer.0.w" {{.*}} "it matches --freeze 'layer
// FREEZE-NEXT: @[[BIAS:.*]] frozen "layer.0.bias" {{.*}} "it matches --freeze 'bias$'"
// FREEZE-NEXT: frozen "layer.0.keep" {{.*}} "a mask"
// FREEZE:      parameter "head"
// FREEZE:      demi.read @[[W]]
// FREEZE-NEXT: demi.read @[[BIAS]]
// FREEZE-NEXT: demi.constant

// The name of a layer brings its scalars along, but not its masks.
// LAYER:      parameter "layer.0.w"
// LAYER-NEXT: frozen "layer.0.bias" {{.*}} "it matches --freeze 'bias'"
// LAYER-NEXT: frozen "layer.0.keep" {{.*}} "a mask"
// LAYER-NEXT: parameter "layer.0.gain"
// LAYER-NEXT: frozen "layer.0.limit"
// LAYER-NEXT: frozen "head" {{.*}} "it matches no --trainable"

// NAMED: parameter "layer.0.keep"
// NAMED: parameter "head"

// INVALID: error: --freeze '*.w' is not a valid regular expression
// ABSENT:  error: --trainable 'lora' matches no weight
// ABSENT:  note: the model's weights are 'layer.0.w', 'layer.0.bias',
// NOTHING: leave no weight to train
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<2x2xf32>
  %w = onnx.initializer "layer.0.w" = dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %bias = onnx.initializer "layer.0.bias" = dense<0.0> : tensor<2xf32>
  %keep = onnx.initializer "layer.0.keep" = dense<[[1.0, 0.0], [1.0, 1.0]]> : tensor<2x2xf32>
  %gain = onnx.initializer "layer.0.gain" = dense<2.0> : tensor<f32>
  %limit = onnx.initializer "layer.0.limit" = dense<3.0> : tensor<f32>
  %head = onnx.initializer "head" = dense<[1.0, 2.0]> : tensor<2xf32>
  %0 = onnx.node "Transpose"(%w)
  %1 = onnx.node "MatMul"(%x, %0)
  %2 = onnx.node "Mul"(%1, %keep)
  %3 = onnx.node "Sum"(%2, %bias, %gain, %head)
  %4 = onnx.node "Less"(%x, %limit)
  %5 = onnx.node "Where"(%4, %3, %x)
  onnx.output "y", %5
}
