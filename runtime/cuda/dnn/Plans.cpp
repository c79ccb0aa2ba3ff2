//===- Plans.cpp - Loads cuDNN and picks its engines ----------------------===//

#include "runtime/cuda/dnn/Plans.h"

#include "runtime/format/Error.h"

#include <set>

namespace demi::cuda::dnn {

/// Before this release, the backward pass of attention needs a copy from the
/// host, which a CUDA graph cannot replay.
constexpr size_t oldestVersion = 91600;

/// Compiling is most of the time that planning takes, so engines that need it
/// are candidates only near the top of cuDNN's ranking, or for want of others.
constexpr size_t compiledRanks = 2;

static std::string versionName(size_t version) {
  return std::to_string(version / 10000) + "." +
         std::to_string(version / 100 % 100);
}

/// cuDNN opens these by name when it first needs them. Opened beforehand, they
/// may be in any folder that the runtime searches.
static void openDependencies() {
  SharedLibrary::tryOpen("libcuda.so.1");
  SharedLibrary::tryOpen("libcublasLt.so.13");
  if (auto compiler = SharedLibrary::tryOpen("libnvrtc.so.13")) {
    int major = 0, minor = 0;
    compiler->get<int (*)(int *, int *)>("nvrtcVersion")(&major, &minor);
    SharedLibrary::tryOpen("libnvrtc-builtins.so." + std::to_string(major) +
                           "." + std::to_string(minor));
  }
}

static SharedLibrary openLibrary() {
  std::string remedy =
      "install cuDNN " + versionName(oldestVersion) + " or later for CUDA 13";
  SharedLibrary cudnn("libcudnn.so.9", "cuDNN", remedy);
  openDependencies();
  size_t version = cudnn.get<decltype(&cudnnGetVersion)>("cudnnGetVersion")();
  if (version < oldestVersion)
    throw Error(cudnn.path() + " is cuDNN " + versionName(version) +
                ", which is too old\nnote: " + remedy);
  bindLibrary(cudnn.handle());
  return cudnn;
}

const SharedLibrary &library() {
  static const SharedLibrary cudnn = openLibrary();
  return cudnn;
}

static std::vector<int64_t> pickEngines(Graph &graph,
                                        const PlanLimits &limits) {
  std::vector<int64_t> engines;
  std::optional<int64_t> leastOversized;
  std::set<std::string> seen;
  std::string reason = "it offers no engine";
  for (int64_t engine = 0;
       engine < graph.engineCount() && engines.size() < limits.candidates;
       ++engine) {
    // The fallback list repeats some of the heuristic's choices.
    std::string name = graph.engineName(engine);
    if (!seen.insert(name).second ||
        (engines.size() >= compiledRanks && graph.compilesAtRunTime(engine)))
      continue;
    try {
      graph.buildPlan(engine);
    } catch (const Error &error) {
      if (engine == 0)
        reason = "every engine failed; " + name + " said: " + error.what();
      continue;
    }
    size_t bytes = graph.workspaceBytes(engine);
    if (bytes <= limits.workspaceBytes)
      engines.push_back(engine);
    else if (!leastOversized || bytes < graph.workspaceBytes(*leastOversized))
      leastOversized = engine;
  }
  if (!engines.empty())
    return engines;
  if (!leastOversized)
    throw Error(reason);
  return {*leastOversized};
}

/// cuDNN gives a traceback for each engine that declined, which runs to pages.
/// The entries that say something read "Reason: SENTENCE at: CONDITION".
static std::string condense(const std::string &report) {
  constexpr std::string_view before = "Reason: ", after = " at: ";
  std::string summary;
  for (size_t end = report.find(after); end != std::string::npos;
       end = report.find(after, end + 1)) {
    size_t begin = report.rfind(before, end);
    if (begin == std::string::npos)
      continue;
    begin += before.size();
    std::string sentence = report.substr(begin, end - begin);
    if (summary.find(sentence) == std::string::npos)
      summary += (summary.empty() ? "" : "; ") + sentence;
  }
  return summary.empty() ? report : summary;
}

template <typename Problem>
static Plans buildPlans(const Problem &problem, const Target &target,
                        const PlanLimits &limits, const std::string &remedy) {
  library();
  try {
    Graph graph(problem, target);
    std::vector<int64_t> engines = pickEngines(graph, limits);
    return {std::move(graph), std::move(engines)};
  } catch (const Error &error) {
    throw Error(std::string("cuDNN has no ") +
                (target.deterministic ? "deterministic " : "") +
                "plan for it on sm_" + std::to_string(target.capability) +
                ": " + condense(error.what()) + "\nnote: " + remedy);
  }
}

Plans buildPlans(const ConvolutionProblem &problem, const Target &target,
                 const PlanLimits &limits) {
  return buildPlans(problem, target, limits,
                    "try another --precision, or a smaller batch");
}

Plans buildPlans(const AttentionProblem &problem, const Target &target) {
  // Each plan is compiled, and those after the first are for older GPUs.
  return buildPlans(problem, target, {1, SIZE_MAX},
                    "compile the model with --no-fused-attention");
}

} // namespace demi::cuda::dnn
