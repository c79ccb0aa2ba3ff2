//===- Search.cpp - Widening nodes until the error is small ---------------===//
//
// Each round appends the suspects of the last run to one list, and a plan is a
// prefix of that list. Blame is an estimate, so only a measured plan is chosen:
// rounds grow bolder until one passes, and bisection then takes back what was
// not needed.
//
//===----------------------------------------------------------------------===//

#include "compiler/calibrate/Search.h"

#include "compiler/calibrate/Blame.h"
#include "dialects/demi/Annotations.h"
#include "dialects/onnx/Annotations.h"
#include "passes/Precision/OnnxKinds.h"
#include "runtime/format/Text.h"

#include <cmath>

using namespace mlir;
using namespace demi;
using namespace demi::calibration;
using namespace demi::onnx_ir;

/// The most of the squared error that each round may leave, whatever the
/// estimate asks for. After these rounds every node is widened.
static constexpr double boldness[] = {0.7, 0.6, 0.4, 0.2, 0.05};
/// The least that a round aims to leave: smaller shares are mostly noise.
static constexpr double finestShare = 0.01;
/// For this many rounds, inf and NaN are blamed on the nearest rounding.
static constexpr size_t nearsightedRounds = 3;
static constexpr int maxBisections = 4;
/// A run is not worth less than this share of the products' work.
static constexpr double negligibleWork = 0.02;
/// A plan that was fitted to the samples stays this far under the tolerance,
/// for the sake of other data and of kernels that sum in another order.
static constexpr double margin = 0.8;
/// When no plan passes, those this close to the best are as good.
static constexpr double nearBest = 1.25;

std::vector<OutputOp> calibration::getListedOutputs(GraphOp graph) {
  std::vector<OutputOp> outputs;
  for (OutputOp output : graph.getRegion().getOps<OutputOp>())
    if (!output->hasAttr(attr::implicit))
      outputs.push_back(output);
  return outputs;
}

namespace {
struct Goal {
  double tolerance = 0;
  /// Whether integers, booleans and strings must not differ at all.
  bool isExact = false;

  /// The error as a multiple of what is allowed.
  double getExcess(const Deviation &deviation) const {
    double error = deviation.getError();
    double excess = error > 0 ? error / tolerance : 0;
    // Mismatches grow in step with the error, so this leaves half of one.
    return isExact ? std::max(excess, 2.0 * double(deviation.getMismatches()))
                   : excess;
  }
  double getExcess(ArrayRef<Deviation> deviations) const {
    double worst = 0;
    for (const Deviation &deviation : deviations)
      worst = std::max(worst, getExcess(deviation));
    return worst;
  }
};

/// A plan that was measured.
struct Trial {
  /// How many of the suspects it widens.
  size_t length = 0;
  std::vector<Deviation> deviations;
  /// Of the half products.
  double halfWork = 0;
};

class Search {
public:
  Search(GraphOp graph, ProbedModel &model, function_ref<void()> plan)
      : graph(graph), outputs(getListedOutputs(graph)), model(model),
        plan(plan) {}

  Outcome run(double tolerance) {
    Trial first = measure(0), chosen = first;
    productWork = first.halfWork;
    if (Goal{tolerance}.getExcess(first.deviations) > 1) {
      tolerance *= margin;
      chosen = reach({tolerance}, first);
    }
    // A few near ties in a large output may never come out alike. They are
    // mended only if that leaves most of the products' work half.
    Goal exact{tolerance, /*isExact=*/true};
    if (Goal{tolerance}.getExcess(chosen.deviations) <= 1 &&
        exact.getExcess(chosen.deviations) > 1) {
      Trial mended = reach(exact, chosen);
      if (mended.halfWork >= chosen.halfWork / 2)
        chosen = mended;
    }
    apply(chosen.length);
    return {first.deviations, chosen.deviations, runs, std::ssize(pinned)};
  }

private:
  struct Step {
    Suspect suspect;
    std::string reason;
  };

  /// Plans the graph with the first `length` suspects widened.
  void apply(size_t length) {
    if (applied == length)
      return;
    for (NodeOp node : std::exchange(pinned, {}))
      for (StringRef name : {ir::attr::pin, ir::attr::basis, ir::attr::reason})
        node->removeAttr(name);
    Builder b(graph);
    for (const Step &step : ArrayRef(steps).take_front(length))
      for (NodeOp node : step.suspect.nodes) {
        if (node->hasAttr(ir::attr::pin))
          continue;
        node->setAttr(ir::attr::pin, b.getStringAttr("fp32"));
        node->setAttr(ir::attr::basis, b.getStringAttr("observed"));
        node->setAttr(ir::attr::reason, b.getStringAttr(step.reason));
        pinned.push_back(node);
      }
    plan();
    applied = length;
  }

  Trial measure(size_t length) {
    apply(length);
    latest = model.measure();
    measured = length;
    ++runs;
    Trial trial{length, latest.deviations};
    graph.walk([&](NodeOp node) {
      if (node->hasAttr(attr::half) && isOnnxProduct(node))
        trial.halfWork += estimateWork(node, model.getReference());
    });
    return trial;
  }

  static std::string explain(const Suspect &suspect, bool isNonFinite) {
    std::string output = quoted(OutputOp(suspect.output).getLabel());
    if (isNonFinite)
      return "rounding here led to inf or NaN in the output " + output;
    long percent = std::lround(100 * suspect.share);
    std::string share =
        percent ? "about " + std::to_string(percent) + "%" : "a little";
    return "rounding here made " + share + " of the error in the output " +
           output + ", which was over the tolerance";
  }

  /// The first suspects whose shares reach `wanted`, less any that a later and
  /// larger one has made needless.
  static void select(std::vector<Suspect> &suspects, double wanted) {
    size_t count = 0;
    while (count < suspects.size() && wanted > 0)
      wanted -= suspects[count++].share;
    suspects.resize(count);
    for (Suspect &suspect : llvm::reverse(suspects))
      if (wanted + suspect.share <= 0) {
        wanted += suspect.share;
        suspect.nodes.clear();
      }
    llvm::erase_if(suspects, [](Suspect &each) { return each.nodes.empty(); });
  }

  /// Adds steps for the errors of the plan that was measured last.
  void addSteps(const Goal &goal, size_t round) {
    SmallVector<Failure> failures;
    double excess = 1;
    bool isNonFinite = false;
    for (auto [output, deviation] : llvm::zip(outputs, latest.deviations)) {
      double own = goal.getExcess(deviation);
      if (own <= 1)
        continue;
      failures.push_back(
          {output, deviation.hasNewNonFinite(), round < nearsightedRounds});
      isNonFinite |= deviation.hasNewNonFinite();
      // One NaN is too many, but a changed shape does not say how far off it
      // is.
      excess = std::max(
          excess, std::isinf(own) && !deviation.hasNewNonFinite() ? 2 : own);
    }
    std::vector<Suspect> suspects =
        findSuspects(graph, model.getReference(), latest, failures);
    bool isLast = round >= std::size(boldness) || suspects.empty();
    if (!isLast)
      select(suspects, 1 - std::clamp(margin / (excess * excess), finestShare,
                                      boldness[round]));
    for (Suspect &suspect : suspects)
      steps.push_back({suspect, explain(suspect, isNonFinite)});
    if (!isLast)
      return;
    std::string reason = "the output " +
                         quoted(failures.front().output.getLabel()) +
                         " was over the tolerance with fewer nodes in FP32";
    graph.walk([&](NodeOp node) {
      if (canWiden(node))
        steps.push_back(
            {{{node}, 0, estimateWork(node, model.getReference())}, reason});
    });
  }

  /// A plan that meets the goal, or else the first that comes near the best.
  Trial reach(const Goal &goal, const Trial &start) {
    auto getExcess = [&](const Trial &trial) {
      return goal.getExcess(trial.deviations);
    };
    steps.resize(start.length);
    if (measured != start.length)
      measure(start.length);
    std::vector<Trial> trials = {start};
    while (getExcess(trials.back()) > 1) {
      addSteps(goal, trials.size() - 1);
      if (steps.size() == trials.back().length)
        break;
      trials.push_back(measure(steps.size()));
    }
    if (getExcess(trials.back()) <= 1)
      return bisect(goal, trials.end()[-2], trials.back());
    double best = *llvm::min_element(llvm::map_to_vector(trials, getExcess));
    return *llvm::find_if(trials, [&](const Trial &trial) {
      return getExcess(trial) <= best * nearBest;
    });
  }

  /// Halves the work, and not the count, of the steps between the two.
  Trial bisect(const Goal &goal, Trial failed, Trial passed) {
    for (int i = 0;
         i < maxBisections && passed.length > failed.length + 1 &&
         failed.halfWork - passed.halfWork > negligibleWork * productWork;
         ++i) {
      double work = 0;
      for (size_t at = failed.length; at < passed.length; ++at)
        work += steps[at].suspect.work;
      size_t middle = failed.length + 1;
      for (double taken = steps[failed.length].suspect.work;
           middle + 1 < passed.length &&
           taken + steps[middle].suspect.work <= work / 2;)
        taken += steps[middle++].suspect.work;
      Trial trial = measure(middle);
      (goal.getExcess(trial.deviations) <= 1 ? passed : failed) = trial;
    }
    return passed;
  }

  GraphOp graph;
  std::vector<OutputOp> outputs;
  ProbedModel &model;
  function_ref<void()> plan;

  std::vector<Step> steps;
  std::vector<NodeOp> pinned;
  /// The lengths of the plan that the graph has, and of the one in `latest`.
  std::optional<size_t> applied, measured;
  Run latest;
  int64_t runs = 0;
  double productWork = 0;
};
} // namespace

Outcome calibration::widenUntilWithin(double tolerance, GraphOp graph,
                                      ProbedModel &model,
                                      function_ref<void()> plan) {
  return Search(graph, model, plan).run(tolerance);
}
