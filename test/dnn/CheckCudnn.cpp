//===- CheckCudnn.cpp - Checks the numbers of cuDNN's operators -----------===//
//
//   demi-check-cudnn [PART-OF-A-NAME]
//
// It runs on whatever the runtime finds: a GPU, or the stand-ins. It needs
// nothing but the runtime, so that a bare GPU host can build it.
//
//===----------------------------------------------------------------------===//

#include "runtime/cuda/Operator.h"
#include "runtime/format/Buffer.h"
#include "runtime/format/Error.h"
#include "test/dnn/Definitions.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <iostream>
#include <random>

using namespace demi;
using namespace demi::cuda;
using namespace demi::test;
using format::Direction;
using format::ElementType;

namespace {

/// BF16 is truncated, so the value must be exact in it.
void encode(double value, ElementType type, std::byte *place) {
  auto put = [&](auto bits) { std::memcpy(place, &bits, sizeof bits); };
  if (type == ElementType::F32)
    put(static_cast<float>(value));
  else if (type == ElementType::F16)
    put(static_cast<_Float16>(value));
  else if (type == ElementType::BF16)
    put(static_cast<uint16_t>(
        std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16));
  else
    put(static_cast<int64_t>(value));
}

double decode(ElementType type, const std::byte *place) {
  auto take = [&](auto bits) {
    std::memcpy(&bits, place, sizeof bits);
    return bits;
  };
  if (type == ElementType::BF16)
    return std::bit_cast<float>(uint32_t{take(uint16_t())} << 16);
  return type == ElementType::F32 ? take(float())
                                  : static_cast<float>(take(_Float16()));
}

/// Multiples of 1/8 up to 1, which are exact in every type.
Values randomValues(const Shape &shape) {
  static std::mt19937 random;
  Values values(elementCount(shape));
  for (double &value : values)
    value = static_cast<double>(random() % 17) / 8 - 1;
  return values;
}

/// Outputs and the work space start as NaNs, and each has its own allocation.
std::vector<Values> run(Operator &op, const format::LaunchT &launch,
                        const std::vector<Values> &inputs) {
  Stream stream = createStream();
  std::vector<DeviceMemory> memory;
  std::vector<CUdeviceptr> buffers;
  auto reserve = [&](size_t bytes) {
    bytes = std::max<size_t>(bytes, 1);
    CUdeviceptr address = memory.emplace_back(allocate(bytes, "a test")).get();
    driver().memsetD8Async(address, 0xff, bytes, stream.get());
    return address;
  };

  for (size_t index = 0; index < inputs.size(); ++index) {
    const format::BufferT &buffer = *launch.inputs[index];
    std::vector<std::byte> bytes(byteCount(buffer));
    for (size_t place = 0; place < inputs[index].size(); ++place)
      encode(inputs[index][place], buffer.type,
             &bytes[place * elementBytes(buffer.type)]);
    buffers.push_back(reserve(bytes.size()));
    driver().memcpyHtoDAsync(buffers.back(), bytes.data(), bytes.size(),
                             stream.get());
    driver().streamSynchronize(stream.get());
  }
  for (const auto &buffer : launch.outputs)
    buffers.push_back(reserve(byteCount(*buffer)));
  op.enqueue(buffers, reserve(op.workspaceBytes()), stream.get());

  std::vector<Values> outputs;
  for (const auto &buffer : launch.outputs) {
    std::vector<std::byte> bytes(byteCount(*buffer));
    driver().memcpyDtoHAsync(bytes.data(),
                             buffers[inputs.size() + outputs.size()],
                             bytes.size(), stream.get());
    driver().streamSynchronize(stream.get());
    Values &values = outputs.emplace_back();
    for (size_t at = 0; at < bytes.size(); at += elementBytes(buffer->type))
      values.push_back(decode(buffer->type, &bytes[at]));
  }
  return outputs;
}

double roundingOf(ElementType type) {
  return type == ElementType::F32   ? 0x1p-18
         : type == ElementType::F16 ? 0x1p-11
                                    : 0x1p-8;
}

/// `tolerance` is a share of the largest expected value. What is expected to be
/// infinite, the statistic of a hidden row, may be anything.
void compare(const std::string &what, const Values &actual,
             const Values &expected, double tolerance) {
  double largest = 0;
  for (double value : expected)
    if (std::isfinite(value))
      largest = std::max(largest, std::abs(value));
  for (size_t place = 0; place < expected.size(); ++place)
    if (!std::isinf(expected[place]) &&
        !(std::abs(actual[place] - expected[place]) <= tolerance * largest))
      throw Error(what + "[" + std::to_string(place) + "] is " +
                  std::to_string(actual[place]) + ", not " +
                  std::to_string(expected[place]));
}

void checkConvolution(Dnn &dnn, const ConvolutionCase &of, ElementType type) {
  Values x = randomValues(of.x), w = randomValues(of.w),
         dy = randomValues(of.yShape());
  ConvolutionResults expected = convolve(of, x, w, dy);
  auto checkDirection = [&](Direction direction, const std::string &name,
                            const std::vector<Values> &inputs,
                            const Values &result) {
    format::LaunchT launch = of.launch(direction, type);
    auto op = createConvolution(dnn, *launch.operation.AsConvolution(), launch,
                                {4, SIZE_MAX});
    for (size_t candidate = 0; candidate < op->candidateCount(); ++candidate) {
      op->choose(candidate);
      compare(op->implementation() + ": " + name, run(*op, launch, inputs)[0],
              result, 2 * roundingOf(type));
    }
  };
  checkDirection(Direction::Forward, "y", {x, w}, expected.y);
  checkDirection(Direction::InputGradient, "dx", {dy, w}, expected.dx);
  if (!of.isUneven)
    checkDirection(Direction::WeightGradient, "dw", {x, dy}, expected.dw);
}

class AttentionCheck {
public:
  AttentionCheck(Dnn &dnn, const AttentionCase &of) : dnn(dnn), of(of) {
    for (const Shape &shape : of.headShapes())
      heads.push_back(randomValues(shape));
    if (of.bias.empty())
      return;
    bias = randomValues(of.bias);
    for (size_t place = 0; place < bias.size(); ++place)
      if (place % 7 == 6 || std::cmp_less(place % of.keys, of.hiddenKeys) ||
          (of.hidesRow && std::cmp_less(place, of.keys)))
        bias[place] = -INFINITY;
  }

  void checkAll() {
    Values kept = of.ratio != 0 ? checkMasks() : Values();
    Values dy = randomValues(of.yShape());
    AttentionResults expected = attend(of, heads, bias, kept, dy);
    double tolerance = 4 * roundingOf(of.type);

    std::vector<Values> results = launch(Direction::Forward, heads, {});
    compare("y", results[0], expected.y, tolerance);
    if (!of.hasStatistics)
      return;
    compare("statistics", results[1], expected.statistics, 1e-4);
    results.push_back(dy);
    results = launch(Direction::InputGradient, heads, results);
    for (size_t index = 0; index < results.size(); ++index)
      compare("gradient " + std::to_string(index), results[index],
              expected.headGradients[index], tolerance);
  }

private:
  std::vector<Values> launch(Direction direction, std::vector<Values> inputs,
                             const std::vector<Values> &last,
                             int64_t counter = 5, int64_t stream = 1) {
    if (!bias.empty())
      inputs.push_back(bias);
    if (of.ratio != 0)
      inputs.push_back({static_cast<double>(counter)});
    inputs.insert(inputs.end(), last.begin(), last.end());
    format::LaunchT launch = of.launch(direction, stream);
    auto op = createAttention(dnn, *launch.operation.AsAttention(), launch,
                              {1, SIZE_MAX});
    return run(*op, launch, inputs);
  }

  /// With the identity for v, y is the matrix of weights, and shows the mask.
  Values checkMasks() {
    std::vector<Values> probe;
    for (const Values &buffer : heads)
      probe.emplace_back(buffer.size());
    for (int64_t sample = 0; sample < of.batch; ++sample)
      for (int64_t head = 0; head < of.heads; ++head)
        for (int64_t key = 0; key < of.keys; ++key) {
          HeadPlace place(of, HeadPlace::Value, sample, key, head);
          probe[place.buffer][place.offset + key] = 1;
        }
    Values visible =
        attend(of, probe, bias, {}, Values(elementCount(of.yShape()))).y;
    double count = visible.size() - std::ranges::count(visible, 0.0);

    // A share of the visible weights must be within 5 standard deviations.
    auto requireShare = [&](const std::string &what, const Values &a,
                            const Values &b, double share) {
      double differing = 0;
      for (size_t place = 0; place < a.size(); ++place)
        differing += (a[place] == 0) != (b[place] == 0);
      if (std::abs(differing - count * share) >
          5 * std::sqrt(count * share * (1 - share)))
        throw Error(what + " changes " + std::to_string(differing / count) +
                    " of the weights, not " + std::to_string(share));
    };
    Values kept = launch(Direction::Forward, probe, {})[0];
    double independent = 2 * of.ratio * (1 - of.ratio);
    requireShare("dropout", kept, visible, of.ratio);
    requireShare("the next counter", kept,
                 launch(Direction::Forward, probe, {}, 6, 1)[0], independent);
    requireShare("the next stream", kept,
                 launch(Direction::Forward, probe, {}, 5, 2)[0], independent);
    return kept;
  }

  Dnn &dnn;
  const AttentionCase &of;
  std::vector<Values> heads;
  Values bias;
};

/// Returns whether some cases ran, and all of them passed.
bool checkCases(const std::string &filter) {
  Device device(0);
  Context context(device);
  ContextScope scope(context);
  std::shared_ptr<Dnn> dnn = loadDnn(device);
  std::cout << device.describe() << std::endl;

  int passed = 0, failed = 0;
  auto attempt = [&](const std::string &name, const auto &check) {
    if (name.find(filter) == std::string::npos)
      return;
    try {
      check();
      ++passed;
    } catch (const Error &error) {
      std::cout << "FAILED " << name << ": " << error.what() << std::endl;
      ++failed;
    }
  };
  bool isAmpere = device.architecture >= 80;
  for (const ConvolutionCase &of : convolutionCases())
    for (ElementType type :
         {ElementType::F32, ElementType::F16, ElementType::BF16})
      if (isAmpere || type != ElementType::BF16)
        attempt("convolution, " + of.name + ", " +
                    format::EnumNameElementType(type),
                [&] { checkConvolution(*dnn, of, type); });
  for (const AttentionCase &of : attentionCases())
    if (isAmpere)
      attempt("attention, " + of.name,
              [&] { AttentionCheck(*dnn, of).checkAll(); });
  std::cout << passed << " passed, " << failed << " failed\n";
  return passed > 0 && failed == 0;
}

} // namespace

int main(int argc, char **argv) {
  try {
    return checkCases(argc > 1 ? argv[1] : "") ? 0 : 1;
  } catch (const Error &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
