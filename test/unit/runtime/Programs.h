//===- Programs.h - Small programs written by the tests ---------*- C++ -*-===//

#ifndef DEMI_TEST_UNIT_RUNTIME_PROGRAMS_H
#define DEMI_TEST_UNIT_RUNTIME_PROGRAMS_H

#include "runtime/Runtime.h"

#include <random>

namespace demi::test {

using Shape = std::vector<int64_t>;

/// Every type is held as doubles, which represent all of them exactly.
struct Tensor {
  format::ElementType type;
  Shape shape;
  std::vector<double> values = std::vector<double>(elementCount(shape));
};

/// Multiples of 1/8 up to 2. FP32 adds their products exactly, in any order, so
/// a result has one right value.
Tensor randomTensor(format::ElementType type, const Shape &shape,
                    std::mt19937 &random);

/// Rounds to nearest even by arithmetic, sharing nothing with the runtime.
double roundTo(format::ElementType type, double value);

void store(const Tensor &tensor, std::span<std::byte> memory);
std::vector<double> load(format::ElementType type,
                         std::span<const std::byte> memory);

/// Empty if `actual` is `expected` rounded to its type, give or take the
/// relative `tolerance`; otherwise the first difference.
std::string difference(const Tensor &actual, const Tensor &expected,
                       double tolerance = 0);

/// Builds the last entry of a program.
class ProgramBuilder {
public:
  /// A program for "cuda" needs sm_80.
  explicit ProgramBuilder(const std::string &target = "cpu");

  void beginEntry(format::EntryKind kind);
  format::BufferT input(const std::string &name, format::ElementType type,
                        const Shape &shape);
  format::BufferT output(const std::string &name, format::ElementType type,
                         const Shape &shape);
  format::BufferT variable(const std::string &name, format::Role role,
                           const Tensor &value);
  /// Embeds the kernels of Kernels.cpp.
  void addCode();

  template <typename Op>
  void launch(Op op, const std::vector<format::BufferT> &inputs,
              const std::vector<format::BufferT> &outputs) {
    addLaunch(inputs, outputs).operation.Set(std::move(op));
  }

  format::EntryT &entry() { return *program.description.entries.back(); }

  Program program;

private:
  format::LaunchT &addLaunch(const std::vector<format::BufferT> &inputs,
                             const std::vector<format::BufferT> &outputs);
  format::BufferT allocate(format::Arena arena, format::ElementType type,
                           const Shape &shape);
  format::BufferT addPort(std::vector<std::unique_ptr<format::PortT>> &ports,
                          const std::string &name, format::ElementType type,
                          const Shape &shape);
};

/// Runs one launch, among memory that is otherwise all NaN, and fails the test
/// if the launch writes outside its outputs. `outputs` gives their types and
/// shapes.
std::vector<Tensor> runLaunch(const format::OperationUnion &operation,
                              const std::vector<Tensor> &inputs,
                              std::vector<Tensor> outputs, int threads,
                              const std::string &target = "cpu");

template <typename Op>
std::vector<Tensor> run(Op op, const std::vector<Tensor> &inputs,
                        std::vector<Tensor> outputs, int threads = 2) {
  format::OperationUnion operation;
  operation.Set(std::move(op));
  return runLaunch(operation, inputs, std::move(outputs), threads);
}

format::KernelT kernel(const std::string &symbol, int64_t tasks);

/// A program with every operation, a `Prepare` entry and a `Train` entry.
Program sampleProgram();

/// A program with each form that only CUDA has, and no real code. `packed` is
/// that of its attention.
Program cudaProgram(bool packed);

/// A new, empty folder that lasts as long as the object.
struct TemporaryFolder {
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder &) = delete;
  ~TemporaryFolder();

  std::filesystem::path path;
};

std::string readFile(const std::filesystem::path &path);

/// The message of the `demi::Error` that `action` throws, or "".
template <typename Action>
std::string errorOf(const Action &action) {
  try {
    action();
  } catch (const Error &error) {
    return error.what();
  }
  return "";
}

} // namespace demi::test

#endif // DEMI_TEST_UNIT_RUNTIME_PROGRAMS_H
