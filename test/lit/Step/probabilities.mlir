// RUN: demi-opt %s --demi-attach-loss --verify-diagnostics

func.func @train(%x: tensor<8x3xf32>) -> tensor<8x3xf32> attributes {demi.entry = "train"} {
  // expected-warning @+2 {{gives probabilities, but cross-entropy takes logits}}
  // expected-note @+1 {{export the model without that last node}}
  %0 = demi.softmax %x : tensor<8x3xf32>
  return %0 : tensor<8x3xf32>
}
