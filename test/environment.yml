# The independent answers that the end-to-end tests, the benchmark and the demo's export use.
# They live apart from ../environment.yml because the Python `onnx` package displaces `libonnx`.
name: demi-reference
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  # These five decide which ops an exported model holds.
  - pytorch-cpu=2.10
  - torchvision=0.25
  - transformers=5.17
  - onnx=1.21
  - onnxscript=0.5
  - onnxruntime=1.24
  - numpy=2
  - onnxconverter-common=1.16
  - matplotlib-base=3
  - safetensors
  - scikit-learn=1
  - pytest=9
  - pytest-xdist=3
  # `tools/dev run pip install` builds demi with these.
  - pip
  - scikit-build-core
