//===- Blas.h - cuBLASLt, loaded on demand ----------------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CUDA_BLAS_H
#define DEMI_RUNTIME_CUDA_BLAS_H

#include <cublasLt.h>
#include <memory>

#define DEMI_BLAS_FUNCTIONS(X)                                                 \
  X(create, cublasLtCreate)                                                    \
  X(destroy, cublasLtDestroy)                                                  \
  X(descCreate, cublasLtMatmulDescCreate)                                      \
  X(descDestroy, cublasLtMatmulDescDestroy)                                    \
  X(descSet, cublasLtMatmulDescSetAttribute)                                   \
  X(layoutCreate, cublasLtMatrixLayoutCreate)                                  \
  X(layoutDestroy, cublasLtMatrixLayoutDestroy)                                \
  X(layoutSet, cublasLtMatrixLayoutSetAttribute)                               \
  X(preferenceCreate, cublasLtMatmulPreferenceCreate)                          \
  X(preferenceDestroy, cublasLtMatmulPreferenceDestroy)                        \
  X(preferenceSet, cublasLtMatmulPreferenceSetAttribute)                       \
  X(getHeuristic, cublasLtMatmulAlgoGetHeuristic)                              \
  X(matmul, cublasLtMatmul)

namespace demi::cuda {

/// The library's functions, and a handle for the current context. Each call
/// throws `demi::Error` unless it succeeds.
class Blas {
public:
  template <typename Pointer>
  struct Function;

  template <typename... Arguments>
  struct Function<cublasStatus_t (*)(Arguments...)> {
    void operator()(Arguments... arguments) const {
      owner.check(unchecked(arguments...), name);
    }

    const Blas &owner;
    const char *name;
    cublasStatus_t (*unchecked)(Arguments...) = nullptr;
  };

  /// A descriptor, with the function that destroys it.
  template <typename Pointer>
  using Descriptor = std::unique_ptr<std::remove_pointer_t<Pointer>,
                                     cublasStatus_t (*)(Pointer)>;

  Blas();
  Blas(const Blas &) = delete;
  Blas &operator=(const Blas &) = delete;
  ~Blas();

  void check(cublasStatus_t status, const char *function) const;

#define DEMI_DECLARE(member, symbol)                                           \
  Function<decltype(&symbol)> member{*this, #symbol};
  DEMI_BLAS_FUNCTIONS(DEMI_DECLARE)
#undef DEMI_DECLARE

  cublasLtHandle_t handle = nullptr;

private:
  decltype(&cublasLtGetStatusName) getStatusName;
};

} // namespace demi::cuda

#endif // DEMI_RUNTIME_CUDA_BLAS_H
