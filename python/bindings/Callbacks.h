//===- Callbacks.h - A session's compiler, written in Python ----*- C++ -*-===//

#ifndef DEMI_PYTHON_BINDINGS_CALLBACKS_H
#define DEMI_PYTHON_BINDINGS_CALLBACKS_H

#include "runtime/session/Session.h"

#include <chrono>
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace demi::python {

namespace nb = nanobind;

using Clock = std::chrono::steady_clock;

/// A name, a shape, and whether the elements are floats.
using Layout = std::tuple<std::string, std::vector<int64_t>, bool>;

inline std::vector<Layout> layoutsOf(const format::EntryT &entry) {
  std::vector<Layout> layouts;
  layouts.reserve(entry.inputs.size());
  for (const auto &port : entry.inputs)
    layouts.emplace_back(port->name, port->buffer->shape,
                         port->buffer->type <= format::ElementType::BF16);
  return layouts;
}

inline std::vector<Layout> layoutsOf(const Batch &batch) {
  std::vector<Layout> layouts;
  layouts.reserve(batch.size());
  for (const Array &array : batch)
    layouts.emplace_back(array.origin.name, array.shape, isFloat(array.type));
  return layouts;
}

/// Forwards to a `demi._programs.Programs`, from a thread that has released the
/// GIL. Python's exceptions pass through the session as they are.
class Callbacks : public SessionCompiler {
public:
  explicit Callbacks(nb::object programs) : programs(std::move(programs)) {}

  Program compile(format::EntryKind kind, const Batch &batch) override {
    Visit visit(*this);
    return take(programs.attr("compile")(format::EnumNameEntryKind(kind),
                                         layoutsOf(batch), describe()));
  }

  /// The session then asks for each entry again, as it needs it.
  Program widen(const std::vector<std::string> &nodes) override {
    Visit visit(*this);
    programs.attr("widened") = nodes;
    return {};
  }

  std::vector<std::string>
  selectHalf(const std::vector<std::string> &nodes) override {
    Visit visit(*this);
    return nb::cast<std::vector<std::string>>(
        programs.attr("select_half")(nodes, describe()));
  }

  Program compileReference(const format::EntryT &like) override {
    Visit visit(*this);
    try {
      return take(
          programs.attr("compile_reference")(layoutsOf(like), describe()));
    } catch (const nb::python_error &error) {
      // A diagnosis can do without it, but Ctrl-C must get through.
      if (!error.matches(PyExc_Exception))
        throw;
      throw Error(error.what());
    }
  }

  const Session *session = nullptr;
  /// The time spent in Python so far.
  Clock::duration elapsed = {};

private:
  struct Visit {
    explicit Visit(Callbacks &callbacks) : elapsed(callbacks.elapsed) {}
    ~Visit() { elapsed += Clock::now() - start; }

    Clock::duration &elapsed;
    Clock::time_point start = Clock::now();
    nb::gil_scoped_acquire gil;
  };

  static Program take(const nb::object &program) {
    return std::move(nb::cast<Program &>(program));
  }
  nb::object describe() const {
    return nb::cast(&session->description(), nb::rv_policy::reference);
  }

  nb::object programs;
};

} // namespace demi::python

#endif // DEMI_PYTHON_BINDINGS_CALLBACKS_H
