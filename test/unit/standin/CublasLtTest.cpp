//===- CublasLtTest.cpp - What the stand-in for cuBLASLt catches ----------===//

#include "test/unit/standin/Bench.h"

#include <cublasLt.h>

using namespace demi;
using namespace demi::test;

namespace {
/// A is stored 3 x 2 and transposed, and B is 3 x 1.
struct Call : Bench {
  Call() {
    cublasLtCreate(&handle);
    cublasLtMatmulPreferenceCreate(&preference);
    cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  }
  ~Call() {
    cublasLtMatmulDescDestroy(operation);
    cublasLtMatmulPreferenceDestroy(preference);
    cublasLtDestroy(handle);
  }

  template <typename T>
  cublasStatus_t set(cublasLtMatmulDescAttributes_t attribute, T value) {
    return cublasLtMatmulDescSetAttribute(operation, attribute, &value,
                                          sizeof(value));
  }
  void addBias() {
    set<uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, upload({0.5, 0.25}));
  }
  cublasStatus_t multiply() {
    cublasLtMatrixLayout_t aLayout, bLayout, dLayout;
    cublasLtMatrixLayoutCreate(&aLayout, type, 3, 2, leadingDimension);
    cublasLtMatrixLayoutCreate(&bLayout, type, 3, 1, 3);
    cublasLtMatrixLayoutCreate(&dLayout, type, 2, 1, 2);
    cublasLtMatmulHeuristicResult_t result;
    int found;
    cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle, operation, aLayout, bLayout, dLayout, dLayout, preference, 1,
        &result, &found);
    auto pointer = [](CUdeviceptr at) { return reinterpret_cast<void *>(at); };
    float one = 1, zero = 0;
    if (status == CUBLAS_STATUS_SUCCESS)
      status =
          cublasLtMatmul(handle, operation, &one, pointer(a), aLayout,
                         pointer(b), bLayout, &zero, pointer(d), dLayout,
                         pointer(d), dLayout, &result.algo, nullptr, 0, stream);
    for (cublasLtMatrixLayout_t layout : {aLayout, bLayout, dLayout})
      cublasLtMatrixLayoutDestroy(layout);
    return status;
  }
  void checkRefused(const char *text) {
    CHECK(multiply() == CUBLAS_STATUS_INVALID_VALUE);
    checkReported(text);
  }

  cublasLtHandle_t handle;
  cublasLtMatmulPreference_t preference;
  cublasLtMatmulDesc_t operation;
  cudaDataType type = CUDA_R_32F;
  int64_t leadingDimension = 3;
  CUdeviceptr a = upload({1, 2, 3, 4, 5, 6}), b = upload({100, 10, 1}),
              d = allocate(3);
};
} // namespace

TEST_CASE_METHOD(Call, "Products are computed") {
  REQUIRE(multiply() == CUBLAS_STATUS_SUCCESS);
  CHECK(download(d, 2) == Floats{123, 456});
  addBias();
  REQUIRE(multiply() == CUBLAS_STATUS_SUCCESS);
  CHECK(download(d, 2) == Floats{123.5, 456.25});
  standin::Setting none("DEMI_STAND_IN_NO_EPILOGUES", "1");
  CHECK(multiply() == CUBLAS_STATUS_NOT_SUPPORTED);
}

TEST_CASE_METHOD(Call, "Faults of a product are caught") {
  SECTION("the leading dimension of the transposed shape") {
    leadingDimension = 2;
    checkRefused("the leading dimension of A is 2, but it has 3 rows");
  }
  SECTION("a leading dimension that is too long") {
    leadingDimension = 4;
    checkRefused("no device allocation holds the 28 bytes");
  }
  SECTION("a missing transposition") {
    set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N);
    checkRefused("op(A) is 3 x 2 and op(B) is 3 x 1");
  }
  SECTION("less alignment than was promised") {
    d += 4;
    checkRefused("lacks the alignment of 256");
  }
  SECTION("partial sums in half") {
    type = CUDA_R_16F;
    checkRefused("split-K");
  }
  SECTION("a bias with no epilogue") {
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, b);
    checkRefused("must come together");
  }
  SECTION("an attribute of another size") {
    CHECK(set<int64_t>(CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_N) ==
          CUBLAS_STATUS_INVALID_VALUE);
    checkReported("takes 4 bytes, not 8");
  }
}
