//===- MatMul.cpp - Matrix products on cuBLASLt ---------------------------===//
//
// cuBLASLt is column-major, and a row-major matrix read that way is its
// transpose. So Y = L R is computed as Y' = R' L': the operands change places,
// and no data moves.
//
//===----------------------------------------------------------------------===//

#include "runtime/cuda/Blas.h"
#include "runtime/cuda/Operator.h"
#include "runtime/format/Buffer.h"
#include "runtime/format/Error.h"

#include <algorithm>
#include <numeric>
#include <optional>

using namespace demi::format;

namespace demi::cuda {
namespace {

/// Dense row-major matrices, one after another.
struct Matrices {
  Matrices(ElementType type, std::span<const int64_t> shape)
      : type(type), count(elementCount(shape.first(shape.size() - 2))),
        rows(shape.rbegin()[1]), columns(shape.back()) {}

  /// Of the worst-placed matrix.
  uint32_t alignmentBytes() const {
    return count == 1
               ? alignment
               : std::gcd(alignment, rows * columns * elementBytes(type));
  }

  ElementType type;
  int64_t count, rows, columns;
};

struct Problem {
  Matrices lhs, rhs, result;
  bool transposeLhs = false, transposeRhs = false, hasBias = false;
};

/// One call of `cublasLtMatmul`, and the algorithms that can make it.
class Product {
public:
  Product(const Blas &blas, const Problem &problem, const PlanLimits &limits);

  struct Addresses {
    CUdeviceptr lhs, rhs, result, workspace, bias = 0;
  };
  /// `beta` times the old result is added.
  void enqueue(const Addresses &addresses, float beta, CUstream stream);
  size_t workspaceBytes() const { return algorithms[chosen].workspaceSize; }

  /// Empty if the library cannot do it.
  std::vector<cublasLtMatmulHeuristicResult_t> algorithms;
  size_t chosen = 0;

private:
  using Layout = Blas::Descriptor<cublasLtMatrixLayout_t>;

  Layout createLayout(const Matrices &matrices) const;
  void findAlgorithms(const Problem &problem, const PlanLimits &limits);

  const Blas &blas;
  Layout lhs, rhs, result;
  Blas::Descriptor<cublasLtMatmulDesc_t> operation;
};

class BlasMatMul final : public Operator {
public:
  BlasMatMul(const Blas &blas, Problem problem, const PlanLimits &limits);

  void enqueue(std::span<const CUdeviceptr> buffers, CUdeviceptr workspace,
               CUstream stream) override;
  size_t workspaceBytes() const override {
    return onesBytes() + std::max(product->workspaceBytes(),
                                  spread ? spread->workspaceBytes() : 0);
  }
  std::string implementation() const override {
    return "cublasLt " + std::to_string(product->chosen + 1) + "/" +
           std::to_string(candidateCount()) + (spread ? ", bias apart" : "");
  }
  size_t candidateCount() const override { return product->algorithms.size(); }
  void choose(size_t candidate) override { product->chosen = candidate; }

private:
  size_t onesBytes() const {
    return spread ? aligned(result.rows * elementBytes(result.type)) : 0;
  }

  Matrices result;
  bool hasBias;
  std::optional<Product> product;
  /// Where no algorithm adds a bias, this product of a column of ones and the
  /// bias first copies it to each row. The sum is still rounded only once.
  std::optional<Product> spread;
};

} // namespace

/// The library checks an attribute's size and nothing else, so each use names
/// the documented type.
template <typename T, typename Setter, typename Descriptor, typename Attribute>
static void set(const Setter &setter, const Descriptor &descriptor,
                Attribute attribute, std::type_identity_t<T> value) {
  setter(descriptor.get(), attribute, &value, sizeof value);
}

Product::Layout Product::createLayout(const Matrices &matrices) const {
  if (matrices.count > INT32_MAX)
    throw Error("it has more matrices than cuBLASLt can count");
  cudaDataType type = matrices.type == ElementType::F32   ? CUDA_R_32F
                      : matrices.type == ElementType::F16 ? CUDA_R_16F
                                                          : CUDA_R_16BF;
  cublasLtMatrixLayout_t created = nullptr;
  blas.layoutCreate(&created, type, matrices.columns, matrices.rows,
                    /*ld=*/matrices.columns);
  Layout layout(created, blas.layoutDestroy.unchecked);
  if (matrices.count > 1) {
    set<int32_t>(blas.layoutSet, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                 matrices.count);
    set<int64_t>(blas.layoutSet, layout,
                 CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                 matrices.rows * matrices.columns);
  }
  return layout;
}

Product::Product(const Blas &blas, const Problem &problem,
                 const PlanLimits &limits)
    : blas(blas), lhs(createLayout(problem.lhs)),
      rhs(createLayout(problem.rhs)), result(createLayout(problem.result)),
      operation(nullptr, blas.descDestroy.unchecked) {
  cublasLtMatmulDesc_t created = nullptr;
  // Unlike its FAST variants, this never rounds FP32 operands to TF32.
  blas.descCreate(&created, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  operation.reset(created);
  set<int32_t>(blas.descSet, operation, CUBLASLT_MATMUL_DESC_TRANSA,
               problem.transposeRhs ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<int32_t>(blas.descSet, operation, CUBLASLT_MATMUL_DESC_TRANSB,
               problem.transposeLhs ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (problem.hasBias) {
    set<uint32_t>(blas.descSet, operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
                  CUBLASLT_EPILOGUE_BIAS);
    // The heuristic looks only at how this is aligned.
    set<void *>(blas.descSet, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                asPointer(alignment));
  }
  findAlgorithms(problem, limits);
}

void Product::findAlgorithms(const Problem &problem, const PlanLimits &limits) {
  cublasLtMatmulPreference_t created = nullptr;
  blas.preferenceCreate(&created);
  Blas::Descriptor<cublasLtMatmulPreference_t> preference(
      created, blas.preferenceDestroy.unchecked);
  set<uint64_t>(blas.preferenceSet, preference,
                CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                limits.workspaceBytes);
  // The other schemes round the partial sums of split-K to the result's type.
  // This one adds them in a step of its own, so its results also repeat.
  set<uint32_t>(blas.preferenceSet, preference,
                CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  for (auto [attribute, matrices] :
       {std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, &problem.rhs),
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, &problem.lhs},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, &problem.result},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, &problem.result}})
    set<uint32_t>(blas.preferenceSet, preference, attribute,
                  matrices->alignmentBytes());

  algorithms.resize(limits.candidates);
  int count = 0;
  cublasStatus_t status = blas.getHeuristic.unchecked(
      blas.handle, operation.get(), rhs.get(), lhs.get(), result.get(),
      result.get(), preference.get(), algorithms.size(), algorithms.data(),
      &count);
  // An epilogue that does not suit the types may count as an invalid value.
  if (status == CUBLAS_STATUS_NOT_SUPPORTED ||
      (status == CUBLAS_STATUS_INVALID_VALUE && problem.hasBias))
    count = 0;
  else
    blas.check(status, blas.getHeuristic.name);
  algorithms.resize(count);
  std::erase_if(algorithms, [](const auto &algorithm) {
    return algorithm.state != CUBLAS_STATUS_SUCCESS;
  });
}

void Product::enqueue(const Addresses &addresses, float beta, CUstream stream) {
  if (addresses.bias)
    set<void *>(blas.descSet, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                asPointer(addresses.bias));
  const float alpha = 1;
  void *destination = asPointer(addresses.result);
  blas.matmul(blas.handle, operation.get(), &alpha, asPointer(addresses.rhs),
              rhs.get(), asPointer(addresses.lhs), lhs.get(), &beta,
              destination, result.get(), destination, result.get(),
              &algorithms[chosen].algo,
              workspaceBytes() > 0 ? asPointer(addresses.workspace) : nullptr,
              workspaceBytes(), stream);
}

BlasMatMul::BlasMatMul(const Blas &blas, Problem problem,
                       const PlanLimits &limits)
    : result(problem.result), hasBias(problem.hasBias) {
  product.emplace(blas, problem, limits);
  if (product->algorithms.empty() && hasBias) {
    problem.hasBias = false;
    product.emplace(blas, problem, limits);
    Matrices ones = result, bias = result;
    ones.columns = bias.rows = 1;
    spread.emplace(blas, Problem{ones, bias, result},
                   PlanLimits{1, limits.workspaceBytes});
  }
  if (product->algorithms.empty() || (spread && spread->algorithms.empty()))
    throw Error("cuBLASLt has no algorithm for it on this GPU");
}

void BlasMatMul::enqueue(std::span<const CUdeviceptr> buffers,
                         CUdeviceptr workspace, CUstream stream) {
  Product::Addresses addresses = {buffers[0], buffers[1], buffers.back(),
                                  workspace + onesBytes()};
  if (spread) {
    if (result.type == ElementType::F32)
      driver().memsetD32Async(workspace, 0x3f800000, result.rows, stream);
    else
      driver().memsetD16Async(workspace,
                              result.type == ElementType::F16 ? 0x3c00 : 0x3f80,
                              result.rows, stream);
    spread->enqueue(
        {workspace, buffers[2], addresses.result, addresses.workspace},
        /*beta=*/0, stream);
  } else if (hasBias) {
    addresses.bias = buffers[2];
  }
  product->enqueue(addresses, /*beta=*/spread ? 1 : 0, stream);
}

std::unique_ptr<Operator> createMatMul(Blas &blas, const MatMulT &op,
                                       const LaunchT &launch,
                                       const PlanLimits &limits) {
  auto matricesOf = [](const auto &buffer) {
    return Matrices(buffer->type, buffer->shape);
  };
  return std::make_unique<BlasMatMul>(
      blas,
      Problem{matricesOf(launch.inputs[0]), matricesOf(launch.inputs[1]),
              matricesOf(launch.outputs[0]), op.transpose_lhs, op.transpose_rhs,
              /*hasBias=*/launch.inputs.size() == 3},
      limits);
}

} // namespace demi::cuda
