//===- CacheEntry.cpp - A compilation, less its model's weights -----------===//
//
// An entry is a program file, which has a version and checksums. Weights that
// the model holds are left out, and `settings` lists them, with the report.
//
//===----------------------------------------------------------------------===//

#include "tools/demi/CacheEntry.h"

#include "runtime/format/Buffer.h"
#include "runtime/format/ProgramFile.h"

#include <cstring>
#include <nlohmann/json.hpp>

namespace demi {

using nlohmann::json;
using Bytes = std::span<const std::byte>;

// The other members are those of a converted model, or of a run.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Report::Node, name, op, precision, basis,
                                   reason, module, inputs, hasFloats)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Report::Weight, name, elements, reason)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Report::Casts, naive, eliminated, fused,
                                   standalone, emulated)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Report, model, precision, isCompiled, nodes,
                                   trained, untrained, halfFlopShare, casts,
                                   generatedKernels, libraryCalls, peakBytes,
                                   warnings, notes)

static constexpr size_t alignment = 64;

/// Returns the offset at which the bytes now start.
static int64_t append(std::vector<std::byte> &data, Bytes bytes) {
  data.resize((data.size() + alignment - 1) / alignment * alignment);
  int64_t offset = std::ssize(data);
  data.insert(data.end(), bytes.begin(), bytes.end());
  return offset;
}

bool writeCacheEntry(const std::filesystem::path &path, const Model &model,
                     const Compilation &result, uint64_t mostBytes) {
  Bytes data = result.program.data;
  std::map<std::string, Bytes> weights = model.weights();
  Program entry = {result.program.description, {}};
  format::DescriptionT &description = entry.description;
  std::vector<size_t> leftOut;
  for (size_t i = 0; i < description.variables.size(); ++i) {
    format::VariableT &variable = *description.variables[i];
    if (variable.data_offset < 0)
      continue;
    Bytes own = data.subspan(variable.data_offset, byteCount(*variable.buffer));
    Bytes source = weights[variable.name];
    if (!own.empty() && own.size() == source.size() &&
        std::memcmp(own.data(), source.data(), own.size()) == 0) {
      leftOut.push_back(i);
      variable.data_offset = -1;
    } else if (entry.data.size() + own.size() > mostBytes) {
      return false;
    } else {
      variable.data_offset = append(entry.data, own);
    }
  }
  description.code_offset =
      append(entry.data,
             data.subspan(description.code_offset, description.code_bytes));
  // Unlike JSON, CBOR takes names that are not UTF-8.
  description.settings.clear();
  json::to_cbor(json::array({leftOut, result.report}), description.settings);
  try {
    writeProgram(entry, path);
    return true;
  } catch (const Error &) {
    return false;
  }
}

static Compilation restore(Program entry, const Model &model) {
  json notes = json::from_cbor(std::exchange(entry.description.settings, ""));
  std::map<std::string, Bytes> weights = model.weights();
  std::vector<format::VariableT *> leftOut;
  size_t size = entry.data.size();
  for (size_t index : notes.at(0)) {
    leftOut.push_back(entry.description.variables.at(index).get());
    size += weights.at(leftOut.back()->name).size() + alignment;
  }
  entry.data.reserve(size);
  for (format::VariableT *variable : leftOut)
    variable->data_offset = append(entry.data, weights.at(variable->name));
  return {std::move(entry), notes.at(1).get<Report>()};
}

std::optional<Compilation> readCacheEntry(const std::filesystem::path &path,
                                          const Model &model) {
  try {
    return restore(readProgram(path), model);
  } catch (const std::exception &) {
    return std::nullopt;
  }
}

} // namespace demi
