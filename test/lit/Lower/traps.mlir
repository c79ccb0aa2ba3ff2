// RUN: demi-opt %s --split-input-file --verify-diagnostics --onnx-warn-of-traps -o /dev/null

// expected-warning @+2 {{merged weights whose values were equal, which now train as one: 'first.bias'}}
// expected-note @+1 {{dynamo=False, training=torch.onnx.TrainingMode.TRAINING, do_constant_folding=False)}}
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<2xf32>
  %first = onnx.initializer "first.bias" = dense<0.0> : tensor<2xf32>
  %second = onnx.node "Identity"(%first)
  %0 = onnx.node "Sum"(%x, %first, %second)
  onnx.output "y", %0
}

// -----

// A fresh batch norm's gain is its variance.
// expected-warning-re @+2 {{merged weights whose values were equal, which now train as one: 'norm.weight'{{$}}}}
// expected-note @+1 {{export with}}
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<4x2xf32>
  %gain = onnx.initializer "norm.weight" = dense<1.0> : tensor<2xf32>
  %bias = onnx.initializer "norm.bias" = dense<0.5> : tensor<2xf32>
  %mean = onnx.initializer "norm.running_mean" = dense<0.0> : tensor<2xf32>
  %variance = onnx.node "Identity"(%gain)
  %0 = onnx.node "BatchNormalization"(%x, %gain, %bias, %mean, %variance) {training_mode = 1 : i64}
  onnx.output "y", %0
}

// -----

// Only one of the tables has a transposed copy.
// expected-warning @+3 {{names that PyTorch cannot load: 'val_7'}}
// expected-warning-re @+2 {{untied weights from their transposes, which now train apart: 'words'{{$}}}}
// expected-note @+1 {{dynamo=True, optimize=False)}}
onnx.graph opset 20 {
  %ids = onnx.input "ids" : tensor<3xi64>
  %words = onnx.initializer "words" {kind = "PARAMETER"} = dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %kinds = onnx.initializer "kinds" {kind = "PARAMETER"} = dense<[[1.0, 2.0], [3.0, 5.0]]> : tensor<2x2xf32>
  %head = onnx.initializer "val_7" = dense<[[1.0, 3.0], [2.0, 4.0]]> : tensor<2x2xf32>
  %0 = onnx.node "Gather"(%words, %ids)
  %1 = onnx.node "Gather"(%kinds, %ids)
  %2 = onnx.node "Add"(%0, %1)
  %3 = onnx.node "MatMul"(%2, %head)
  onnx.output "y", %3
}

// -----

// Dynamo keeps the name and loses the tag, and cannot export the cure.
// expected-warning @+2 {{folded batch norm into convolutions, which now train with no normalization: 'conv.weight'}}
// expected-note @+1 {{dynamo=False}}
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<1x1x3xf32>
  %w = onnx.initializer "conv.weight" = dense<2.0> : tensor<1x1x1xf32>
  %v = onnx.initializer "head.weight" {kind = "PARAMETER"} = dense<3.0> : tensor<1x1x1xf32>
  %0 = onnx.node "Conv"(%x, %w)
  %1 = onnx.node "Conv"(%0, %v)
  onnx.output "y", %1
}

// -----

// A dropout that trains, or whose ratio is 0, is no trap.
// expected-warning-re @+4 {{attention's Dropout has no training_mode, so it drops nothing: 'inner'{{$}}}}
// expected-note @+3 {{--train-dropout, or export a model that is loaded with attn_implementation="eager"}}
// expected-warning-re @+2 {{Dropout is in inference mode, so it drops nothing: 'outer'{{$}}}}
// expected-note @+1 {{--train-dropout, or export with}}
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<2x2xf32>
  %ratio = onnx.node "Constant"() {value_float = 0.1 : f32}
  %zero = onnx.node "Constant"() {value = dense<0.0> : tensor<f32>}
  %off = onnx.node "Constant"() {value = dense<false> : tensor<i1>}
  %on = onnx.node "Constant"() {value = dense<true> : tensor<i1>}
  %0 = onnx.node "Softmax"(%x)
  %1 = onnx.node "Dropout"(%0, %ratio) loc("inner"("Dropout"))
  %2 = onnx.node "MatMul"(%1, %x)
  %3 = onnx.node "Dropout"(%2, %ratio, %off) loc("outer"("Dropout"))
  %4 = onnx.node "Dropout"(%3, %ratio, %on)
  %5 = onnx.node "Dropout"(%4, %zero)
  onnx.output "y", %5
}

// -----

// Nor is a batch norm that trains, or one that the user froze.
// expected-warning-re @+2 {{BatchNormalization is in inference mode, {{.*}}: 'idle'{{$}}}}
// expected-note @+1 {{--train-batch-norm}}
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<4x2xf32>
  %gain = onnx.initializer "gain" = dense<[1.0, 2.0]> : tensor<2xf32>
  %held = onnx.initializer "held" {demi.selected = false} = dense<1.0> : tensor<2xf32>
  %old = onnx.initializer "statistic" = dense<1.0> : tensor<2xf32>
  %0 = onnx.node "BatchNormalization"(%x, %gain, %gain, %old, %old) loc("idle"("BatchNormalization"))
  %1 = onnx.node "BatchNormalization"(%0, %gain, %gain, %old, %old) {training_mode = 1}
  %2 = onnx.node "BatchNormalization"(%1, %held, %held, %old, %old)
  onnx.output "y", %2
}

// -----

// A model that compares its indices is taken to mask its padding.
// expected-warning-re @+2 {{as with padding_idx, {{.*}}: 'bare'{{$}}}}
// expected-note @+1 {{ids != padding_idx}}
onnx.graph opset 20 {
  %a = onnx.input "a" : tensor<2xi64>
  %b = onnx.input "b" : tensor<2xi64>
  %pad = onnx.initializer "pad" = dense<0> : tensor<i64>
  %bare = onnx.initializer "bare" = dense<[[0.0, 0.0], [1.0, 2.0], [3.0, 0.0]]> : tensor<3x2xf32>
  %masked = onnx.initializer "masked" = dense<[[0.0, 0.0], [1.0, 2.0], [3.0, 0.0]]> : tensor<3x2xf32>
  %fresh = onnx.initializer "fresh" = dense<0.0> : tensor<3x2xf32>
  %0 = onnx.node "Gather"(%bare, %a)
  %1 = onnx.node "Gather"(%fresh, %a)
  %2 = onnx.node "Gather"(%masked, %b)
  %3 = onnx.node "Equal"(%b, %pad)
  %4 = onnx.node "Where"(%3, %1, %2)
  %5 = onnx.node "Add"(%0, %4)
  onnx.output "y", %5
}

// -----

// expected-warning @+4 {{not only the LoRA adapters: 'q.lora_A'}}
// expected-note @+3 {{--trainable lora_}}
// expected-warning @+2 {{a parameter or a buffer, so it is not trained: 'temperature'}}
// expected-note @+1 {{--trainable}}
onnx.graph opset 20 {
  %x = onnx.input "x" : tensor<2xf32>
  %base = onnx.initializer "q.weight" = dense<[1.0, 2.0]> : tensor<2xf32>
  %adapter = onnx.initializer "q.lora_A" = dense<[3.0, 4.0]> : tensor<2xf32>
  %temperature = onnx.initializer "temperature" = dense<2.0> : tensor<f32>
  %0 = onnx.node "Sum"(%x, %base, %adapter, %temperature) loc("/q/Sum"("Sum"))
  onnx.output "y", %0
}

// -----

// A graph that was written by hand may have scalars, share a weight, and start
// two weights alike.
onnx.graph opset 20 {
  %ids = onnx.input "ids" : tensor<2xi64>
  %table = onnx.initializer "table" = dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %head = onnx.initializer "val_head" = dense<[[1.0, 3.0], [2.0, 4.0]]> : tensor<2x2xf32>
  %bias = onnx.initializer "bias" = dense<0.0> : tensor<2xf32>
  %half = onnx.initializer "half" = dense<0.5> : tensor<f32>
  %0 = onnx.node "Gather"(%table, %ids)
  %1 = onnx.node "Gemm"(%0, %head, %bias)
  %2 = onnx.node "Sum"(%1, %bias, %half)
  onnx.output "y", %2
}
