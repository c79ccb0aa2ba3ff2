//===- Source.cpp - The model behind a program ----------------------------===//

#include "tools/demi/Source.h"

#include "runtime/cli/ProgramCommands.h"
#include "runtime/cli/Settings.h"
#include "runtime/format/Sharding.h"
#include "runtime/format/Text.h"
#include "tools/demi/Compile.h"

#include <algorithm>
#include <ranges>

namespace demi {

static Request withSettings(Request request,
                            const std::optional<StepFlags> &settings) {
  if (!settings && !request.step.report.empty())
    throw Error(escaped(request.input.string()) +
                ": the program does not say how it was compiled, which "
                "--report needs\nnote: compile it again");
  if (!settings)
    return request;
  std::filesystem::path report = request.step.report;
  request.step = *settings;
  request.step.report = report;
  return request;
}

SourcedProgram::SourcedProgram(const Request &given)
    : program(readCheckedProgram(given)),
      settings(readSettings(program.description)),
      request(withSettings(given, settings)),
      model(settings ? readModelToCompile(request.source, request)
                     : readModel(request.source)) {
  const std::string &fingerprint = program.description.fingerprint;
  if (fingerprint.empty() || fingerprint == model.fingerprint())
    return;
  mismatch = escaped(request.source.string()) +
             ": this is not the model that " + quoted(request.input.string()) +
             " was compiled from: its graph or its weights differ";
  // Such a model can still take the trained weights, as an earlier result can.
  if (given.command != Request::Command::Train || !given.step.report.empty())
    throw Error(mismatch +
                "\nnote: give that model to --source, or compile this one");
  settings.reset();
  request = given;
}

static bool trainsOn(const format::DescriptionT &program, int ranks) {
  if (std::vector<int> counts = shardedFor(program); !counts.empty())
    return std::ranges::count(counts, ranks) > 0;
  return ranks == 1 || std::ranges::any_of(program.entries, [](auto &entry) {
           return !findCollectives(*entry).empty();
         });
}

/// Evaluation pads its batches, so any size will do for it.
static bool takes(const format::EntryT &entry, const Variant &variant) {
  size_t firstAxis = entry.kind == format::EntryKind::Evaluate ? 1 : 0;
  auto [shape, port] = std::ranges::mismatch(
      variant.inputShapes, entry.inputs, [&](auto &wanted, auto &input) {
        return std::ranges::equal(wanted | std::views::drop(firstAxis),
                                  input->buffer->shape |
                                      std::views::drop(firstAxis));
      });
  return shape == variant.inputShapes.end();
}

bool SourcedProgram::mustCompile(const std::vector<Variant> &variants) {
  bool must = !request.step.report.empty() ||
              !trainsOn(program.description, Peers(request.ranks).size());
  for (const Variant &variant : variants)
    for (format::EntryKind kind : variant.entries)
      must |=
          std::ranges::none_of(program.description.entries, [&](auto &entry) {
            return entry->kind == kind && takes(*entry, variant);
          });
  if (must)
    program = {};
  return must;
}

} // namespace demi
