//===- CublasLt.cpp - The stand-in for cuBLASLt ---------------------------===//
//
// The real library checks little but the size of each attribute. This one also
// holds a call to all that its heuristic was promised.
//
//===----------------------------------------------------------------------===//

#include "test/standin/blas/Product.h"

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>

using namespace demi::standin;

struct cublasLtContext {};

namespace {

/// The attributes of a layout, an operation or a preference.
class Descriptor {
public:
  template <typename T>
  Descriptor &declare(int attribute, T value) {
    attributes[attribute] = {sizeof(T), static_cast<int64_t>(value)};
    return *this;
  }
  void set(int attribute, const void *value, size_t bytes) {
    auto found = attributes.find(attribute);
    require(found != attributes.end(), "the stand-in lacks the attribute {}",
            attribute);
    require(value && bytes == found->second.bytes,
            "the attribute {} takes {} bytes, not {}", attribute,
            found->second.bytes, bytes);
    found->second.value = 0;
    std::memcpy(&found->second.value, value, bytes);
  }
  int64_t operator[](int attribute) const {
    return attributes.at(attribute).value;
  }

private:
  struct Attribute {
    size_t bytes;
    int64_t value;
  };
  std::map<int, Attribute> attributes;
};

/// What the heuristic was told when it offered an algorithm.
struct Offer {
  Product product;
  /// Of A, B, C, D and the bias.
  std::array<int64_t, 5> alignments;
  size_t workspaceBytes;
  int rank;
};

} // namespace

/// By the number in `cublasLtMatmulAlgo_t`, less one.
static std::deque<Offer> offers;
static std::mutex offersLock;

template <typename Body>
static cublasStatus_t call(const char *function, Body body) {
  return guard(function, CUBLAS_STATUS_INVALID_VALUE, body);
}

template <typename Handle>
static Descriptor &create(Handle *handle) {
  auto *descriptor = new Descriptor;
  *handle = reinterpret_cast<Handle>(descriptor);
  return *descriptor;
}

static Descriptor &descriptorOf(void *handle) {
  require(handle, "a descriptor is null");
  return *static_cast<Descriptor *>(handle);
}

const char *cublasLtGetStatusName(cublasStatus_t status) {
  switch (status) {
  case CUBLAS_STATUS_SUCCESS:
    return "CUBLAS_STATUS_SUCCESS";
  case CUBLAS_STATUS_NOT_INITIALIZED:
    return "CUBLAS_STATUS_NOT_INITIALIZED";
  case CUBLAS_STATUS_INVALID_VALUE:
    return "CUBLAS_STATUS_INVALID_VALUE";
  case CUBLAS_STATUS_NOT_SUPPORTED:
    return "CUBLAS_STATUS_NOT_SUPPORTED";
  default:
    return "<unknown>";
  }
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
  return guard(__func__, CUBLAS_STATUS_NOT_INITIALIZED, [&] {
    requireContext();
    forbidDuringCapture("creating a handle");
    *handle = new cublasLtContext;
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return call(__func__, [&] {
    forbidDuringCapture("destroying a handle");
    delete handle;
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout,
                                          cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t ld) {
  return call(__func__, [&] {
    sizeOf(type);
    create(layout)
        .declare<uint32_t>(CUBLASLT_MATRIX_LAYOUT_TYPE, type)
        .declare<uint64_t>(CUBLASLT_MATRIX_LAYOUT_ROWS, rows)
        .declare<uint64_t>(CUBLASLT_MATRIX_LAYOUT_COLS, columns)
        .declare<int64_t>(CUBLASLT_MATRIX_LAYOUT_LD, ld)
        .declare<int32_t>(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1)
        .declare<int64_t>(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 0);
  });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *operation,
                                        cublasComputeType_t computeType,
                                        cudaDataType_t scaleType) {
  return call(__func__, [&] {
    require((computeType == CUBLAS_COMPUTE_32F ||
             computeType == CUBLAS_COMPUTE_32F_FAST_TF32) &&
                scaleType == CUDA_R_32F,
            "sums and scales must be FP32");
    create(operation)
        .declare<int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N)
        .declare<int32_t>(CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_N)
        .declare<uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE,
                           CUBLASLT_EPILOGUE_DEFAULT)
        .declare<uintptr_t>(CUBLASLT_MATMUL_DESC_BIAS_POINTER, 0);
  });
}

cublasStatus_t
cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) {
  return call(__func__, [&] {
    create(preference)
        .declare<uint64_t>(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 0)
        .declare<uint32_t>(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                           CUBLASLT_REDUCTION_SCHEME_MASK)
        .declare<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 256)
        .declare<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 256)
        .declare<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 256)
        .declare<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 256);
  });
}

#define DEFINE_DESCRIPTOR(Name, Attribute)                                     \
  cublasStatus_t Name##SetAttribute(Name##_t handle, Attribute attribute,      \
                                    const void *value, size_t bytes) {         \
    return call(__func__,                                                      \
                [&] { descriptorOf(handle).set(attribute, value, bytes); });   \
  }                                                                            \
  cublasStatus_t Name##Destroy(Name##_t handle) {                              \
    return call(__func__, [&] { delete &descriptorOf(handle); });              \
  }
DEFINE_DESCRIPTOR(cublasLtMatrixLayout, cublasLtMatrixLayoutAttribute_t)
DEFINE_DESCRIPTOR(cublasLtMatmulDesc, cublasLtMatmulDescAttributes_t)
DEFINE_DESCRIPTOR(cublasLtMatmulPreference,
                  cublasLtMatmulPreferenceAttributes_t)
#undef DEFINE_DESCRIPTOR

static Matrix matrixOf(cublasLtMatrixLayout_t handle) {
  const Descriptor &layout = descriptorOf(handle);
  return {static_cast<cudaDataType>(layout[CUBLASLT_MATRIX_LAYOUT_TYPE]),
          layout[CUBLASLT_MATRIX_LAYOUT_ROWS],
          layout[CUBLASLT_MATRIX_LAYOUT_COLS],
          layout[CUBLASLT_MATRIX_LAYOUT_LD],
          layout[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT],
          layout[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET]};
}

static CUdeviceptr biasOf(cublasLtMatmulDesc_t operation) {
  return descriptorOf(operation)[CUBLASLT_MATMUL_DESC_BIAS_POINTER];
}

static Product productOf(cublasLtHandle_t handle,
                         cublasLtMatmulDesc_t operationHandle,
                         cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                         cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d) {
  require(handle, "the handle is null");
  requireContext();
  const Descriptor &operation = descriptorOf(operationHandle);
  auto transposes = [&](int attribute) {
    require(operation[attribute] <= CUBLAS_OP_T, "{} is no transposition",
            operation[attribute]);
    return operation[attribute] == CUBLAS_OP_T;
  };
  int64_t epilogue = operation[CUBLASLT_MATMUL_DESC_EPILOGUE];
  bool hasBias = epilogue == CUBLASLT_EPILOGUE_BIAS;
  require(hasBias || epilogue == CUBLASLT_EPILOGUE_DEFAULT,
          "the stand-in lacks the epilogue {}", epilogue);
  require(hasBias == (biasOf(operationHandle) != 0),
          "a bias pointer and the bias epilogue must come together");
  Product product = {matrixOf(a),
                     matrixOf(b),
                     matrixOf(d),
                     transposes(CUBLASLT_MATMUL_DESC_TRANSA),
                     transposes(CUBLASLT_MATMUL_DESC_TRANSB),
                     hasBias};
  require(matrixOf(c) == product.d, "C and D differ in layout");
  product.check();
  return product;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
    cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
    cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preferenceHandle, int wanted,
    cublasLtMatmulHeuristicResult_t results[], int *found) {
  cublasStatus_t status = call(__func__, [&] {
    require(wanted > 0, "no algorithm is asked for");
    const Descriptor &preference = descriptorOf(preferenceHandle);
    Offer offer = {productOf(handle, operation, a, b, c, d), {}, 0, 0};
    require(offer.product.d.type == CUDA_R_32F ||
                !(preference[CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK] &
                  ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE),
            "the reduction mask lets split-K round its partial sums to half");
    for (int i = 0; i < 4; ++i) {
      offer.alignments[i] =
          preference[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i];
      require(offer.alignments[i] > 0, "an alignment is 0");
    }
    CUdeviceptr bias = biasOf(operation) | 256;
    offer.alignments[4] = bias & -bias;

    *found = 0;
    if (offer.product.hasBias && setting("DEMI_STAND_IN_NO_EPILOGUES", 0))
      return;
    // The second needs a work space and is faster, so a tuner must choose it.
    for (int64_t bytes : {0, 4096}) {
      if (*found == wanted ||
          bytes > preference[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES])
        break;
      offer.workspaceBytes = bytes;
      offer.rank = *found;
      std::lock_guard lock(offersLock);
      offers.push_back(offer);
      results[(*found)++] = {{{offers.size()}},
                             offer.workspaceBytes,
                             CUBLAS_STATUS_SUCCESS,
                             /*wavesCount=*/1,
                             {}};
    }
  });
  return status == CUBLAS_STATUS_SUCCESS && *found == 0
             ? CUBLAS_STATUS_NOT_SUPPORTED
             : status;
}

static Offer offerOf(const cublasLtMatmulAlgo_t *algorithm) {
  std::lock_guard lock(offersLock);
  require(algorithm && algorithm->data[0] - 1 < offers.size(),
          "the algorithm did not come from the heuristic");
  return offers[algorithm->data[0] - 1];
}

static void checkOperands(const Offer &offer, const Product::Operands &operands,
                          Range workspace) {
  const char *names[] = {"A", "B", "C", "D", "the bias"};
  Range ranges[] = {operands.a, operands.b, operands.c, operands.d,
                    operands.bias};
  for (int i = 0; i < 5; ++i) {
    int64_t alignment = std::max<int64_t>(
        offer.alignments[i],
        sizeOf(i < 2 ? offer.product.a.type : offer.product.d.type));
    require(ranges[i].address % alignment == 0,
            "{} lacks the alignment of {} that the heuristic was promised",
            names[i], alignment);
    bool mayBeD = (i == 2 || i == 3) && ranges[i].address == operands.d.address;
    require(mayBeD || !ranges[i].overlaps(operands.d), "{} overlaps D",
            names[i]);
    require(!ranges[i].overlaps(workspace), "{} overlaps the work space",
            names[i]);
  }
  require(workspace.bytes >= offer.workspaceBytes,
          "the work space has {} bytes of the {} needed", workspace.bytes,
          offer.workspaceBytes);
  require(workspace.address % 256 == 0, "the work space is misaligned");
}

cublasStatus_t
cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
               const void *alpha, const void *a, cublasLtMatrixLayout_t aLayout,
               const void *b, cublasLtMatrixLayout_t bLayout, const void *beta,
               const void *c, cublasLtMatrixLayout_t cLayout, void *d,
               cublasLtMatrixLayout_t dLayout,
               const cublasLtMatmulAlgo_t *algorithm, void *workspaceAddress,
               size_t workspaceBytes, cudaStream_t stream) {
  return call(__func__, [&] {
    Product product =
        productOf(handle, operation, aLayout, bLayout, cLayout, dLayout);
    Offer offer = offerOf(algorithm);
    require(offer.product == product, "the algorithm is another product's");
    require(alpha && beta, "a scale is null");
    Product::Operands operands = {
        *static_cast<const float *>(alpha),
        *static_cast<const float *>(beta),
        product.a.range(a),
        product.b.range(b),
        product.d.range(c),
        product.d.range(d),
        {biasOf(operation),
         product.hasBias ? product.d.rows * sizeOf(product.d.type) : 0}};
    if (operands.beta == 0)
      operands.c.bytes = 0;
    Range workspace(workspaceAddress, workspaceBytes);
    checkOperands(offer, operands, workspace);
    hostView(workspace);
    workspace.bytes = offer.workspaceBytes;

    auto run = [=] {
      count(describe("products by algorithm {}", offer.rank));
      poison(workspace);
      product.compute(operands);
    };
    enqueue(stream, {"cublasLtMatmul",
                     {operands.a, operands.b, operands.c, operands.bias},
                     {operands.d, workspace},
                     run,
                     /*microseconds=*/offer.rank ? 10 : 20});
  });
}
