# ONNX Runtime's last training package, which makes the tests' training artifacts and their losses.
# It needs an older Python than test/environment.yml has.
name: demi-ort-training
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - onnxruntime-training-cpu==1.19.2
      - onnx==1.16.2
      - numpy==1.26.4
