//===- Flags.cpp - The flags of each subcommand ---------------------------===//

#include "runtime/cli/Subcommand.h"

#include <algorithm>

namespace demi {
namespace {

constexpr int64_t maxSize = INT32_MAX;
constexpr int maxThreads = 1024, maxRanks = 4096;

constexpr char policyExample[] = R"(

A POLICY FILE (each part is optional):
  version = 1

  [ops]                     # by op type: "fp32" or "half"
  Softmax = "fp32"

  [nodes]                   # by node name; * is any text. It overrides [ops],
  "/head/*" = "fp32"        # and a later line overrides an earlier one
  "/head/fc1/Gemm" = "half"

  [custom."com.example::FusedLinear"]   # an op that ONNX does not define
  inputs = [0, 1]           # the positions that turn half together
  outputs = [0]
  product = true            # half wherever it is safe, like MatMul)";

std::vector<std::string> splitAtCommas(const std::string &list) {
  std::vector<std::string> items;
  for (size_t start = 0; start <= list.size();) {
    size_t end = std::min(list.find(',', start), list.size());
    items.push_back(list.substr(start, end - start));
    start = end + 1;
  }
  return items;
}

/// Adds those numbers of a list with commas that are new.
void addSizes(std::vector<int64_t> &sizes, const std::string &flag,
              const std::string &list, int64_t max) {
  for (const std::string &item : splitAtCommas(list))
    if (auto size = parseInteger<int64_t>(flag, item, 1, max);
        std::ranges::count(sizes, size) == 0)
      sizes.push_back(size);
}

void bindDimension(std::vector<DimensionBinding> &bindings,
                   const std::string &text) {
  size_t sign = text.rfind('=');
  if (sign == text.npos || sign == 0)
    throw UsageError("--dim: " + quoted(text) +
                     " is not NAME=SIZE or NAME=SIZE,SIZE,...");
  std::string name = text.substr(0, sign);
  auto binding = std::ranges::find(bindings, name, &DimensionBinding::name);
  if (binding == bindings.end())
    binding = bindings.insert(binding, {name, {}});
  addSizes(binding->sizes, "--dim " + escaped(name), text.substr(sign + 1),
           maxSize);
}

class Definition : public Subcommand {
public:
  Definition(Subcommand bare, Tool tool, Request &request)
      : Subcommand(std::move(bare)), request(request),
        hasCompiler(tool == Tool::Compiler) {}

  void defineOptimize();
  void defineCompile();
  void defineTrain();
  void defineRun();
  void defineInspect();

private:
  void addInput();
  void addData(const std::string &help);
  void addWeights();
  void addStep();
  void addTraining();
  void addRanks();
  void addCompanions();
  void addSource(const std::string &use);
  void addPlan();
  void addLoop();
  void addCheckpoints();
  void addMachine();

  Request &request;
  bool hasCompiler;
};

void Definition::addInput() {
  addPath(hasCompiler ? "MODEL" : "PROGRAM", "",
          hasCompiler ? "An FP32 .onnx model, or a .demi program"
                      : "A .demi program, from 'demi compile'",
          request.input)
      .isRequired = true;
}

void Definition::addData(const std::string &help) {
  addPath("--data", "DATA",
          "An .npz, a .safetensors file or a folder of .npy files, with " +
              help,
          request.data)
      .isRequired = true;
}

void Definition::addWeights() {
  addPath("--weights", "FILE.safetensors",
          "Weights and running statistics to start from, by name, as 'train "
          "-o' writes them. A checkpoint will do too",
          request.weights);
}

void Definition::addStep() {
  StepFlags &step = request.step;
  group = hasCompiler ? "THE STEP" : "THE STEP (checked against the program)";
  addChoice("--target",
            "cpu (the default) is this processor; cpu:avx2 and cpu:avx512 are "
            "any that has those instructions. cuda is this machine's GPU, and "
            "cuda:sm_NN any of that architecture or later",
            step.target,
            {"cpu", "cpu:avx2", "cpu:avx512", "cuda", "cuda:sm_NN"});
  addChoice("--precision",
            "auto (the default) is fp16 on cuda; on cpu it is bf16 where the "
            "processor has it, else fp32",
            step.precision, {"auto", "fp32", "fp16", "bf16"});
  if (hasCompiler)
    addSwitch("--no-fused-attention",
              "Computes attention with products and generated kernels, and "
              "stores its scores",
              step.fusedAttention, false);
  addSwitch("--deterministic",
            "On cuda, makes results repeat bit for bit, as they do on cpu",
            step.deterministic, true);
}

void Definition::addTraining() {
  StepFlags &step = request.step;
  addChoice("--loss",
            "A mean, on the first output. output:NAME is a loss that the graph "
            "computes; none gives a forward-only program. By default it is "
            "chosen from the graph and the labels",
            step.loss, {"cross-entropy", "mse", "bce", "output:NAME", "none"});
  addSwitch("--shift-labels",
            "For a causal language model: each position predicts the next "
            "one's label, so 'labels' can be the input ids",
            step.shiftLabels, true);
  add("--label-smoothing", "X",
      "For cross-entropy: the share of each label's weight that is spread over "
      "all classes (default 0)",
      [&step](const std::string &text) {
        step.labelSmoothing = parseNumber("--label-smoothing", text, 0.f, 1.f,
                                          "a number from 0 to 1");
      });
  addChoice(
      "--optimizer",
      "With PyTorch's formulas (default adamw, or a training graph's own)",
      step.optimizer, {"sgd", "adam", "adamw", "adagrad"});
  addSwitch("--no-decay-on-biases-and-norms",
            "Keeps weight decay off biases and the gains of norms",
            step.decayBiasesAndNorms, false);
  addPatterns("--freeze",
              "Does not train the weights whose names hold a match. It may be "
              "repeated",
              step.freeze);
  addPatterns("--trainable",
              "Trains only the weights whose names hold a match. It may be "
              "repeated",
              step.trainable);
  addSwitch("--train-dropout",
            "Trains inference-mode Dropout nodes as training-mode ones",
            step.trainDropout, true);
  addSwitch("--train-batch-norm",
            "Trains inference-mode BatchNormalization nodes as training-mode "
            "ones",
            step.trainBatchNorm, true);
  if (!hasCompiler)
    return;
  addInteger<int64_t>("--class-axis",
                      "The axis of the logits that holds the classes (default: "
                      "the last, or 1 where only that fits the labels)",
                      step.classAxis, -int64_t{maxRank}, maxRank);
  add("--dim", "NAME=N[,N]",
      "Binds a dynamic dimension; each combination of sizes is a variant. An "
      "unnamed axis is INPUT:AXIS, or 'batch' if it comes first",
      [&step](const std::string &text) {
        bindDimension(step.dimensions, text);
      })
      .values = Flag::Values::Several;
  add("--memory-limit", "SIZE",
      "The most that the program's tensors may take, such as 6G. Backward "
      "computes values again until they fit",
      [&step](const std::string &text) {
        step.memoryLimit = parseBytes("--memory-limit", text);
      });
}

void Definition::addRanks() {
  StepFlags &step = request.step;
  group = "SEVERAL RANKS (under mpirun or srun)";
  addSwitch("--shard-optimizer",
            "Gives each rank a share of the master weights and moments",
            step.shardOptimizer, true);
  if (command == Request::Command::Compile)
    add("--ranks", "N[,N]",
        "The numbers of ranks to shard for, beside 1 (default 2,3,4,8)",
        [&step](const std::string &text) {
          addSizes(step.shardedFor, "--ranks", text, maxRanks);
        })
        .needs = "--shard-optimizer";
  addChoice("--wire-precision",
            "The type in which ranks sum their gradients (default fp32)",
            step.wirePrecision, {"fp32", "bf16"});
  if (hasCompiler)
    addInteger<int64_t>("--bucket-size",
                        "MiB of gradients in one collective (default 16)",
                        step.bucketMiB, 1, 1 << 20);
}

void Definition::addCompanions() {
  if (!hasCompiler)
    return;
  addPath("--ort-checkpoint", "FILE",
          "The weights of one of ONNX Runtime's training models (default: the "
          "checkpoint beside it)",
          request.ortCheckpoint);
  addPath("--ort-optimizer", "FILE.onnx",
          "Its optimizer model (default: the one beside it)",
          request.ortOptimizer);
}

void Definition::addSource(const std::string &use) {
  if (!hasCompiler)
    return;
  addPath("--source", "MODEL.onnx",
          "The model that a .demi program came from, " + use, request.source);
  addCompanions();
  addSwitch("--no-cache",
            "Neither looks for an earlier compilation nor keeps this one",
            request.useCache, false);
}

void Definition::addPlan() {
  if (!hasCompiler)
    return;
  group = "THE PLAN";
  addPath("--policy", "FILE.toml",
          "Overrides the precision of op types and of nodes; 'demi optimize "
          "--help' shows one",
          request.step.policy);
  addPath("--report", "FILE.json|FILE.html",
          "Each node's precision and why, as data or as a page",
          request.step.report);
  addPath("--dump", "DIR", "The IR after each stage", request.step.dump);
  if (command == Request::Command::Optimize)
    return;
  addChoice("--disable",
            "Switches these optimizations off, to measure what they contribute",
            {"cast-elimination", "cast-fusion", "kernel-fusion",
             "recomputation", "sparse-gradients"},
            [&step = request.step](const std::string &name) {
              step.disabled.insert(name);
            });
  Flag &list = flags.back();
  list.values = Flag::Values::Several;
  list.set = [addOne = list.set](const std::string &text) {
    std::ranges::for_each(splitAtCommas(text), addOne);
  };
}

void Definition::addLoop() {
  TrainOptions &training = request.training;
  BatchOptions &batches = training.batches;
  group = "THE LOOP";
  addInteger<int64_t>(
      "--batch-size",
      hasCompiler
          ? "Samples in a batch, over all ranks (default: what the "
            "program or the model fixes, else 32)"
          : "Samples in a batch, over all ranks (default: the program's)",
      batches.batchSize, 1, maxSize);
  addInteger<int64_t>("--accumulate",
                      "Batches whose gradients make one step (default 1)",
                      batches.accumulate, 1, maxSize);
  addInteger<int64_t>("--epochs", "Passes over the data (default 1)",
                      batches.epochs, 1, maxSize);
  addInteger<int64_t>("--steps", "Steps to take, over as many epochs as needed",
                      batches.steps, 1, INT64_MAX)
      .excludes = "--epochs";
  addSwitch("--no-shuffle", "Takes consecutive rows", batches.shuffle, false);
  addSwitch("--drop-last", "Leaves out each epoch's last batch if it is short",
            batches.dropLast, true);
  addRate("--lr", "The learning rate (default 0.001; adagrad 0.01)",
          training.learningRate);
  addChoice("--schedule",
            "What the rate does after warming up: stays (the default), or "
            "falls to 0 by the last step",
            {"constant", "linear", "cosine"},
            [&training](const std::string &text) {
              using enum control::Schedule;
              training.schedule = text == "linear"   ? Linear
                                  : text == "cosine" ? Cosine
                                                     : Constant;
            });
  addInteger<int64_t>("--warmup",
                      "Steps over which the rate rises from 0 (default 0)",
                      training.warmup, 0, maxSize);
  addRate("--momentum", "For sgd (default 0)", training.momentum);
  addRate("--weight-decay", "(default 0; adamw 0.01)", training.weightDecay);
  addRate("--clip-norm",
          "Cuts the norm of all gradients back to this (default 0: never)",
          training.clipNorm);
  add("--loss-scale", "auto|off|NUMBER",
      "auto (the default) steers the scale in fp16; off fixes it at 1, and a "
      "number at that number",
      [&training](const std::string &text) {
        using Limits = std::numeric_limits<float>;
        if (text == "off")
          training.lossScale = 1;
        else if (text != "auto")
          training.lossScale =
              parseNumber("--loss-scale", text, Limits::min(), Limits::max(),
                          "auto, off or a number above 0");
      });
  addPath("--eval-data", "DATA",
          "Held-out data, whose loss and accuracy are printed after each epoch",
          request.evalData);
  addPath("--log", "FILE.jsonl", "One JSON object per step", request.log);
}

void Definition::addCheckpoints() {
  CheckpointFlags &checkpoints = request.checkpoints;
  addPath("--checkpoint", "DIR",
          "A folder for the last two checkpoints. SIGINT and SIGTERM save one",
          checkpoints.folder);
  addInteger<int64_t>("--checkpoint-every",
                      "Steps between checkpoints (default: about a minute's)",
                      checkpoints.every, 1, INT64_MAX)
      .needs = "--checkpoint";
  addSwitch("--resume",
            "Goes on from the newest checkpoint, or starts afresh if there is "
            "none",
            checkpoints.resume, true)
      .needs = "--checkpoint";
}

void Definition::addMachine() {
  addInteger<uint64_t>("--seed", "For shuffling and dropout (default 0)",
                       request.training.seed, 0, UINT64_MAX);
  addInteger<int>("--threads", "(default: OMP_NUM_THREADS, or one per core)",
                  request.threads, 1, maxThreads);
  addInteger<int>("--device",
                  "The GPU for a cuda program (default 0, or the rank's number "
                  "on its machine)",
                  request.device, 0, maxSize);
  addSwitch("--no-autotune",
            "On a GPU, takes each library's first algorithm instead of timing "
            "several",
            request.autotune, false);
  add("--profile", "[TRACE.json]",
      "Prints where the time goes, and writes a trace for Perfetto (default "
      "demi-trace.json)",
      [&trace = request.profile](const std::string &text) {
        trace = text.empty() ? "demi-trace.json" : text;
        // Otherwise a bare flag would take the model that follows it.
        if (trace->extension() != ".json")
          throw UsageError("--profile: " + quoted(text) +
                           " does not end in .json\nnote: name a trace, or "
                           "put --profile last");
      })
      .values = Flag::Values::AtMostOne;
}

void Definition::defineOptimize() {
  addPath("MODEL", "", "An FP32 .onnx model", request.input).isRequired = true;
  addPath("-o,--output", "OUT.onnx", "The model to write", request.output)
      .isRequired = true;
  addChoice("--precision", "The half type (default fp16)",
            request.step.precision, {"fp16", "bf16"});
  addPath("--calibrate", "DATA",
          "Sample inputs, to measure ranges and errors on: an .npz, a "
          ".safetensors file or a folder of .npy files. Without them, "
          "activations are assumed to fit",
          request.data);
  add("--tolerance", "X",
      "The error allowed on those samples, as a share of each output's "
      "largest value (default 0.01)",
      [&tolerance = request.tolerance](const std::string &text) {
        tolerance = parseNumber("--tolerance", text, 0.0,
                                std::numeric_limits<double>::max(),
                                "a finite number, 0 or more, such as 0.01");
      })
      .needs = "--calibrate";
  addPlan();
  examples = {"bert.onnx -o bert.fp16.onnx --report bert.html",
              "t5.onnx -o t5.fp16.onnx --calibrate x.npz --tolerance 0.005",
              "cnn.onnx -o cnn.bf16.onnx --precision bf16 --policy cnn.toml"};
  appendix = policyExample;
}

void Definition::defineCompile() {
  addPath("MODEL", "", "An FP32 .onnx model", request.input).isRequired = true;
  addPath("-o,--output", "PROGRAM.demi", "The program to write", request.output)
      .isRequired = true;
  addCompanions();
  addStep();
  addTraining();
  addRanks();
  addPlan();
  examples = {"cnn.onnx -o cnn.demi --dim batch=16,11 --precision fp16",
              "bert.onnx -o bert.demi --dim batch=8 --dim seq=64,128",
              "cnn.onnx -o serve.demi --dim batch=1 --loss none"};
}

void Definition::defineTrain() {
  addInput();
  addData(
      "an array for each input and 'labels'. The first axis counts samples");
  addWeights();
  addPath("-o,--output", "FILE",
          hasCompiler
              ? "The trained model (.onnx) or its weights (.safetensors)"
              : "The trained weights (.safetensors)",
          request.output);
  if (hasCompiler)
    addSwitch("--for-inference",
              "Writes the .onnx with no dropout, and with batch norm on its "
              "running statistics",
              request.forInference, true);
  addSource("to write -o TRAINED.onnx, compile shapes that the program lacks "
            "and widen nodes that overflow");
  addStep();
  addTraining();
  addLoop();
  addCheckpoints();
  addMachine();
  addRanks();
  addPlan();
  examples = {"cnn.demi --data train.npz --steps 500 -o weights.safetensors",
              "cnn.demi --data train/ --eval-data test/ --log run.jsonl"};
  if (hasCompiler)
    examples.insert(
        examples.begin(),
        {"cnn.onnx --data train.npz --epochs 5 -o trained.onnx",
         "gpt2.onnx --data ids.npz --shift-labels --lr 5e-5 --schedule linear "
         "--warmup 100 --clip-norm 1 -o tuned.onnx --for-inference"});
}

void Definition::defineRun() {
  addInput();
  addData("an array for each input, which is fed whole");
  addWeights();
  addPath("-o,--output", "FILE", "The outputs, as .npz or .safetensors",
          request.output)
      .isRequired = true;
  addSwitch("--eval", "Turns dropout off and uses running statistics",
            request.predict, true);
  addSource("to compile a shape that the program lacks");
  addMachine();
  addStep();
  addPlan();
  examples = {hasCompiler ? "cnn.onnx --data x.npz -o y.npz --precision fp32"
                          : "cnn.demi --data x.npz -o y.npz",
              "cnn.demi --data x.npz -o y.safetensors --eval"};
}

void Definition::defineInspect() {
  addPath("PROGRAM", "", "A .demi program, for this processor or another",
          request.input)
      .isRequired = true;
  examples = {"cnn.demi"};
}

} // namespace

std::vector<Subcommand> defineSubcommands(Tool tool, Request &request) {
  using enum Request::Command;
  std::vector<Subcommand> subcommands;
  auto add = [&](Subcommand bare, void (Definition::*define)()) {
    Definition definition(std::move(bare), tool, request);
    (definition.*define)();
    subcommands.push_back(definition);
  };
  if (tool == Tool::Compiler) {
    add({Optimize, "optimize", "Convert a model to mixed-precision ONNX"},
        &Definition::defineOptimize);
    add({Compile, "compile", "Compile a model into a training program"},
        &Definition::defineCompile);
  }
  add({Train, "train", "Train on a data set"}, &Definition::defineTrain);
  add({Run, "run", "Compute the outputs for some inputs"},
      &Definition::defineRun);
  add({Inspect, "inspect", "Describe a program"}, &Definition::defineInspect);
  return subcommands;
}

} // namespace demi
