//===- Session.h - ONNX Runtime, opened on demand ---------------*- C++ -*-===//
//
// Only bytes cross into ONNX Runtime, whose own copies of ONNX and Protobuf are
// private to its library.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_COMPILER_CALIBRATE_SESSION_H
#define DEMI_COMPILER_CALIBRATE_SESSION_H

#include "compiler/onnx/Export.h"

#include <functional>

namespace demi::calibration {

/// The domain of the two ops that a session adds to ONNX Runtime's own.
inline constexpr char probeDomain[] = "ai.demi.calibration";
/// Makes each FP32 result from its operand by calling the run's `Listener`. The
/// attribute `first` numbers the first pair, and the others follow.
inline constexpr char probeOp[] = "Probe";
/// Copies an FP16 tensor. ONNX Runtime computes FP16 nodes in FP32, and rounds
/// between two of them only if something like this stands in the way.
inline constexpr char holdOp[] = "Hold";

/// Returns whether the run is to go on.
using Listener =
    std::function<bool(size_t probe, std::span<const int64_t> shape,
                       std::span<const float> operand, float *result)>;

/// Tensors by the names of the inputs that they are for.
using Feeds = std::map<std::string, Sample>;

struct Tensor {
  /// As in `TensorProto.DataType`. A string is held as a 64-bit hash.
  int dataType = 0;
  std::vector<int64_t> shape;
  size_t elements = 0;
  std::vector<std::byte> bytes;
};
/// The tensors in an output, which may be a sequence, a map or an optional.
using Output = std::vector<Tensor>;

/// What ONNX Runtime said when it could not load or run a model.
class Refusal : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// A model on the CPU provider, with no graph optimization.
class Session {
public:
  /// Throws an `Error` if ONNX Runtime is missing. The weights are read in
  /// place.
  explicit Session(const ExportedModel &model);
  ~Session();

  /// The feeds are read in place.
  std::vector<Output> run(const Feeds &feeds, const Listener &listener);

private:
  struct Impl;
  std::unique_ptr<Impl> impl;
};

} // namespace demi::calibration

#endif // DEMI_COMPILER_CALIBRATE_SESSION_H
