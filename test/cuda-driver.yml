# A real libcuda.so.1 for machines with no GPU. cuDNN needs one to build attention plans, and the
# tests of the "no device" message run against it.
name: demi-cuda-driver
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-compat=13.2
