//===- Options.cpp - A session's options, by name -------------------------===//

#include "runtime/c/Boundary.h"
#include "runtime/format/Text.h"

#include <cfloat>

using namespace demi;
using namespace demi::c;

namespace {
struct Number {
  std::string_view name;
  double least, most;
  bool isWhole;
  std::string_view expectation;
  void (*set)(SessionOptions &, double);
};
} // namespace

/// Beyond it, a `double` skips integers.
static constexpr double mostWhole = 0x1p53;
static constexpr std::string_view fromZero = "a finite number from 0",
                                  aboveZero = "a finite number above 0",
                                  wholeFromZero = "a whole number from 0";

static constexpr Number numbers[] = {
    {"lr", 0, FLT_MAX, false, fromZero,
     [](SessionOptions &o, double x) { o.training.learningRate = x; }},
    {"momentum", 0, FLT_MAX, false, fromZero,
     [](SessionOptions &o, double x) { o.training.momentum = x; }},
    {"weight-decay", 0, FLT_MAX, false, fromZero,
     [](SessionOptions &o, double x) { o.training.weightDecay = x; }},
    {"clip-norm", 0, FLT_MAX, false, fromZero,
     [](SessionOptions &o, double x) { o.training.clipNorm = x; }},
    {"loss-scale", FLT_MIN, FLT_MAX, false, aboveZero,
     [](SessionOptions &o, double x) { o.training.lossScale = x; }},
    {"warmup", 0, mostWhole, true, wholeFromZero,
     [](SessionOptions &o, double x) { o.training.warmup = x; }},
    {"steps", 1, mostWhole, true, "a whole number from 1",
     [](SessionOptions &o, double x) { o.training.batches.steps = x; }},
    {"seed", 0, mostWhole, true, "a whole number from 0 to 2^53",
     [](SessionOptions &o, double x) { o.training.seed = x; }},
    {"threads", 0, INT32_MAX, true, wholeFromZero,
     [](SessionOptions &o, double x) { o.runtime.threads = x; }},
    {"device", 0, INT32_MAX, true, wholeFromZero,
     [](SessionOptions &o, double x) { o.runtime.device = x; }},
};

[[noreturn]] static void refuseName(std::string_view name) {
  std::string list;
  for (const Number &number : numbers)
    list += (list.empty() ? "" : ", ") + std::string(number.name);
  throw InvalidArgument("it has no option " + quoted(name) +
                        "\nnote: the numbers are " + list +
                        "; the texts are schedule, weights");
}

demi_status demi_create_options(demi_options **options) {
  return guard(__func__, [&] {
    require(options, "options");
    *options = new demi_options;
  });
}

void demi_free_options(demi_options *options) { delete options; }

demi_status demi_set_number(demi_options *options, const char *name,
                            double value) {
  return guard(__func__, [&] {
    SessionOptions &values = require(options, "options")->values;
    const Number *number =
        std::ranges::find(numbers, require(name, "name"), &Number::name);
    if (number == std::end(numbers))
      refuseName(name);
    if (!(value >= number->least && value <= number->most) ||
        (number->isWhole && value != std::trunc(value)))
      throw InvalidArgument(quoted(name) + " must be " +
                            std::string(number->expectation));
    number->set(values, value);
  });
}

static control::Schedule parseSchedule(std::string_view text) {
  constexpr std::string_view names[] = {"constant", "linear", "cosine"};
  const std::string_view *found = std::ranges::find(names, text);
  if (found == std::end(names))
    throw InvalidArgument("'schedule' must be constant, linear or cosine");
  return static_cast<control::Schedule>(found - names);
}

demi_status demi_set_text(demi_options *options, const char *name,
                          const char *value) {
  return guard(__func__, [&] {
    SessionOptions &values = require(options, "options")->values;
    std::string_view option = require(name, "name");
    if (option == "schedule")
      values.training.schedule = parseSchedule(require(value, "value"));
    else if (option == "weights")
      values.weights = require(value, "value");
    else
      refuseName(option);
  });
}
