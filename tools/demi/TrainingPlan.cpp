//===- TrainingPlan.cpp - The entries that a run needs --------------------===//

#include "tools/demi/TrainingPlan.h"

#include "runtime/data/Conversion.h"
#include "runtime/format/Text.h"
#include "tools/demi/Compile.h"
#include "tools/demi/Shapes.h"

#include <algorithm>

namespace demi {

using format::EntryKind;

static void addEntry(CompileOptions &options, EntryKind kind,
                     const InputShapes &shapes) {
  auto variant =
      std::ranges::find(options.variants, shapes, &Variant::inputShapes);
  if (variant == options.variants.end())
    variant = options.variants.insert(variant, {shapes, {}});
  variant->entries.push_back(kind);
}

/// A loss that is yet to be chosen may be the graph's own, which needs none.
static bool wantsLabels(const Model &model, const std::string &loss,
                        const DataFile &data) {
  if (model.hasTrainingGraph() || loss.starts_with("output:"))
    return false;
  if (loss != "auto" || data.contains(labelsName))
    return true;
  // If an input is missing as well, one refusal should name both.
  return !std::ranges::all_of(inputNames(model),
                              std::bind_front(&DataFile::contains, &data)) &&
         std::ranges::none_of(model.outputs(), [](const Signature &output) {
           return output.name == "loss" || !output.shape ||
                  output.shape->empty();
         });
}

CompileOptions planTraining(Request &request, const Model &model,
                            TrainingData &data) {
  CompileOptions options = optionsFrom(request, model);
  Dimensions dimensions(model, request.step.dimensions);
  BatchOptions &batches = request.training.batches;
  int ranks = Peers(request.ranks).size();
  int64_t batchSize = dimensions.chooseBatchSize(batches.batchSize, ranks);
  batches.batchSize = batchSize;

  std::vector<std::string> names = inputNames(model);
  if (wantsLabels(model, options.loss, data.train) &&
      !std::ranges::count(names, labelsName))
    names.push_back(labelsName);
  Samples samples(data.train, names);
  int64_t share = (batchSize - 1) / ranks + 1;
  // A wrong shape is the likelier fault, so it is looked for first.
  dimensions.batchShapesOf(samples.arrays(), share);
  if (batches.dropLast)
    samples.requireFullBatch(batchSize);
  BatchPlan plan(samples.count(), batchSize, batches, ranks);
  bool isFixed = dimensions.fixedBatchSize().has_value();
  plan.packsShortBatch = isFixed;
  std::vector<int64_t> sizes = plan.shareSizes();
  if (isFixed && sizes.back() != share)
    throw Error(escaped(model.path().string()) + ": " +
                describeLastBatch(samples.count(), batchSize) +
                ", but the model's batch dimension is fixed\n"
                "note: leave that batch out with --drop-last, or export the "
                "model with a dynamic first axis, for --dim batch=" +
                std::to_string(share) + "," + std::to_string(sizes.back()));
  for (int64_t size : sizes)
    addEntry(options,
             batches.accumulate > 1 || ranks > 1 ? EntryKind::Accumulate
                                                 : EntryKind::Train,
             dimensions.batchShapesOf(samples.arrays(), size));
  if (std::ranges::count(names, labelsName)) {
    const Array &labels = *data.train.require({labelsName}).front();
    options.labels = {batchShape(labels, sizes.front()), isFloat(labels.type)};
  }

  if (data.eval) {
    Samples held(*data.eval, names);
    for (int64_t size : isFixed ? std::vector{share}
                                : BatchPlan(held.count(), share, {}).sizes())
      addEntry(options, EntryKind::Evaluate,
               dimensions.batchShapesOf(held.arrays(), size));
  }
  return options;
}

} // namespace demi
