//===- Blas.cpp - cuBLASLt, loaded on demand ------------------------------===//

#include "runtime/cuda/Blas.h"

#include "runtime/cuda/Operator.h"
#include "runtime/cuda/SharedLibrary.h"
#include "runtime/format/Error.h"

namespace demi::cuda {

Blas::Blas() {
  SharedLibrary library("libcublasLt.so.13", "cuBLAS 13",
                        "install the CUDA 13 toolkit, or its cuBLAS alone");
  getStatusName = library.get<decltype(getStatusName)>("cublasLtGetStatusName");
#define DEMI_RESOLVE(member, symbol)                                           \
  member.unchecked = library.get<decltype(&symbol)>(#symbol);
  DEMI_BLAS_FUNCTIONS(DEMI_RESOLVE)
#undef DEMI_RESOLVE
  create(&handle);
}

Blas::~Blas() { destroy.unchecked(handle); }

void Blas::check(cublasStatus_t status, const char *function) const {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Error(std::string(function) + " failed: " + getStatusName(status) +
                (status == CUBLAS_STATUS_ALLOC_FAILED
                     ? "\nnote: too little of the GPU's memory is free"
                     : "\nnote: CUBLASLT_LOG_LEVEL=1 prints cuBLAS's reason"));
}

std::shared_ptr<Blas> loadBlas(const Device &) {
  return std::make_shared<Blas>();
}

} // namespace demi::cuda
