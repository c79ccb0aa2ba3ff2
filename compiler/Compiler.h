//===- Compiler.h - The compiler's public interface -------------*- C++ -*-===//
//
// Nothing of LLVM, MLIR or Protobuf shows here. Functions throw `demi::Error`.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_COMPILER_COMPILER_H
#define DEMI_COMPILER_COMPILER_H

#include "runtime/format/Error.h"
#include "runtime/format/Program.h"

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace demi {

/// An axis as a model declares it: a fixed size, a name, or neither.
struct Dimension {
  std::optional<int64_t> size;
  std::string name;
};

/// An input or an output of a model.
struct Signature {
  std::string name;
  /// By NumPy's name, such as "float32".
  std::string type;
  /// Absent if the model does not declare the rank.
  std::optional<std::vector<Dimension>> shape;
};

/// The files that go with one of ONNX Runtime's training models. One that is
/// empty is looked for beside the model.
struct TrainingFiles {
  std::filesystem::path checkpoint, optimizer;
};

/// An ONNX file that has been read and checked.
class Model {
public:
  explicit Model(const std::filesystem::path &path);
  /// As above, but with the training graph that the file brings, if any, whose
  /// inputs then follow the model's.
  Model(const std::filesystem::path &path, const TrainingFiles &companions);
  Model(Model &&) noexcept;
  ~Model();

  const std::filesystem::path &path() const;
  /// The model's own file and its side files, which no output may replace.
  std::vector<std::filesystem::path> files() const;
  /// The inputs that data must supply, which leaves out weights.
  const std::vector<Signature> &inputs() const;
  const std::vector<Signature> &outputs() const;
  /// Whether it was read with a training graph, which has a loss of its own.
  bool hasTrainingGraph() const;
  /// A hash of the graph and its weights, wherever and however they are stored.
  std::string fingerprint() const;
  /// The bytes of the main graph's dense initializers, by name.
  std::map<std::string, std::span<const std::byte>> weights() const;

  /// Throws if `saveWithWeights` would refuse these names or sizes.
  void
  checkWeights(const std::map<std::string, std::span<const float>> &) const;
  /// Writes the model with new values for the named FP32 initializers.
  void saveWithWeights(const std::map<std::string, std::span<const float>> &,
                       const std::filesystem::path &destination) const;
  /// As above, but with no dropout, and with batch norm on running statistics.
  void saveForInference(const std::map<std::string, std::span<const float>> &,
                        const std::filesystem::path &destination) const;

  struct Impl;
  const Impl &impl() const { return *contents; }

private:
  std::unique_ptr<Impl> contents;
};

/// One set of input shapes, and the calls to compile for it.
struct Variant {
  /// In the order of `Model::inputs`.
  std::vector<std::vector<int64_t>> inputShapes;
  /// `Accumulate` brings the `Update` entry with it. If one variant has it,
  /// all that train do.
  std::vector<format::EntryKind> entries;
};

/// The labels of the first variant's batch, where the data is at hand.
struct LabelHint {
  std::vector<int64_t> shape;
  bool isFloat = false;
};

/// Each can be switched off, to measure what it contributes.
struct Optimizations {
  bool castElimination = true, castFusion = true, kernelFusion = true;
  bool recomputation = true, sparseGradients = true;
};

struct CompileOptions {
  /// The report describes the first entry of the first variant.
  std::vector<Variant> variants;
  /// "cpu" for this processor; "cpu:avx2" or "cpu:avx512" for any that has it;
  /// "cuda:sm_90" and the like for that GPU and later ones; "cuda" for sm_80.
  std::string target = "cpu";
  /// "auto", "fp32", "fp16" or "bf16".
  std::string precision = "auto";
  /// "cross-entropy", "mse", "bce", "output:NAME", "none", or "auto" to choose
  /// from the graph and `labels`. The program's description has the choice.
  std::string loss = "auto";
  std::optional<int64_t> classAxis;
  std::optional<LabelHint> labels;
  /// "sgd", "adam", "adamw" or "adagrad"; or "graph" for a training graph's
  /// own.
  std::string optimizer = "adamw";
  /// If not empty, gets the IR after each stage.
  std::filesystem::path dumpDirectory;
  /// If not empty, a TOML file that overrides the plan.
  std::filesystem::path policy;
  /// Whether attention is one launch, with no stored scores, where it can be.
  bool fusedAttention = true;
  /// On CUDA: whether results must repeat bit for bit.
  bool deterministic = false;

  /// For cross-entropy: whether position `i` predicts label `i + 1`, and the
  /// share of each label's weight that is spread over all classes.
  bool shiftLabels = false;
  float labelSmoothing = 0;
  /// Whether weight decay applies to biases and to the gains of norms.
  bool decayBiasesAndNorms = true;
  /// Regular expressions, which are searched for in the names of weights.
  std::vector<std::string> freeze = {}, trainable = {};
  /// Whether inference-mode nodes of these ops train as training-mode ones.
  bool trainDropout = false, trainBatchNorm = false;

  /// Nodes to keep in FP32 because they overflowed in a run.
  std::vector<std::string> widened = {};
  /// Gives each op a launch of its own, so that a trace sees every value.
  bool isolateOps = false;
  /// If present, what `policy` holds. That file is then only named, not read.
  std::optional<std::string> policyText = {};

  /// Whether `Accumulate` entries get the collectives that several ranks need.
  bool collectives = false;
  /// "fp32" or "bf16": the type in which they send gradients.
  std::string wirePrecision = "fp32";
  /// About the most FP32 gradients that one of them sends.
  int64_t bucketBytes = 16 << 20;
  /// If not empty, the optimizer is sharded, once for each of these numbers of
  /// ranks. Such a program has `Accumulate` entries in place of `Train` ones.
  std::vector<int64_t> shardedFor = {};

  /// If not 0, backward computes values again until `Report::peakBytes` is at
  /// most this.
  uint64_t memoryLimit = 0;
  Optimizations optimizations = {};
};

/// An array of sample data, dense and row-major.
struct Sample {
  /// By NumPy's name, such as "float32".
  std::string type;
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;
};

struct OptimizeOptions {
  /// "fp16" or "bf16".
  std::string precision = "fp16";
  /// One array for each input, by name and of its type; none to use no data.
  std::map<std::string, Sample> calibration;
  /// What messages call that data, such as the name of its file.
  std::string calibrationName = "calibration data";
  /// The error allowed on that data, as a share of each output's largest value.
  double tolerance = 0.01;
  /// As in `CompileOptions`.
  std::filesystem::path dumpDirectory, policy;
};

struct RunRecord;

/// What the compiler decided.
struct Report {
  struct Node {
    std::string name, op, precision, basis, reason;
    /// The modules around it, from the outermost, with slashes between.
    std::string module = {};
    /// The nodes whose results it reads, as indices into `nodes`.
    std::vector<int64_t> inputs = {};
    /// The largest finite magnitude that calibration saw in its results.
    std::optional<double> largest = {};
    /// The smallest above zero.
    std::optional<double> smallest = {};
    /// False if it is folded away or computes no floats.
    bool hasFloats = true;
  };
  struct Weight {
    std::string name;
    int64_t elements = 0;
    /// Why it is not trained; empty if it is.
    std::string reason;
  };
  struct Casts {
    /// One at every border of every half-precision op. The next three add up
    /// to it.
    int64_t naive = 0;
    int64_t eliminated = 0, fused = 0, standalone = 0;
    /// Conversions inside library calls that this processor only emulates.
    int64_t emulated = 0;
  };

  /// What backward computes again, in place of keeping it from forward.
  struct Recomputation {
    std::vector<std::string> nodes;
    /// The launches that a memory limit added, and their FLOPs in products as a
    /// share of the others'.
    int64_t launches = 0;
    double extraFlopShare = 0;
  };

  struct Calibration {
    struct Output {
      std::string name;
      /// As shares of the output's largest value, under the first plan and the
      /// last. Infinite where the output was not finite.
      double firstError = 0, error = 0;
    };
    double tolerance = 0;
    /// How many plans were measured, and how many nodes that kept in FP32.
    int64_t runs = 0, widened = 0;
    std::vector<Output> outputs;
  };

  /// The name of the model's file.
  std::string model;
  /// "fp32", "fp16" or "bf16".
  std::string precision;
  /// Whether it describes a program and not a converted model. Only a program
  /// has trained weights, launches and peak memory.
  bool isCompiled = false;
  std::vector<Node> nodes;
  std::vector<Weight> trained, untrained;
  /// Of the FLOPs in matrix products and convolutions.
  double halfFlopShare = 0;
  Casts casts;
  /// Launches in one call.
  int64_t generatedKernels = 0, libraryCalls = 0;
  uint64_t peakBytes = 0;
  Recomputation recomputation;
  /// Of a converted model: its floating-point weights and constants.
  uint64_t weightBytesBefore = 0, weightBytesAfter = 0;
  /// Absent if activations were assumed to fit.
  std::optional<Calibration> calibration;
  /// Notes are facts that call for no action, such as a raised opset.
  std::vector<std::string> warnings, notes;
  /// How training went, if the program has been trained.
  std::shared_ptr<const RunRecord> run;

  std::string toJson() const;
  /// One page that needs no other file.
  std::string toHtml() const;
};

struct Compilation {
  Program program;
  Report report;
};

/// For `CompileOptions::policyText`. A pipe can be read only once.
std::string readPolicyText(const std::filesystem::path &path);

Compilation compile(const Model &model, const CompileOptions &options);

/// Writes `model` in mixed precision to `destination`.
Report optimize(const Model &model, const OptimizeOptions &options,
                const std::filesystem::path &destination);

} // namespace demi

#endif // DEMI_COMPILER_COMPILER_H
