//===- CommandLine.cpp - What demi and demi-run are asked to do -----------===//

#include "runtime/cli/CommandLine.h"

#include "runtime/format/Text.h"

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>
#include <csignal>
#include <iostream>
#include <unistd.h>

namespace demi {
namespace {

using Command = Request::Command;

constexpr int64_t maxSize = INT32_MAX;
constexpr int maxThreads = 1024;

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

/// Stricter than CLI11, which reads 010 as 8 and lets -1 wrap around.
template <typename T>
T parseNumber(std::string_view flag, std::string_view text, T min, T max,
              const std::string &expectation) {
  T value{};
  const char *last = text.data() + text.size();
  auto [end, error] = std::from_chars(text.data(), last, value);
  if (error != std::errc() || end != last || !(value >= min && value <= max))
    throw UsageError(std::string(flag) + ": " + quoted(text) + " is not " +
                     expectation);
  return value;
}

template <typename T>
T parseInteger(std::string_view flag, std::string_view text, T min, T max) {
  return parseNumber(flag, text, min, max,
                     "an integer from " + std::to_string(min) + " to " +
                         std::to_string(max));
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
  for (size_t end = sign; end != text.npos;) {
    size_t start = end + 1;
    end = text.find(',', start);
    auto size = parseInteger<int64_t>(
        "--dim " + escaped(name), text.substr(start, end - start), 1, maxSize);
    if (std::ranges::count(binding->sizes, size) == 0)
      binding->sizes.push_back(size);
  }
}

/// Adds the flags of one subcommand, which fill in a `Request`.
class Subcommand {
public:
  Subcommand(CLI::App &app, Tool tool, Request &request, Command command,
             const std::string &name, const std::string &summary)
      : app(*app.add_subcommand(name, summary)), request(request),
        hasCompiler(tool == Tool::Compiler) {
    this->app.callback([&request, command] { request.command = command; });
  }

  void defineOptimize();
  void defineCompile();
  void defineTrain();
  void defineRun();
  void defineInspect();

private:
  using Setter = std::function<void(const std::string &)>;

  CLI::Option *add(const std::string &flag, const std::string &placeholder,
                   const std::string &help, const Setter &set) {
    return app.add_option_function<std::string>(flag, set, help)
        ->type_name(placeholder)
        ->group(group)
        ->multi_option_policy(flag.starts_with('-')
                                  ? CLI::MultiOptionPolicy::TakeLast
                                  : CLI::MultiOptionPolicy::Throw);
  }

  CLI::Option *addPath(const std::string &flag, const std::string &placeholder,
                       const std::string &help, std::filesystem::path &path) {
    return add(flag, placeholder, help, [flag, &path](const std::string &text) {
      if (text.empty())
        throw UsageError(flag + ": the path is empty");
      path = text;
    });
  }

  template <typename T, typename Field>
  CLI::Option *addInteger(const std::string &flag, const std::string &help,
                          Field &field, T min, T max) {
    return add(flag, "N", help, [=, &field](const std::string &text) {
      field = parseInteger(flag, text, min, max);
    });
  }

  void addRate(const std::string &flag, const std::string &help,
               std::optional<float> &field) {
    add(flag, "X", help, [=, &field](const std::string &text) {
      field = parseNumber(flag, text, 0.f, std::numeric_limits<float>::max(),
                          "a finite number, 0 or more");
    });
  }

  /// A choice such as "output:NAME" takes any text in place of the capitals.
  void addChoice(const std::string &flag, const std::string &help,
                 std::string &field, const std::vector<std::string> &choices) {
    std::string list = CLI::detail::join(choices, "|");
    add(flag, list, help, [=, &field](const std::string &text) {
      for (const std::string &choice : choices) {
        size_t open = choice.find('N');
        if (open == choice.npos ? text == choice
                                : text.size() > open &&
                                      text.starts_with(choice.substr(0, open)))
          field = text;
      }
      if (field.empty())
        throw UsageError(flag + ": " + quoted(text) + " is not one of " + list);
    });
  }

  void addFlag(const std::string &flag, const std::string &help, bool &field,
               bool value) {
    app.add_flag_callback(
           flag, [&field, value] { field = value; }, help)
        ->group(group);
  }

  void addInput();
  void addData(const std::string &help);
  void addWeights();
  void addStep(bool withTraining);
  void addPlan();
  void addLoop();
  void addMachine();
  void setExamples(const std::vector<std::string> &examples);

  CLI::App &app;
  Request &request;
  bool hasCompiler;
  std::string group = "OPTIONS";
};

void Subcommand::addInput() {
  addPath(hasCompiler ? "MODEL" : "PROGRAM", "",
          hasCompiler ? "An FP32 .onnx model, or a .demi program"
                      : "A .demi program, from 'demi compile'",
          request.input)
      ->required();
}

void Subcommand::addData(const std::string &help) {
  addPath("--data", "DATA",
          "An .npz, a .safetensors file or a folder of .npy files, with " +
              help,
          request.data)
      ->required();
}

void Subcommand::addWeights() {
  addPath("--weights", "FILE.safetensors",
          "Weights and running statistics to start from, by name, as 'train "
          "-o' writes them",
          request.weights);
}

void Subcommand::addStep(bool withTraining) {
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
    addFlag("--no-fused-attention",
            "On cuda, computes attention with products and generated kernels "
            "instead of cuDNN",
            step.fusedAttention, false);
  if (!withTraining)
    return;
  addChoice("--loss",
            "A mean, on the first output. output:NAME is a loss that the graph "
            "computes; none gives a forward-only program. By default it is "
            "chosen from the graph and the labels",
            step.loss, {"cross-entropy", "mse", "bce", "output:NAME", "none"});
  addChoice("--optimizer", "With PyTorch's formulas (default adamw)",
            step.optimizer, {"sgd", "adam", "adamw", "adagrad"});
  if (!hasCompiler)
    return;
  addInteger<int64_t>("--class-axis",
                      "The axis of the logits that holds the classes (default: "
                      "the last, or 1 where only that fits the labels)",
                      step.classAxis, -int64_t{maxRank}, maxRank);
  app.add_option_function<std::vector<std::string>>(
         "--dim",
         [&step](const std::vector<std::string> &texts) {
           for (const std::string &text : texts)
             bindDimension(step.dimensions, text);
         },
         "Binds a dynamic dimension; each combination of sizes is a variant. "
         "An unnamed axis is INPUT:AXIS, or 'batch' if it comes first")
      ->type_name("NAME=N[,N]")
      ->allow_extra_args(false)
      ->group(group);
}

void Subcommand::addPlan() {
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
}

void Subcommand::addLoop() {
  TrainOptions &training = request.training;
  BatchOptions &batches = training.batches;
  group = "THE LOOP";
  addInteger<int64_t>("--batch-size",
                      hasCompiler
                          ? "Samples in a step (default: what the "
                            "program or the model fixes, else 32)"
                          : "Samples in a step (default: the program's)",
                      batches.batchSize, 1, maxSize);
  CLI::Option *epochs =
      addInteger<int64_t>("--epochs", "Passes over the data (default 1)",
                          batches.epochs, 1, maxSize);
  addInteger<int64_t>("--steps", "Steps to take, over as many epochs as needed",
                      batches.steps, 1, INT64_MAX)
      ->excludes(epochs);
  addFlag("--no-shuffle", "Takes consecutive rows", batches.shuffle, false);
  addFlag("--drop-last", "Leaves out each epoch's last batch if it is short",
          batches.dropLast, true);
  addRate("--lr", "The learning rate (default 0.001; adagrad 0.01)",
          training.learningRate);
  addRate("--momentum", "For sgd (default 0)", training.momentum);
  addRate("--weight-decay", "(default 0; adamw 0.01)", training.weightDecay);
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

void Subcommand::addMachine() {
  addInteger<uint64_t>("--seed", "For shuffling and dropout (default 0)",
                       request.training.seed, 0, UINT64_MAX);
  addInteger<int>("--threads", "(default: OMP_NUM_THREADS, or one per core)",
                  request.threads, 1, maxThreads);
  addInteger<int>("--device", "The GPU for a cuda program (default 0)",
                  request.device, 0, maxSize);
  addFlag("--no-autotune",
          "On a GPU, takes each library's first algorithm instead of timing "
          "several",
          request.autotune, false);
}

void Subcommand::setExamples(const std::vector<std::string> &examples) {
  std::string text = "EXAMPLES:";
  for (const std::string &example : examples)
    text += "\n  " + app.get_parent()->get_name() + " " + app.get_name() + " " +
            example;
  app.footer(text);
}

void Subcommand::defineOptimize() {
  addPath("MODEL", "", "An FP32 .onnx model", request.input)->required();
  addPath("-o,--output", "OUT.onnx", "The model to write", request.output)
      ->required();
  addChoice("--precision", "The half type (default fp16)",
            request.step.precision, {"fp16", "bf16"});
  CLI::Option *calibrate =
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
      ->needs(calibrate);
  addPlan();
  setExamples({"bert.onnx -o bert.fp16.onnx --report bert.html",
               "t5.onnx -o t5.fp16.onnx --calibrate x.npz --tolerance 0.005",
               "cnn.onnx -o cnn.bf16.onnx --precision bf16 --policy cnn.toml"});
  app.footer(app.get_footer() + policyExample);
}

void Subcommand::defineCompile() {
  addPath("MODEL", "", "An FP32 .onnx model", request.input)->required();
  addPath("-o,--output", "PROGRAM.demi", "The program to write", request.output)
      ->required();
  addStep(/*withTraining=*/true);
  addPlan();
  setExamples({"cnn.onnx -o cnn.demi --dim batch=16,11 --precision fp16",
               "bert.onnx -o bert.demi --dim batch=8 --dim seq=64,128",
               "cnn.onnx -o serve.demi --dim batch=1 --loss none"});
}

void Subcommand::defineTrain() {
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
    addPath("--source", "MODEL.onnx",
            "The model that a .demi program came from, for -o TRAINED.onnx",
            request.source);
  addStep(/*withTraining=*/true);
  addLoop();
  addMachine();
  addPlan();
  std::vector<std::string> examples = {
      "cnn.demi --data train.npz --steps 500 -o weights.safetensors",
      "cnn.demi --data train/ --eval-data test/ --log run.jsonl"};
  if (hasCompiler)
    examples.insert(examples.begin(),
                    "cnn.onnx --data train.npz --epochs 5 -o trained.onnx");
  setExamples(examples);
}

void Subcommand::defineRun() {
  addInput();
  addData("an array for each input, which is fed whole");
  addWeights();
  addPath("-o,--output", "FILE", "The outputs, as .npz or .safetensors",
          request.output)
      ->required();
  addFlag("--eval", "Turns dropout off and uses running statistics",
          request.predict, true);
  addMachine();
  addStep(/*withTraining=*/false);
  addPlan();
  setExamples({hasCompiler ? "cnn.onnx --data x.npz -o y.npz --precision fp32"
                           : "cnn.demi --data x.npz -o y.npz",
               "cnn.demi --data x.npz -o y.safetensors --eval"});
}

void Subcommand::defineInspect() {
  addPath("PROGRAM", "", "A .demi program, for this processor or another",
          request.input)
      ->required();
  setExamples({"cnn.demi"});
}

void define(CLI::App &app, Tool tool, Request &request) {
  app.set_version_flag("--version", app.get_name() + " " DEMI_VERSION,
                       "Print the version and exit");
  app.require_subcommand(0, 1);
  app.get_formatter()->enable_footer_formatting(false);
  app.footer(
      "'" + app.get_name() +
      " COMMAND --help' has flags and examples.\n"
      "Exit status: 0 done; 1 bad input or a failed run; 2 wrong usage.");
  if (tool == Tool::Compiler) {
    Subcommand(app, tool, request, Command::Optimize, "optimize",
               "Convert a model to mixed-precision ONNX")
        .defineOptimize();
    Subcommand(app, tool, request, Command::Compile, "compile",
               "Compile a model into a training program")
        .defineCompile();
  }
  Subcommand(app, tool, request, Command::Train, "train", "Train on a data set")
      .defineTrain();
  Subcommand(app, tool, request, Command::Run, "run",
             "Compute the outputs for some inputs")
      .defineRun();
  Subcommand(app, tool, request, Command::Inspect, "inspect",
             "Describe a program")
      .defineInspect();
}

void reportCutFile(int) {
  constexpr std::string_view message =
      "\nerror: an input file was cut short, or its disk failed, while it was "
      "being read\n";
  std::ignore = write(STDERR_FILENO, message.data(), message.size());
  _exit(1);
}

} // namespace

int runTool(Tool tool, int argc, const char *const *argv,
            const std::function<void(const Request &)> &serve) {
  // Either would kill the process with no word of the cause. The first comes
  // from mapped files; without the second, a write past the limit just fails.
  std::signal(SIGBUS, reportCutFile);
  std::signal(SIGXFSZ, SIG_IGN);

  bool hasCompiler = tool == Tool::Compiler;
  CLI::App app(hasCompiler
                   ? "Turns an FP32 ONNX model into a mixed-precision model or "
                     "training step."
                   : "Runs programs from 'demi compile', with no compiler.",
               hasCompiler ? "demi" : "demi-run");
  auto fail = [](std::string_view message) {
    std::cout.flush();
    std::cerr << "error: " << message << "\n";
    return 1;
  };
  auto failUsage = [&](std::string_view message) {
    fail(message);
    std::string command = app.get_name();
    for (const CLI::App *subcommand : app.get_subcommands())
      command += " " + subcommand->get_name();
    std::cerr << "note: see '" << command << " --help'\n";
    return 2;
  };

  Request request;
  try {
    define(app, tool, request);
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) {
      std::cerr << app.help();
      return 2;
    }
    serve(request);
    return 0;
  } catch (const CLI::Success &done) {
    return app.exit(done);
  } catch (const CLI::ParseError &error) {
    return failUsage(escaped(error.what()));
  } catch (const UsageError &error) {
    return failUsage(error.what());
  } catch (const Error &error) {
    return fail(error.what());
  } catch (const std::bad_alloc &) {
    return fail(escaped(request.input.string()) + ": out of memory");
  } catch (const std::exception &error) {
    return fail(escaped(request.input.string() + ": " + error.what()));
  }
}

} // namespace demi
