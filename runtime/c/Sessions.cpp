//===- Sessions.cpp - The C interface to a session ------------------------===//

#include "runtime/c/Boundary.h"
#include "runtime/cli/Settings.h"
#include "runtime/data/Conversion.h"
#include "runtime/data/Safetensors.h"
#include "runtime/format/Text.h"
#include "runtime/train/StepLog.h"

#include <deque>

using namespace demi;
using namespace demi::c;
using format::EntryKind;
using format::EntryT;

static_assert(DEMI_FLOAT64 - DEMI_BOOL == static_cast<int>(ScalarType::F64));

static demi_type typeOf(ScalarType type) {
  return DEMI_BOOL + static_cast<demi_type>(type);
}

namespace {
/// Arrays, and what the caller is shown of them.
struct Shown {
  void show(std::vector<Array> values, const demi_tensor **result,
            size_t *count) {
    arrays = std::move(values);
    tensors.clear();
    for (const Array &array : arrays)
      tensors.push_back({array.origin.name.c_str(), typeOf(array.type),
                         static_cast<int32_t>(array.shape.size()),
                         array.shape.data(), array.bytes.data()});
    *result = tensors.data();
    *count = tensors.size();
  }

  std::vector<Array> arrays;
  std::vector<demi_tensor> tensors;
};
} // namespace

struct demi_session {
  demi_session(Program program, const SessionOptions &options)
      : session(std::move(program), options) {}

  Session session;
  /// The last call's, whose memory is used again.
  std::vector<Batch> batches;
  /// By the list that they describe.
  std::map<const void *, std::vector<demi_port>> ports;
  Shown outputs, weights;
  std::deque<std::string> warnings;
  std::string warning, cause, culprit;
};

static Session &sessionOf(demi_session *session) {
  return require(session, "session")->session;
}

static void readTensor(const demi_tensor &tensor, Array &array) {
  if (!tensor.name)
    throw InvalidArgument("a tensor has no name");
  auto refuse = [&](const char *complaint) {
    throw InvalidArgument("tensor " + quoted(tensor.name) + " " + complaint);
  };
  if (tensor.type < DEMI_BOOL || tensor.type > DEMI_FLOAT64)
    refuse("has an unknown type");
  if (static_cast<size_t>(tensor.rank) > maxRank)
    refuse("has an impossible rank");
  if (tensor.rank > 0 && !tensor.shape)
    refuse("has no shape");
  array.origin.name = tensor.name;
  array.type = static_cast<ScalarType>(tensor.type - DEMI_BOOL);
  array.shape.assign(tensor.shape, tensor.shape + tensor.rank);
  size_t bytes = array.checkedByteCount();
  if (bytes > 0 && !tensor.data)
    refuse("has no data");
  array.bytes = {static_cast<const std::byte *>(tensor.data), bytes};
}

static std::span<const Batch> readBatches(demi_session *session,
                                          std::span<const demi_batch> given) {
  std::vector<Batch> &batches = require(session, "session")->batches;
  batches.resize(given.size());
  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i].count > 0)
      require(given[i].tensors, "tensors");
    batches[i].resize(given[i].count);
    for (size_t j = 0; j < given[i].count; ++j)
      readTensor(given[i].tensors[j], batches[i][j]);
  }
  return batches;
}

static const Batch &readBatch(demi_session *session, demi_batch given) {
  return readBatches(session, {&given, 1}).front();
}

/// A caller that was built against a later header has a larger structure, whose
/// further fields are left alone.
template <typename Result>
static void checkSize(const Result &result) {
  if (result.size < sizeof result)
    throw InvalidArgument("the result's 'size' must be set to its size");
}

demi_status demi_open(const char *path, const demi_options *options,
                      demi_session **session) {
  return guard(__func__, [&] {
    *require(session, "session") = nullptr;
    SessionOptions values = options ? options->values : SessionOptions();
    values.runtime.name = require(path, "path");
    Program program = readProgram(path);
    values.recipe =
        joinRecipe(readSettings(program.description).value_or(StepFlags()));
    *session = new demi_session(std::move(program), values);
  });
}

void demi_close(demi_session *session) { delete session; }

const char *demi_take_warning(demi_session *session) {
  const char *warning = nullptr;
  guard(__func__, [&] {
    for (std::string &text : sessionOf(session).takeWarnings())
      session->warnings.push_back(std::move(text));
    if (session->warnings.empty())
      return;
    session->warning = std::move(session->warnings.front());
    session->warnings.pop_front();
    warning = session->warning.c_str();
  });
  return warning;
}

static std::vector<const EntryT *> findVariants(demi_session *session,
                                                demi_purpose purpose) {
  auto select = [&](EntryKind kind) {
    std::vector<const EntryT *> entries;
    for (const auto &entry : sessionOf(session).description().entries)
      if (entry->kind == kind)
        entries.push_back(entry.get());
    return entries;
  };
  if (purpose == DEMI_EVALUATE)
    return select(EntryKind::Evaluate);
  if (purpose == DEMI_PREDICT)
    return select(EntryKind::Predict);
  if (purpose != DEMI_TRAIN)
    throw InvalidArgument("there is no purpose " + std::to_string(purpose));
  // A sharded program has no whole steps.
  std::vector<const EntryT *> whole = select(EntryKind::Train);
  return whole.empty() ? select(EntryKind::Accumulate) : whole;
}

static const EntryT &findVariant(demi_session *session, demi_purpose purpose,
                                 size_t variant) {
  std::vector<const EntryT *> entries = findVariants(session, purpose);
  if (variant >= entries.size())
    throw InvalidArgument("there is no variant " + std::to_string(variant) +
                          ": the program has " +
                          std::to_string(entries.size()) + " for that purpose");
  return *entries[variant];
}

static void showPorts(demi_session &session,
                      const std::vector<std::unique_ptr<format::PortT>> &list,
                      const demi_port **result, size_t *count) {
  require(result, "ports");
  require(count, "count");
  std::vector<demi_port> ports;
  for (const auto &port : list) {
    // A graph may list one value as an output twice.
    if (std::ranges::count(ports, port->name, &demi_port::name) > 0)
      continue;
    const std::vector<int64_t> &shape = port->buffer->shape;
    const format::ValueRangeT *range = port->range.get();
    ports.push_back({port->name.c_str(), typeOf(declaredTypeOf(*port)),
                     static_cast<int32_t>(shape.size()), shape.data(),
                     range != nullptr, range ? range->min : 0,
                     range ? range->max : 0});
  }
  const auto &kept = session.ports.try_emplace(&list, ports).first->second;
  *result = kept.data();
  *count = kept.size();
}

demi_status demi_count_variants(demi_session *session, demi_purpose purpose,
                                size_t *count) {
  return guard(__func__, [&] {
    *require(count, "count") = findVariants(session, purpose).size();
  });
}

demi_status demi_get_inputs(demi_session *session, demi_purpose purpose,
                            size_t variant, const demi_port **ports,
                            size_t *count) {
  return guard(__func__, [&] {
    const EntryT &entry = findVariant(session, purpose, variant);
    showPorts(*session, entry.inputs, ports, count);
  });
}

demi_status demi_get_outputs(demi_session *session, size_t variant,
                             const demi_port **ports, size_t *count) {
  return guard(__func__, [&] {
    const EntryT &entry = findVariant(session, DEMI_PREDICT, variant);
    showPorts(*session, entry.outputs, ports, count);
  });
}

static void step(demi_session *session, std::span<const demi_batch> batches,
                 demi_step_result *result) {
  if (result)
    checkSize(*result);
  StepResult taken = sessionOf(session).step(readBatches(session, batches));
  if (!result)
    return;
  bool hasCause = taken.overflow != StepResult::Overflow::None;
  session->cause = hasCause ? spell(taken.overflow) : "";
  session->culprit = culpritOf(taken);
  *result = {.size = result->size,
             .step = taken.step,
             .loss = taken.loss,
             .gradient_norm = taken.gradientNorm,
             .learning_rate = taken.learningRate,
             .loss_scale = taken.lossScale,
             .skipped = taken.skipped,
             .cause = session->cause.c_str(),
             .culprit = session->culprit.c_str()};
}

demi_status demi_step(demi_session *session, const demi_tensor *tensors,
                      size_t count, demi_step_result *result) {
  demi_batch batch{tensors, count};
  return guard(__func__, [&] { step(session, {&batch, 1}, result); });
}

demi_status demi_step_over(demi_session *session, const demi_batch *batches,
                           size_t count, demi_step_result *result) {
  return guard(__func__, [&] {
    if (count == 0)
      throw InvalidArgument("a step needs at least one batch");
    step(session, {require(batches, "batches"), count}, result);
  });
}

demi_status demi_get_learning_rate(demi_session *session, float *rate) {
  return guard(__func__, [&] {
    *require(rate, "rate") = sessionOf(session).learningRate();
  });
}

demi_status demi_set_learning_rate(demi_session *session, float rate) {
  return guard(__func__, [&] { sessionOf(session).setLearningRate(rate); });
}

demi_status demi_evaluate(demi_session *session, const demi_tensor *tensors,
                          size_t count, demi_evaluation *result) {
  return guard(__func__, [&] {
    checkSize(*require(result, "result"));
    Evaluation sums =
        sessionOf(session).evaluate(readBatch(session, {tensors, count}));
    *result = {result->size, sums.loss(), sums.count,
               sums.correct.value_or(-1)};
  });
}

demi_status demi_predict(demi_session *session, const demi_tensor *tensors,
                         size_t count, const demi_tensor **outputs,
                         size_t *output_count) {
  return guard(__func__, [&] {
    require(outputs, "outputs");
    require(output_count, "output_count");
    std::vector<Array> arrays = sessionOf(session).compute(
        readBatch(session, {tensors, count}), EntryKind::Predict);
    session->outputs.show(std::move(arrays), outputs, output_count);
  });
}

demi_status demi_get_weights(demi_session *session, const demi_tensor **weights,
                             size_t *count) {
  return guard(__func__, [&] {
    require(weights, "weights");
    require(count, "count");
    std::vector<Array> arrays = sessionOf(session).weights();
    session->weights.show(std::move(arrays), weights, count);
  });
}

demi_status demi_set_weights(demi_session *session, const demi_tensor *weights,
                             size_t count) {
  return guard(__func__, [&] {
    sessionOf(session).setWeights(readBatch(session, {weights, count}));
  });
}

demi_status demi_save_weights(demi_session *session, const char *path) {
  return guard(__func__, [&] {
    writeSafetensors(sessionOf(session).weights(), require(path, "path"));
  });
}

demi_status demi_save_checkpoint(demi_session *session, const char *folder) {
  return guard(__func__, [&] {
    sessionOf(session).saveCheckpoint(require(folder, "folder"));
  });
}

demi_status demi_resume(demi_session *session, const char *folder,
                        int64_t *steps) {
  return guard(__func__, [&] {
    sessionOf(session).resume(require(folder, "folder"));
    if (steps)
      *steps = session->session.progress().steps;
  });
}
