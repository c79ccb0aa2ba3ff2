//===- CacheEntry.cpp - A compilation, less its model's weights -----------===//
//
// An entry is a program file, which has a version and checksums. Weights that
// the model holds are left out, and `settings` lists them, with the report.
//
//===----------------------------------------------------------------------===//

#include "tools/demi/CacheEntry.h"

#include "runtime/format/ProgramFile.h"
#include "tools/demi/PlanJson.h"
#include "tools/demi/ProgramData.h"

#include <cstring>

namespace demi {

using nlohmann::json;
using Bytes = std::span<const std::byte>;

bool writeCacheEntry(const std::filesystem::path &path, const Model &model,
                     const Compilation &result, uint64_t mostBytes) {
  std::map<std::string, Bytes> weights = model.weights();
  std::vector<size_t> leftOut;
  uint64_t kept = 0;
  Program entry = withoutValues(result.program, [&](size_t index, Bytes own) {
    Bytes source = weights[result.program.description.variables[index]->name];
    if (own.empty() || own.size() != source.size() ||
        std::memcmp(own.data(), source.data(), own.size()) != 0)
      return (kept += own.size()) > mostBytes;
    leftOut.push_back(index);
    return true;
  });
  if (kept > mostBytes)
    return false;
  format::DescriptionT &description = entry.description;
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
    size += weights.at(leftOut.back()->name).size() + dataAlignment;
  }
  entry.data.reserve(size);
  for (format::VariableT *variable : leftOut)
    variable->data_offset = appendData(entry, weights.at(variable->name));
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
