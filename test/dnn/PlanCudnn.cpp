//===- PlanCudnn.cpp - Has real cuDNN plan a program, with no GPU ---------===//

#include "runtime/cuda/dnn/Plans.h"
#include "runtime/format/Error.h"
#include "runtime/format/ProgramFile.h"
#include "test/dnn/Planner.h"

#include <iostream>

using namespace demi;

static constexpr const char *usage =
    R"(usage: demi-plan-cudnn PROGRAM.demi DEVICE.json   a line for each distinct plan
       demi-plan-cudnn --describe                 the DEVICE.json of GPU 0
)";

static void describeDevice() {
  cuda::Device device(0);
  cuda::Context context(device);
  cuda::ContextScope scope(context);
  const cuda::SharedLibrary &cudnn = cuda::dnn::library();
  cudnnHandle_t handle = nullptr;
  if (cudnnStatus_t status =
          cudnn.get<decltype(&cudnnCreate)>("cudnnCreate")(&handle))
    throw Error("cudnnCreate failed with status " + std::to_string(status));
  std::cout << cuda::dnn::describeDevice(handle) << '\n';
  cudnn.get<decltype(&cudnnDestroy)>("cudnnDestroy")(handle);
}

static void planProgram(const Program &program, test::Planner planner) {
  for (const auto &entry : program.description.entries) {
    for (const auto &launch : entry->launches) {
      const format::OperationUnion &op = launch->operation;
      if (!op.AsConvolution() && !op.AsAttention())
        continue;
      std::string name = std::string(format::EnumNameOperation(op.type)) + " " +
                         format::EnumNameDirection(
                             op.AsAttention() ? op.AsAttention()->direction
                                              : op.AsConvolution()->direction);
      if (!launch->nodes.empty())
        name += " for node '" + launch->nodes.front() + "'";
      try {
        if (std::string engine = planner.plan(*launch); !engine.empty())
          std::cout << name << ": " << engine << std::endl;
      } catch (const Error &error) {
        throw Error(name + ": " + error.what());
      }
    }
  }
}

int main(int argc, char **argv) {
  try {
    if (argc == 2 && std::string_view(argv[1]) == "--describe") {
      describeDevice();
    } else if (argc == 3) {
      Program program = readProgram(argv[1]);
      planProgram(program,
                  test::Planner(argv[2], program.description.deterministic));
    } else {
      std::cerr << usage;
      return 2;
    }
  } catch (const Error &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
