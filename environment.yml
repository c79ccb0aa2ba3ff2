# Everything that builds, lints and runs demi. `tools/dev` creates this environment by itself.
name: demi
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Toolchain
  - clangxx=21
  - cmake>=3.25
  - ninja
  # Compiler
  - mlir=21
  - llvmdev=21
  - lld=21
  - libonnx=1.22
  - libprotobuf
  - zlib
  - zstd
  - tomlplusplus=3
  # Calibration opens this on demand.
  - onnxruntime-cpp=1.24=*cpu*
  # Runtime. The OpenMP build of oneDNN shares its threads with the generated kernels.
  - onednn=3.*=omp_*
  - cli11=2
  - nlohmann_json=3
  - flatbuffers=25
  - libzip=1
  - indicators=2
  - xxhash=0.8
  # The runtime opens this on demand, when a launcher has started several ranks.
  - openmpi=5
  # The Python package and its wheel
  - nanobind=2
  - scikit-build-core
  - pip
  - wheel
  - auditwheel
  - patchelf
  # Tests and linters. A new release of a linter brings new findings.
  - catch2=3
  - lit
  - python=3.12
  - clang-tools=21
  - clangdev=21
  - ruff=0.16
  - mypy=1.20
