//===- Session.cpp - ONNX Runtime, opened on demand -----------------------===//

#include "compiler/calibrate/Session.h"

#include "dialects/onnx/Ops.h"
#include "runtime/format/Text.h"

#include "llvm/Support/Threading.h"

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <dlfcn.h>

using namespace demi;
using namespace demi::calibration;

static constexpr char libraryVariable[] = "DEMI_ONNXRUNTIME";
/// The minor version of the oldest ONNX Runtime that has every call made here.
static constexpr uint32_t apiVersion = 23;

/// The library is never closed, because its threads and statics outlive us.
static const OrtApi &openLibrary() {
  auto unusable = [](const std::string &cause) {
    return Error("calibration needs the library of ONNX Runtime 1." +
                 std::to_string(apiVersion) + " or later: " + escaped(cause) +
                 "\nnote: if pip installed demi, run pip install "
                 "'demi[calibrate]'; otherwise set " +
                 libraryVariable + " to the path of libonnxruntime.so");
  };
  const char *chosen = std::getenv(libraryVariable);
  std::string path = chosen && *chosen ? chosen : "libonnxruntime.so.1";
  // Newer releases start their telemetry before there is a call to stop it.
  setenv("ORT_DISABLE_TELEMETRY", "1", /*overwrite=*/0);
  void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library)
    throw unusable(dlerror());
  auto *getBase = reinterpret_cast<decltype(&OrtGetApiBase)>(
      dlsym(library, "OrtGetApiBase"));
  if (!getBase)
    throw unusable(path + " is another library");
  const OrtApi *api = getBase()->GetApi(apiVersion);
  if (!api)
    throw unusable(path + " is version " + getBase()->GetVersionString());
  return *api;
}

namespace {
struct ProbeKernel {
  const Listener *const &listener;
  size_t first;

  OrtStatusPtr ComputeV2(OrtKernelContext *handle) const {
    Ort::KernelContext context(handle);
    for (size_t i = 0; i < context.GetInputCount(); ++i) {
      Ort::ConstValue operand = context.GetInput(i);
      auto info = operand.GetTensorTypeAndShapeInfo();
      std::vector<int64_t> shape = info.GetShape();
      if (!(*listener)(
              first + i, shape,
              {operand.GetTensorData<float>(), info.GetElementCount()},
              context.GetOutput(i, shape).GetTensorMutableData<float>()))
        return Ort::GetApi().CreateStatus(ORT_FAIL, "the run was stopped");
    }
    return nullptr;
  }
};

struct HoldKernel {
  OrtStatusPtr ComputeV2(OrtKernelContext *handle) const {
    Ort::KernelContext context(handle);
    Ort::ConstValue operand = context.GetInput(0);
    auto info = operand.GetTensorTypeAndShapeInfo();
    std::copy_n(
        operand.GetTensorData<uint16_t>(), info.GetElementCount(),
        context.GetOutput(0, info.GetShape()).GetTensorMutableData<uint16_t>());
    return nullptr;
  }
};

/// An op with any number of operands and results, all of one type.
template <typename Op, typename Kernel, ONNXTensorElementDataType type>
struct UniformOp : Ort::CustomOpBase<Op, Kernel, /*WithStatus=*/true> {
  UniformOp() { this->version = apiVersion; }
  size_t GetInputTypeCount() const { return 1; }
  size_t GetOutputTypeCount() const { return 1; }
  auto GetInputType(size_t) const { return type; }
  auto GetOutputType(size_t) const { return type; }
  auto GetInputCharacteristic(size_t) const { return INPUT_OUTPUT_VARIADIC; }
  auto GetOutputCharacteristic(size_t) const { return INPUT_OUTPUT_VARIADIC; }
};

struct ProbeOp
    : UniformOp<ProbeOp, ProbeKernel, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT> {
  /// That of the run in progress.
  const Listener *listener = nullptr;

  const char *GetName() const { return probeOp; }
  OrtStatusPtr CreateKernelV2(const OrtApi &, const OrtKernelInfo *info,
                              void **kernel) const {
    size_t first = Ort::ConstKernelInfo(info).GetAttribute<int64_t>("first");
    *kernel = new ProbeKernel{listener, first};
    return nullptr;
  }
};

struct HoldOp
    : UniformOp<HoldOp, HoldKernel, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16> {
  const char *GetName() const { return holdOp; }
  OrtStatusPtr CreateKernelV2(const OrtApi &, const OrtKernelInfo *,
                              void **kernel) const {
    *kernel = new HoldKernel;
    return nullptr;
  }
};
} // namespace

static int getDataType(llvm::StringRef name) {
  for (int type = 1; type <= ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16; ++type)
    if (onnx_ir::getTypeName(type) == name)
      return type;
  return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
}

static Ort::Value viewTensor(int dataType, std::span<const int64_t> shape,
                             std::span<const std::byte> bytes) {
  return Ort::Value::CreateTensor(
      Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeCPU),
      const_cast<std::byte *>(bytes.data()), bytes.size(), shape.data(),
      shape.size(), static_cast<ONNXTensorElementDataType>(dataType));
}

static Tensor copyTensor(const Ort::Value &value) {
  auto info = value.GetTensorTypeAndShapeInfo();
  Tensor tensor{
      info.GetElementType(), info.GetShape(), info.GetElementCount(), {}};
  auto append = [&](const void *data, size_t size) {
    const auto *bytes = static_cast<const std::byte *>(data);
    tensor.bytes.insert(tensor.bytes.end(), bytes, bytes + size);
  };
  if (tensor.dataType != ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
    append(value.GetTensorRawData(), value.GetTensorSizeInBytes());
    return tensor;
  }
  for (size_t i = 0; i < tensor.elements; ++i) {
    size_t hash = std::hash<std::string>()(value.GetStringTensorElement(i));
    append(&hash, sizeof hash);
  }
  return tensor;
}

static void collectTensors(const Ort::Value &value, Output &tensors) {
  if (!value || !value.HasValue())
    return;
  if (value.IsTensor()) {
    tensors.push_back(copyTensor(value));
    return;
  }
  Ort::AllocatorWithDefaultOptions allocator;
  for (size_t i = 0; i < value.GetCount(); ++i)
    collectTensors(value.GetValue(static_cast<int>(i), allocator), tensors);
}

struct Session::Impl {
  // Errors come back as exceptions, so the log would only repeat them.
  Ort::Env environment{ORT_LOGGING_LEVEL_FATAL, "demi"};
  ProbeOp probe;
  HoldOp hold;
  Ort::CustomOpDomain domain{probeDomain};
  Ort::Session session{nullptr};
};

Session::Session(const ExportedModel &model) try {
  static const OrtApi &api = openLibrary();
  Ort::InitApi(&api);
  impl = std::make_unique<Impl>();
  impl->environment.DisableTelemetryEvents();
  impl->domain.Add(&impl->probe);
  impl->domain.Add(&impl->hold);

  Ort::SessionOptions options;
  options.Add(impl->domain)
      .SetGraphOptimizationLevel(ORT_DISABLE_ALL)
      .SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL)
      .SetDeterministicCompute(true)
      .DisableMemPattern()
      // The default counts the machine's cores, not those that we may use.
      .SetIntraOpNumThreads(static_cast<int>(
          llvm::heavyweight_hardware_concurrency().compute_thread_count()))
      // Probes run on one thread, while the others would spin.
      .AddConfigEntry("session.intra_op.allow_spinning", "0");
  std::vector<std::string> names;
  std::vector<Ort::Value> weights;
  for (const ExportedModel::Weight &weight : model.weights) {
    names.push_back(weight.name);
    weights.push_back(viewTensor(weight.dataType, weight.shape, weight.bytes));
  }
  if (!weights.empty())
    options.AddExternalInitializers(names, weights);
  impl->session = Ort::Session(impl->environment, model.proto.data(),
                               model.proto.size(), options);
} catch (const Ort::Exception &exception) {
  throw Refusal(exception.what());
}

Session::~Session() = default;

std::vector<Output> Session::run(const Feeds &feeds,
                                 const Listener &listener) try {
  std::vector<const char *> inputNames, outputNames;
  std::vector<Ort::Value> inputs;
  for (const auto &[name, feed] : feeds) {
    inputNames.push_back(name.c_str());
    inputs.push_back(
        viewTensor(getDataType(feed.type), feed.shape, feed.bytes));
  }
  std::vector<std::string> names = impl->session.GetOutputNames();
  for (const std::string &name : names)
    outputNames.push_back(name.c_str());

  impl->probe.listener = &listener;
  std::vector<Output> outputs;
  for (const Ort::Value &value :
       impl->session.Run(Ort::RunOptions(), inputNames.data(), inputs.data(),
                         inputs.size(), outputNames.data(), outputNames.size()))
    collectTensors(value, outputs.emplace_back());
  return outputs;
} catch (const Ort::Exception &exception) {
  throw Refusal(exception.what());
}
