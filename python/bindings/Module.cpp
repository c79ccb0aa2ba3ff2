//===- Module.cpp - The extension demi._native ----------------------------===//
//
// It holds the runtime and no compiler. python/demi/_native.pyi describes it.
//
//===----------------------------------------------------------------------===//

#include "python/bindings/Arrays.h"
#include "python/bindings/Callbacks.h"
#include "runtime/cli/LabelShift.h"
#include "runtime/cli/Outputs.h"
#include "runtime/cli/ProgramCommands.h"
#include "runtime/cli/Settings.h"
#include "runtime/data/Conversion.h"
#include "runtime/data/Safetensors.h"
#include "runtime/format/OutputFile.h"
#include "runtime/train/CheckpointFolder.h"
#include "runtime/train/StepLog.h"
#include "runtime/train/Weights.h"

#include <charconv>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <unistd.h>

namespace fs = std::filesystem;

using namespace demi;
using namespace demi::python;
using format::DescriptionT;

namespace {

/// A session that works without the GIL, and with the log of `--log`.
class BoundSession {
public:
  BoundSession(Program &program, const Request &request, const fs::path &name,
               int64_t variant, nb::object programs);
  ~BoundSession() {
    // A forked process must not free its parent's GPU or wait for its threads.
    if (getpid() != process)
      std::ignore = session.release();
  }

  /// Calls `action` on the session, with the GIL released.
  template <typename Action>
  auto work(Action action) {
    if (isBusy)
      throw UsageError("the trainer is in the middle of another call");
    Busy busy(isBusy);
    nb::gil_scoped_release released;
    return std::invoke(action, *session);
  }
  /// As above, with a batch for that variant.
  template <typename Action>
  auto work(int64_t variant, const nb::dict &tensors, Action action) {
    Loan loan;
    Batch batch = loan.borrow(tensors);
    return work([&](Session &session) {
      session.selectVariant(variant);
      return std::invoke(action, session, batch);
    });
  }

  nb::tuple step(int64_t variant, const nb::list &tensors);
  std::vector<std::string> takeWarnings();
  bool resume(const fs::path &folder);
  fs::path saveCheckpoint(const fs::path &folder);

private:
  struct Busy {
    explicit Busy(bool &flag) : flag(flag = true) {}
    ~Busy() { flag = false; }
    bool &flag;
  };

  Callbacks callbacks;
  std::unique_ptr<Session> session;
  fs::path logPath;
  std::optional<StepLog> log;
  pid_t process = getpid();
  bool isBusy = false, hasStepped = false;
  /// A warning that has yet to be taken.
  std::string labelShift;
};

} // namespace

/// As the log spells it, so that a rate of 0.001 reads back as 0.001.
static double shortest(float value) {
  char text[32];
  double result = value;
  std::from_chars(text, std::to_chars(text, std::end(text), value).ptr, result);
  return result;
}

BoundSession::BoundSession(Program &program, const Request &request,
                           const fs::path &name, int64_t variant,
                           nb::object programs)
    : callbacks(programs), logPath(request.log) {
  if (request.device && program.description.target != "cuda")
    throw UsageError("--device chooses a GPU, but the program is for the CPU\n"
                     "note: compile it with --target cuda");
  SessionOptions options;
  options.runtime = {.threads = request.threads,
                     .name = name.string(),
                     .device = request.device.value_or(0),
                     .autotune = request.autotune};
  options.training = request.training;
  options.weights = request.weights;
  options.recipe =
      joinRecipe(namesProgram(request.input)
                     ? readSettings(program.description).value_or(StepFlags())
                     : request.step);
  options.variant = variant;
  SessionCompiler *compiler = programs.is_none() ? nullptr : &callbacks;
  nb::gil_scoped_release released;
  session = std::make_unique<Session>(std::move(program), options, compiler);
  callbacks.session = session.get();
  if (!logPath.empty())
    log.emplace(logPath, std::vector<std::string>());
}

nb::tuple BoundSession::step(int64_t variant, const nb::list &tensors) {
  Loan loan;
  std::vector<Batch> batches;
  for (nb::handle batch : tensors)
    batches.push_back(loan.borrow(nb::cast<nb::dict>(batch)));
  double milliseconds = 0;
  StepResult result = work([&](Session &session) {
    session.selectVariant(variant);
    Clock::time_point start = Clock::now() - callbacks.elapsed;
    StepResult taken = session.step(batches);
    milliseconds = std::chrono::duration<double, std::milli>(
                       Clock::now() - callbacks.elapsed - start)
                       .count();
    if (!std::exchange(hasStepped, true)) {
      DataFile first("the first batch", batches.front());
      labelShift = findLabelShift(session.description(), first);
    }
    if (log)
      log->append(taken, milliseconds);
    return taken;
  });
  nb::object overflow = nb::none();
  if (result.overflow != StepResult::Overflow::None) {
    const std::string &node = culpritOf(result);
    overflow = nb::make_tuple(std::string(spell(result.overflow)),
                              node.empty() ? nb::none() : nb::cast(node),
                              std::string(actionOf(result)));
  }
  return nb::make_tuple(nb::make_tuple(result.step, shortest(result.loss),
                                       shortest(result.learningRate),
                                       result.lossScale,
                                       shortest(result.gradientNorm),
                                       result.skipped, milliseconds),
                        overflow);
}

std::vector<std::string> BoundSession::takeWarnings() {
  // This follows every step, and to give up the GIL may be to wait for it.
  std::vector<std::string> warnings = session->takeWarnings();
  if (!labelShift.empty())
    warnings.push_back(std::exchange(labelShift, ""));
  return warnings;
}

bool BoundSession::resume(const fs::path &folder) {
  return work([&](Session &session) {
    bool isFound = session.resume(folder);
    if (isFound && log)
      log.emplace(logPath, std::vector<std::string>())
          .resumeAfter(session.progress().steps);
    return isFound;
  });
}

fs::path BoundSession::saveCheckpoint(const fs::path &folder) {
  return work([&](Session &session) {
    if (log)
      log->sync();
    return session.saveCheckpoint(folder);
  });
}

/// In the form that tools/demi/Job.cpp reads.
static nb::dict describe(const RunRecord &record) {
  auto finite = [](float value) {
    return std::isfinite(value) ? std::optional(value) : std::nullopt;
  };
  auto fields = [](auto &&...pairs) {
    return nb::dict().type()(std::forward<decltype(pairs)>(pairs)...);
  };
  using namespace nb::literals;
  auto range = [&](Magnitudes seen) {
    return fields("smallest"_a = seen.smallest, "largest"_a = seen.largest);
  };
  nb::list steps, events, layers;
  for (const RunRecord::Step &step : record.steps)
    steps.append(nb::make_tuple(step.step, finite(step.loss),
                                finite(step.learningRate), step.lossScale,
                                finite(step.gradientNorm)));
  for (const RunRecord::Event &event : record.events)
    events.append(fields("step"_a = event.step, "cause"_a = event.cause,
                         "node"_a = event.node, "action"_a = event.action));
  for (const LayerRange &layer : record.layers)
    layers.append(fields("node"_a = layer.node,
                         "values"_a = range(layer.values),
                         "gradients"_a = range(layer.gradients),
                         "hasHalfValues"_a = layer.hasHalfValues,
                         "hasHalfGradients"_a = layer.hasHalfGradients));
  return nb::cast<nb::dict>(
      fields("steps"_a = steps, "events"_a = events, "layers"_a = layers,
             "widened"_a = record.widened, "policy"_a = record.policy,
             "warnings"_a = record.warnings));
}

static void setWeights(Program &program, const nb::dict &tensors) {
  Loan loan;
  for (const Array &array : loan.borrow(tensors))
    for (const auto &variable : program.description.variables)
      if (isWeight(variable->role) && variable->data_offset >= 0 &&
          variable->name == array.origin.name &&
          variable->buffer->shape == array.shape)
        copyArray(array, variable->buffer->type,
                  program.data.data() + variable->data_offset);
}

static void translateErrors() {
  // The classes are kept for as long as the process lives.
  PyObject *classes = nb::module_::import_("demi._errors").release().ptr();
  nb::register_exception_translator(
      [](const std::exception_ptr &thrown, void *module) {
        auto raise = [&](const char *name, const Error &error) {
          nb::object type = nb::getattr(static_cast<PyObject *>(module), name);
          PyErr_Format(type.ptr(), "%s", error.what());
        };
        try {
          std::rethrow_exception(thrown);
        } catch (const UsageError &error) {
          raise("UsageError", error);
        } catch (const Error &error) {
          raise("Error", error);
        }
      },
      classes);
}

static void bindRequests(nb::module_ &module) {
  nb::class_<Request>(module, "Request")
      // Paths take any bytes, and strings only UTF-8.
      .def("__init__",
           [](Request *request, const std::vector<fs::path> &arguments) {
             new (request)
                 Request(parseRequest({arguments.begin(), arguments.end()}));
           })
      .def_prop_ro(
          "names_program",
          [](const Request &request) { return namesProgram(request.input); })
      .def("output_format",
           [](const Request &request) {
             return outputFormat(request, {".safetensors", ".onnx"});
           })
      .def("check_gpu",
           [](const Request &request) {
             if (request.step.target.starts_with("cuda"))
               findGpuTarget(request.device.value_or(0));
           })
      .def("check_files", [](const Request &request) {
        std::vector<fs::path> inputs;
        if (!request.weights.empty())
          inputs = DataFile(request.weights).files();
        checkOutputs(request, inputs);
      });
}

static void bindPrograms(nb::module_ &module) {
  nb::class_<DescriptionT>(module, "Description")
      .def_ro("loss", &DescriptionT::loss)
      .def_ro("precision", &DescriptionT::precision)
      .def_ro("optimizer", &DescriptionT::optimizer)
      .def_prop_ro("weights",
                   [](const DescriptionT &description) {
                     nb::dict roles;
                     for (const auto &variable : description.variables)
                       if (isWeight(variable->role))
                         roles[nb::cast(variable->name)] =
                             format::EnumNameRole(variable->role);
                     return roles;
                   })
      .def_prop_ro("entries", [](const DescriptionT &description) {
        nb::list entries;
        for (const auto &entry : description.entries)
          entries.append(nb::make_tuple(format::EnumNameEntryKind(entry->kind),
                                        layoutsOf(*entry)));
        return entries;
      });

  auto withoutGil = nb::call_guard<nb::gil_scoped_release>();
  nb::class_<Program>(module, "Program")
      .def_static("read", readProgram, withoutGil)
      .def_static("read_checked", readCheckedProgram, withoutGil)
      .def("set_weights", setWeights)
      .def_ro("description", &Program::description);
}

static void bindSessions(nb::module_ &module) {
  using Self = BoundSession &;
  using Tensors = const nb::dict &;
  nb::class_<BoundSession>(module, "Session")
      .def(nb::init<Program &, const Request &, const fs::path &, int64_t,
                    nb::object>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("step", &BoundSession::step)
      .def("evaluate",
           [](Self self, int64_t variant, Tensors tensors) {
             Evaluation sums = self.work(variant, tensors, &Session::evaluate);
             return nb::make_tuple(sums.loss(), sums.count, sums.correct);
           })
      .def("predict",
           [](Self self, int64_t variant, Tensors tensors) {
             return toNumpy(self.work(
                 variant, tensors, [](Session &session, const Batch &batch) {
                   return session.compute(batch, format::EntryKind::Predict);
                 }));
           })
      .def("find_gradients",
           [](Self self, int64_t variant, Tensors tensors) {
             Session::Gradients found =
                 self.work(variant, tensors, &Session::findGradients);
             return nb::make_tuple(found.loss, toNumpy(found.arrays));
           })
      .def("measure_ranges",
           [](Self self, int64_t variant, Tensors tensors) {
             self.work(variant, tensors, &Session::measureRanges);
           })
      .def_prop_rw(
          "lr",
          [](Self self) { return shortest(self.work(&Session::learningRate)); },
          [](Self self, float rate) {
            self.work([&](Session &session) { session.setLearningRate(rate); });
          })
      .def("weights",
           [](Self self) { return toNumpy(self.work(&Session::weights)); })
      .def("graph_state",
           [](Self self) { return toNumpy(self.work(&Session::graphState)); })
      .def("set_weights",
           [](Self self, Tensors tensors) {
             Loan loan;
             std::vector<Array> arrays = loan.borrow(tensors);
             return self.work(
                 [&](Session &session) { return session.setWeights(arrays); });
           })
      .def("save_checkpoint", &BoundSession::saveCheckpoint)
      .def("resume", &BoundSession::resume)
      .def_prop_ro(
          "steps",
          [](Self self) { return self.work(&Session::progress).steps; })
      .def_prop_ro("description",
                   [](Self self) {
                     return self.work([](Session &session) {
                       return &session.description();
                     });
                   })
      .def("record",
           [](Self self) { return describe(self.work(&Session::record)); })
      .def("take_warnings", &BoundSession::takeWarnings);
}

NB_MODULE(_native, module) {
  // A trainer may well be alive when the interpreter ends.
  nb::set_leak_warnings(false);
  translateErrors();
  module.attr("__version__") = DEMI_VERSION;
  bindRequests(module);
  bindPrograms(module);
  bindSessions(module);
  module.def("layouts", [](const nb::dict &tensors) {
    Loan loan;
    return layoutsOf(loan.borrow(tensors));
  });
  module.def("write_safetensors",
             [](const nb::dict &tensors, const fs::path &path) {
               Loan loan;
               std::vector<Array> arrays = loan.borrow(tensors);
               nb::gil_scoped_release released;
               writeSafetensors(arrays, path);
             });
  module.def("list_checkpoints", [](const fs::path &folder) {
    return CheckpointFolder(folder).steps();
  });
  module.def("write_file", [](const fs::path &path, const std::string &text) {
    OutputFile(path).write(text).commit();
  });
}
