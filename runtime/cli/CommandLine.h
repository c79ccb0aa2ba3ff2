//===- CommandLine.h - What demi and demi-run are asked to do ---*- C++ -*-===//

#ifndef DEMI_RUNTIME_CLI_COMMANDLINE_H
#define DEMI_RUNTIME_CLI_COMMANDLINE_H

#include "runtime/train/Trainer.h"

#include <filesystem>
#include <functional>
#include <set>

namespace demi {

/// Flags that do not go together. Tools exit with 2 on it, and with 1 on any
/// other `Error`.
class UsageError : public Error {
public:
  using Error::Error;
};

/// One `--dim NAME=SIZE,...`.
struct DimensionBinding {
  std::string name;
  std::vector<int64_t> sizes;
};

/// The flags that shape a program. Each is empty unless it was given.
struct StepFlags {
  std::string target, precision, loss, optimizer;
  std::optional<int64_t> classAxis;
  /// No two have one name.
  std::vector<DimensionBinding> dimensions;
  std::filesystem::path policy, report, dump;
  /// What `policy` holds, once it has been read.
  std::optional<std::string> policyText;
  bool fusedAttention = true, deterministic = false;
  bool shiftLabels = false, decayBiasesAndNorms = true;
  std::optional<float> labelSmoothing;
  std::vector<std::string> freeze, trainable;
  bool trainDropout = false, trainBatchNorm = false;
  bool shardOptimizer = false;
  /// `compile --ranks`.
  std::vector<int64_t> shardedFor;
  std::string wirePrecision;
  std::optional<int64_t> bucketMiB;
  /// In bytes.
  std::optional<uint64_t> memoryLimit;
  /// The optimizations that `--disable` names.
  std::set<std::string> disabled;
};

struct CheckpointFlags {
  /// Empty for no checkpoints.
  std::filesystem::path folder;
  /// In steps.
  std::optional<int64_t> every;
  bool resume = false;
};

struct Request {
  enum class Command { Optimize, Compile, Train, Run, Inspect };

  Command command = Command::Inspect;
  /// A model or a program.
  std::filesystem::path input;
  std::filesystem::path output, data, evalData, log, source, weights;
  /// The companions of one of ONNX Runtime's training models.
  std::filesystem::path ortCheckpoint, ortOptimizer;
  /// Where `--profile` writes its trace.
  std::optional<std::filesystem::path> profile;
  StepFlags step;
  CheckpointFlags checkpoints;
  bool forInference = false;
  bool useCache = true;
  TrainOptions training;
  int threads = 0;
  std::optional<int> device;
  bool autotune = true;
  /// `run --eval`.
  bool predict = false;
  /// `optimize --tolerance`.
  std::optional<double> tolerance;
  /// Null unless a launcher has started `train` on several ranks.
  std::shared_ptr<Communicator> ranks;
};

enum class Tool { Compiler, RuntimeOnly };

/// What `demi` makes of these arguments, of which the first names a command.
/// Throws `UsageError`.
Request parseRequest(const std::vector<std::string> &arguments);

/// A tool's whole `main`: parses the arguments, calls `serve`, prints any error
/// and returns the exit status.
int runTool(Tool tool, int argc, const char *const *argv,
            const std::function<void(const Request &)> &serve);

} // namespace demi

#endif // DEMI_RUNTIME_CLI_COMMANDLINE_H
