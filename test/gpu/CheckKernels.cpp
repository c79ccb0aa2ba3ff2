//===- CheckKernels.cpp - Runs programs, and compares their results -------===//
//
//   check-kernels [--no-autotune] NAME.demi...
//
// Beside each program is the NAME.safetensors that export-kernels wrote. Each
// gets a line that starts with "ok", "wrong" or "error". An error ends the run,
// since it may have left the device unusable. This needs only the runtime.
//
//===----------------------------------------------------------------------===//

#include "runtime/Runtime.h"
#include "runtime/data/Conversion.h"
#include "runtime/data/DataFile.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iostream>
#include <optional>
#include <sstream>

using namespace demi;

static std::vector<double> valuesOf(const Array &array) {
  Array wide = packedAs(ScalarType::F64, array);
  std::vector<double> values(wide.bytes.size() / sizeof(double));
  std::ranges::copy(wide.bytes, reinterpret_cast<std::byte *>(values.data()));
  return values;
}

/// No less than the distance between the type's values that surround `x`.
static double spacingAt(ScalarType type, double x) {
  if (type == ScalarType::F16)
    return std::max(std::abs(x) * 0x1p-10, 0x1p-24);
  return std::abs(x) * (type == ScalarType::BF16 ? 0x1p-7 : 0x1p-23);
}

static std::string describePosition(size_t offset,
                                    const std::vector<int64_t> &shape) {
  std::string text;
  for (size_t axis = shape.size(); axis-- > 0; offset /= shape[axis])
    text.insert(0, (axis > 0 ? "," : "") +
                       std::to_string(offset % shape[axis]) + "/" +
                       std::to_string(shape[axis]));
  return "[" + text + "]";
}

namespace {
/// The rule is that of `findDifference` in the compiler's tests.
class Comparison {
public:
  explicit Comparison(double tolerance) : tolerance(tolerance) {}

  void add(const Array &actual, const Array &expected);
  bool isWrong() const { return !faults.empty(); }
  void addFault(const std::string &text) { faults += text + "; "; }
  std::string text() const {
    std::ostringstream stream;
    stream.precision(2);
    stream << faults << "largest error " << largestError << " of " << tolerance
           << " allowed";
    return stream.str();
  }

private:
  double tolerance, largestError = 0;
  std::string faults;
};
} // namespace

void Comparison::add(const Array &actual, const Array &expected) {
  const std::string &name = expected.origin.name;
  if (actual.type != expected.type || actual.shape != expected.shape)
    return addFault(name + " has another type or shape");
  if (!isFloat(expected.type)) {
    if (!std::ranges::equal(actual.bytes, expected.bytes))
      addFault(name + " holds other integers");
    return;
  }
  std::vector<double> found = valuesOf(actual), wanted = valuesOf(expected);
  double squares = 0;
  for (double x : wanted)
    squares += std::isfinite(x) ? x * x : 0;
  double scale = std::sqrt(squares / static_cast<double>(wanted.size()));

  std::vector<size_t> wrong;
  for (size_t i = 0; i < wanted.size(); ++i) {
    double a = found[i], e = wanted[i];
    if (a == e || (std::isnan(a) && std::isnan(e)))
      continue;
    double slack = tolerance == 0 ? 0 : spacingAt(expected.type, e);
    double error = (std::abs(a - e) - slack) / (std::abs(e) + scale);
    largestError = std::fmax(largestError, error);
    if (std::isnan(error) || error > tolerance)
      wrong.push_back(i);
  }
  if (wrong.empty())
    return;
  std::ostringstream stream;
  stream << name << ": " << wrong.size() << " of " << wanted.size()
         << " differ, first " << describePosition(wrong[0], expected.shape)
         << " = " << found[wrong[0]] << ", not " << wanted[wrong[0]];
  addFault(stream.str());
}

static Comparison check(Runtime &runtime, DataFile &file) {
  auto get = [&](const std::string &name) -> const Array & {
    return *file.require({name}).front();
  };
  auto input = [&](size_t i) { return get("input " + std::to_string(i)); };
  const format::EntryT &entry = *runtime.entries(format::EntryKind::Run).at(0);

  // An element that no launch writes then shows as a NaN.
  for (const auto &launch : entry.launches)
    for (const auto &buffer : launch->outputs)
      if (buffer->arena == format::Arena::Scratch)
        std::ranges::fill(runtime.bytes(*buffer), std::byte{0xff});
  for (size_t i = 0; i < entry.inputs.size(); ++i)
    copyArray(input(i), entry.inputs[i]->buffer->type,
              runtime.bytes(*entry.inputs[i]).data());
  for (int calls = static_cast<int>(valuesOf(get("calls")).at(0)); calls-- > 0;)
    runtime.call(entry);

  Comparison comparison(valuesOf(get("tolerance")).at(0));
  std::vector<std::string> seen = {"calls", "tolerance"};
  auto compare = [&](const std::string &name, const format::BufferT &buffer) {
    if (!file.contains(name))
      return;
    comparison.add(arrayOver(name, buffer, runtime.bytes(buffer)), get(name));
    seen.push_back(name);
  };
  for (size_t i = 0; i < entry.outputs.size(); ++i)
    compare("result " + std::to_string(i), *entry.outputs[i]->buffer);
  for (const auto &variable : runtime.description().variables)
    compare("variable " + variable->name, *variable->buffer);
  for (size_t i = 0; i < entry.inputs.size(); ++i)
    compare("input " + std::to_string(i), *entry.inputs[i]->buffer);
  for (const std::string &name : file.namesOtherThan(seen))
    comparison.addFault("the program has no " + name);
  return comparison;
}

int main(int argc, char **argv) {
  RuntimeOptions options;
  // The last runtime lives until the next is made, which keeps CUDA's context.
  std::optional<Runtime> runtime;
  int status = 0;
  for (std::filesystem::path path : std::span(argv + 1, argv + argc)) {
    if (path == "--no-autotune") {
      options.autotune = false;
      continue;
    }
    std::string name = path.stem().string();
    try {
      runtime = Runtime(readProgram(path), options);
      DataFile file(path.replace_extension(".safetensors"));
      Comparison comparison = check(*runtime, file);
      status |= comparison.isWrong();
      std::cout << (comparison.isWrong() ? "wrong " : "ok ") << name << ": "
                << comparison.text() << std::endl;
    } catch (const std::exception &error) {
      std::string message = error.what();
      std::ranges::replace(message, '\n', ' ');
      std::cout << "error " << name << ": " << message << std::endl;
      return 1;
    }
  }
  return status;
}
