//===- KernelModule.cpp - A program's generated kernels -------------------===//

#include "runtime/cuda/KernelModule.h"

#include "runtime/core/Launches.h"
#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

#include <array>
#include <sstream>

using namespace demi::format;

namespace demi::cuda {
namespace {

class GeneratedKernel final : public Operator {
public:
  GeneratedKernel(CUfunction function, const KernelT &kernel,
                  const LaunchT &launch)
      : function(function), kernel(kernel),
        zeroFill(kernel.accumulates ? createZeroFill(launch) : nullptr) {}

  void enqueue(std::span<const CUdeviceptr> buffers, CUdeviceptr workspace,
               CUstream stream) override {
    if (zeroFill)
      zeroFill->enqueue(buffers, workspace, stream);
    // The driver refuses an empty grid.
    if (kernel.tasks == 0)
      return;
    std::vector<void *> parameters;
    for (const CUdeviceptr &buffer : buffers)
      parameters.push_back(const_cast<CUdeviceptr *>(&buffer));
    driver().launchKernel(function, kernel.tasks, 1, 1, kernel.threads, 1, 1,
                          /*sharedBytes=*/0, stream, parameters.data(),
                          /*extra=*/nullptr);
  }

  std::string implementation() const override {
    return escaped(kernel.symbol) + " " + std::to_string(kernel.tasks) + "x" +
           std::to_string(kernel.threads);
  }

private:
  CUfunction function;
  KernelT kernel;
  std::unique_ptr<Operator> zeroFill;
};

} // namespace

Module KernelModule::load(const Program &program) {
  const DescriptionT &description = program.description;
  Module module;
  if (description.code_bytes == 0)
    return module;
  std::array<char, 4096> log = {};
  std::array options = {CU_JIT_ERROR_LOG_BUFFER,
                        CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void *, 2> values = {log.data(),
                                  reinterpret_cast<void *>(log.size() - 1)};
  CUresult status = driver().moduleLoadDataEx.unchecked(
      module.out(), &program.data[description.code_offset], options.size(),
      options.data(), values.data());
  if (status == CUDA_SUCCESS)
    return module;

  std::string message =
      "the driver cannot load the program's kernels: " + describe(status);
  std::istringstream lines(log.data());
  for (std::string line; std::getline(lines, line);)
    message += "\nnote: " + escaped(line);
  if (status == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
    message += "\nnote: the program's PTX is newer than the driver: update the "
               "driver, or compile for an older architecture";
  throw Error(message);
}

std::unique_ptr<Operator>
KernelModule::createOperator(const KernelT &kernel,
                             const LaunchT &launch) const {
  CUfunction function = nullptr;
  auto [module, symbol] = KernelName::parse(kernel.symbol);
  CUresult status = module < modules.size()
                        ? driver().moduleGetFunction.unchecked(
                              &function, modules[module].get(), symbol.c_str())
                        : CUDA_ERROR_NOT_FOUND;
  if (status == CUDA_ERROR_NOT_FOUND)
    throw Error("the program's code lacks the kernel " + quoted(kernel.symbol));
  check(status, driver().moduleGetFunction.name);
  return std::make_unique<GeneratedKernel>(function, kernel, launch);
}

} // namespace demi::cuda
