//===- Modules.cpp - Loading PTX, and launching its kernels ---------------===//
//
// Nothing here runs PTX. `demi compile --dump` writes the IR beside the PTX
// that was made of it, and the simulator runs that.
//
//===----------------------------------------------------------------------===//

#include "test/standin/driver/Driver.h"
#include "test/standin/simulator/Grid.h"
#include "test/standin/simulator/KernelModule.h"

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

using namespace demi::standin;
namespace fs = std::filesystem;

struct CUmod_st {
  std::shared_ptr<KernelModule> kernels;
};

struct CUfunc_st {
  std::weak_ptr<CUmod_st> module;
  const Kernel *kernel;
};

static auto &modules = *new Handles<CUmod_st>("module");
static auto &functions = *new Handles<CUfunc_st>("function");

void demi::standin::releaseModules() {
  functions.clear();
  modules.clear();
}

static std::string readText(const fs::path &path) {
  std::ifstream file(path);
  if (!file)
    throw Violation("cannot read " + path.string(), CUDA_ERROR_FILE_NOT_FOUND);
  return (std::ostringstream() << file.rdbuf()).str();
}

static std::string findIR(std::string_view ptx) {
  const char *variable = std::getenv("DEMI_STAND_IN_KERNELS");
  std::istringstream folders(variable ? variable : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::error_code ignored;
    for (fs::recursive_directory_iterator file(folder, ignored), end;
         file != end; file.increment(ignored))
      if (file->path().filename() == "kernels.ptx" &&
          file->file_size(ignored) == ptx.size() && readText(*file) == ptx)
        return readText(file->path().parent_path() / "kernels.ll");
  }
  throw Violation("no kernels.ptx under DEMI_STAND_IN_KERNELS has this "
                  "module's text; compile with --dump into one of its folders",
                  CUDA_ERROR_FILE_NOT_FOUND);
}

static void checkHeader(const std::string &ptx) {
  auto find = [&](const char *directive) {
    size_t place = ptx.find(directive);
    if (place == std::string::npos)
      throw Violation(describe("the PTX lacks {}", directive),
                      CUDA_ERROR_INVALID_PTX);
    return ptx.c_str() + place;
  };
  int major = 0, minor = 0, target = 0;
  std::sscanf(find(".version"), ".version %d.%d", &major, &minor);
  std::sscanf(find(".target"), ".target sm_%d", &target);
  // CUDA 13.0 brought PTX 9.0, and CUDA 12.8 PTX 8.7.
  if ((major + 4) * 1000 + minor * 10 > driverVersion())
    throw Violation(describe("PTX {}.{} is too new", major, minor),
                    CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
  if (target > computeCapability())
    throw Violation(describe("the device is older than sm_{}", target),
                    CUDA_ERROR_INVALID_PTX);
}

static CUmodule load(const std::string &ptx) {
  forbidDuringCapture("loading a module");
  checkHeader(ptx);
  // Tests load one program several times in a row, and need not compile again.
  static std::string &lastIR = *new std::string;
  static auto &last = *new std::shared_ptr<KernelModule>;
  if (std::string ir = findIR(ptx); !last || ir != lastIR) {
    last = std::make_shared<KernelModule>(ir);
    lastIR = std::move(ir);
  }
  CUmodule module = modules.add();
  module->kernels = last;
  return module;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  return call(__func__,
              [&] { *module = load(static_cast<const char *>(image)); });
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image,
                            unsigned optionCount, CUjit_option *options,
                            void **values) {
  return call(__func__, [&] {
    char *log = nullptr;
    size_t logBytes = 0;
    for (unsigned i = 0; i < optionCount; ++i) {
      if (options[i] == CU_JIT_ERROR_LOG_BUFFER)
        log = static_cast<char *>(values[i]);
      else if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
        logBytes = reinterpret_cast<uintptr_t>(values[i]);
      else
        throw Violation(describe("the stand-in lacks option {}", options[i]));
    }
    require(!log == !logBytes, "the log needs both its buffer and its size");
    require(logBytes <= UINT32_MAX, "the log's size is a value, not a pointer");
    try {
      *module = load(static_cast<const char *>(image));
    } catch (const Violation &violation) {
      std::snprintf(log, logBytes, "%s", violation.what());
      throw;
    }
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return call(__func__, [&] {
    forbidDuringCapture("unloading a module");
    finishAllWork();
    modules.remove(module);
  });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module,
                             const char *name) {
  return call(__func__, [&] {
    const Kernel *kernel = modules.get(module)->kernels->find(name);
    if (!kernel)
      throw Violation(describe("the module has no kernel {}", name),
                      CUDA_ERROR_NOT_FOUND);
    *function = functions.add();
    **function = {modules.get(module), kernel};
  });
}

static void checkSize(const Kernel &kernel, const GridLaunch &launch) {
  require(launch.blocks >= 1 && launch.blocks <= INT32_MAX,
          "{} cannot have {} blocks", kernel.name, launch.blocks);
  require(launch.threads >= 1 &&
              launch.threads <= std::min(kernel.maxThreads, 1024u),
          "{} cannot have {} threads", kernel.name, launch.threads);
  require(!kernel.requiredThreads || launch.threads == kernel.requiredThreads,
          "{} requires {} threads, not {}", kernel.name, kernel.requiredThreads,
          launch.threads);
  require(kernel.sharedBytes() <= 48 << 10,
          "{} has more than 48 KiB of static shared memory", kernel.name);
  require(kernel.parameters.size() * sizeof(CUdeviceptr) <= 4096,
          "{} has more than 4 KiB of parameters", kernel.name);
}

static void checkArguments(const Kernel &kernel, const GridLaunch &launch) {
  auto rangeOf = [&](size_t i) {
    return Range(launch.arguments[i], kernel.parameters[i].bytes);
  };
  for (size_t i = 0; i < launch.arguments.size(); ++i) {
    const Parameter &parameter = kernel.parameters[i];
    require(launch.arguments[i] % parameter.alignment == 0,
            "parameter {} of {} is not aligned to {}", i, kernel.name,
            parameter.alignment);
    for (size_t j = 0; parameter.isNoAlias && j < launch.arguments.size(); ++j)
      require(i == j || !rangeOf(i).overlaps(rangeOf(j)) ||
                  !(parameter.isWritten || kernel.parameters[j].isWritten),
              "parameter {} of {} is noalias, but overlaps parameter {}", i,
              kernel.name, j);
  }
}

static void run(const CUfunc_st &function, const GridLaunch &launch) {
  std::shared_ptr<CUmod_st> module = function.module.lock();
  require(module != nullptr, "its module has been unloaded");
  module->kernels->compile(*function.kernel);
  count("kernel runs");
  // Each parity is tried over time, even in a step with an even number of runs.
  static unsigned runs = 0;
  runGrid(*function.kernel, launch,
          setting("DEMI_STAND_IN_BACKWARD", __builtin_parity(runs++)));
}

CUresult cuLaunchKernel(CUfunction handle, unsigned gridX, unsigned gridY,
                        unsigned gridZ, unsigned blockX, unsigned blockY,
                        unsigned blockZ, unsigned dynamicSharedBytes,
                        CUstream stream, void **arguments, void **extra) {
  return call(__func__, [&] {
    CUfunc_st function = *functions.get(handle);
    require(!function.module.expired(), "the module has been unloaded");
    require(gridY == 1 && gridZ == 1 && blockY == 1 && blockZ == 1 &&
                !dynamicSharedBytes && !extra,
            "the simulator has one axis, static shared memory and no `extra`");
    const Kernel &kernel = *function.kernel;
    GridLaunch launch = {gridX, blockX, {}};
    Work work = {"kernel " + kernel.name, {}, {}, {}};
    for (const Parameter &parameter : kernel.parameters) {
      auto address = *static_cast<const CUdeviceptr *>(*arguments++);
      launch.arguments.push_back(address);
      (parameter.isWritten ? work.writes : work.reads)
          .emplace_back(address, parameter.bytes);
    }
    checkSize(kernel, launch);
    checkArguments(kernel, launch);
    work.run = [=] { run(function, launch); };
    enqueue(stream, std::move(work));
  });
}
