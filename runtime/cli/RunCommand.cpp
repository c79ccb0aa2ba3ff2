//===- RunCommand.cpp - The run command, given a program ------------------===//

#include "runtime/cli/RunCommand.h"

#include "runtime/cli/Outputs.h"
#include "runtime/cli/Profiling.h"
#include "runtime/data/Conversion.h"
#include "runtime/data/Npz.h"
#include "runtime/data/Safetensors.h"
#include "runtime/format/Text.h"

#include <algorithm>
#include <cmath>
#include <iostream>

namespace demi {

using format::EntryKind;
using format::EntryT;

static bool writesNpz(const Request &request) {
  return outputFormat(request, {".npz", ".safetensors"}) == ".npz";
}

void checkRunOutputs(const Request &request, const DataFile &data,
                     std::vector<std::filesystem::path> modelFiles) {
  modelFiles.insert(modelFiles.end(), data.files().begin(), data.files().end());
  checkOutputs(request, modelFiles);
  if (writesNpz(request))
    requireNpzSupport(request.output);
}

/// Narrows the entries down array by array, so that a refusal names the first
/// array that no variant takes.
static const EntryT &selectEntry(std::vector<const EntryT *> entries,
                                 const std::vector<const Array *> &arrays) {
  std::erase_if(entries, [names = inputNames(*entries.front())](auto *entry) {
    return inputNames(*entry) != names;
  });
  for (size_t i = 0; i < arrays.size(); ++i) {
    std::string shapes;
    std::erase_if(entries, [&](const EntryT *entry) {
      const std::vector<int64_t> &shape = entry->inputs[i]->buffer->shape;
      if (shapes.find(formatShape(shape)) == shapes.npos)
        shapes += (shapes.empty() ? "" : " or ") + formatShape(shape);
      return shape != arrays[i]->shape;
    });
    if (entries.empty())
      arrays[i]->origin.refuse(
          "has the shape " + formatShape(arrays[i]->shape) +
          ", but the program takes " + shapes +
          "\nnote: 'run' feeds each array whole; compile a variant for this "
          "shape with --dim, or give 'demi run' the model as --source");
  }
  return *entries.front();
}

/// In FP16 an overflow is the likely cause, and the file would not tell.
static void warnIfNotFinite(Runtime &runtime, const format::PortT &output) {
  if (runtime.description().precision != "fp16" ||
      output.buffer->type != format::ElementType::F32 ||
      std::ranges::all_of(runtime.view<float>(output),
                          [](float x) { return std::isfinite(x); }))
    return;
  std::cerr << "warning: output " << quoted(output.name)
            << " holds inf or NaN\n"
            << "note: if it is finite with --precision fp32, a value "
               "overflowed fp16\n";
}

std::string runOnce(const Request &request, Runtime &runtime, DataFile &data) {
  std::vector<const EntryT *> entries =
      requireEntries(runtime, request.input.string(),
                     request.predict ? EntryKind::Predict : EntryKind::Run);
  std::vector<std::string> names = inputNames(*entries.front());
  std::vector<const Array *> arrays = data.require(names);
  const EntryT &entry = selectEntry(entries, arrays);
  for (size_t i = 0; i < arrays.size(); ++i) {
    const format::PortT &port = *entry.inputs[i];
    checkValues(*arrays[i], port);
    copyArray(*arrays[i], port.buffer->type, runtime.bytes(port).data());
  }
  seedDropout(runtime, request.training.seed);
  runtime.call(entry);

  bool isNpz = writesNpz(request);
  std::vector<Array> outputs;
  std::vector<std::string> written;
  std::string summary;
  for (const auto &port : entry.outputs) {
    // A graph may list one value as an output twice.
    if (std::ranges::count(written, port->name))
      continue;
    written.push_back(port->name);
    warnIfNotFinite(runtime, *port);
    Array output = arrayOver(port->name, *port->buffer, runtime.bytes(*port));
    ScalarType type = declaredTypeOf(*port);
    if (isNpz && infoOf(type).npyCode.empty())
      type = ScalarType::F32;
    outputs.push_back(convertedTo(type, output));
    summary += (summary.empty() ? "" : ", ") + quoted(port->name) + " " +
               std::string(infoOf(type).numpyName) + formatShape(output.shape);
  }
  (isNpz ? writeNpz : writeSafetensors)(outputs, request.output);
  noteUnusedArrays(data, names);
  profileCalls(request, runtime, entry);
  return summary;
}

} // namespace demi
