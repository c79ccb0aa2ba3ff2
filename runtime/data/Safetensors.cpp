//===- Safetensors.cpp - The safetensors format ---------------------------===//
//
// A file is the header's length in eight bytes, a JSON header that gives each
// array's type, shape and place, and the elements.
//
//===----------------------------------------------------------------------===//

#include "runtime/data/Safetensors.h"

#include "runtime/format/Error.h"
#include "runtime/format/OutputFile.h"
#include "runtime/format/Text.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

namespace fs = std::filesystem;
using nlohmann::json;

namespace demi {

static constexpr size_t lengthBytes = sizeof(uint64_t);
/// The format's own limit.
static constexpr uint64_t maxHeaderBytes = 100'000'000;
static const std::string metadataKey = "__metadata__";

bool looksLikeSafetensors(std::span<const std::byte> file) {
  std::string_view text = asText(file);
  return text.size() > lengthBytes && text[lengthBytes] == '{' &&
         text.substr(0, lengthBytes).find('\0') != text.npos;
}

/// Parsed, each bracket would take many times its own byte of memory. The
/// parser's callback could tell too, but makes it quadratic.
static bool isNestedTooDeeply(std::string_view text) {
  constexpr int maxDepth = 8;
  int depth = 0;
  bool inString = false;
  for (size_t i = 0; i < text.size() && depth <= maxDepth; ++i) {
    if (text[i] == '\\')
      ++i;
    else if (text[i] == '"')
      inString = !inString;
    else if (!inString)
      depth += (text[i] == '[' || text[i] == '{') -
               (text[i] == ']' || text[i] == '}');
  }
  return depth > maxDepth;
}

static Array readArray(const ArrayOrigin &origin, const json &entry,
                       std::span<const std::byte> data) {
  auto integers = [&](const char *key) {
    auto list = entry.find(key);
    if (list == entry.end() || !list->is_array() ||
        !std::all_of(list->begin(), list->end(),
                     [](const json &item) { return item.is_number_integer(); }))
      origin.refuse(std::string("has a corrupt header: see its ") + key);
    return list->get<std::vector<int64_t>>();
  };
  Array array;
  array.origin = origin;
  array.shape = integers("shape");

  auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string())
    origin.refuse("has a corrupt header: see its dtype");
  auto code = dtype->get<std::string>();
  const ScalarInfo *info = findScalar(&ScalarInfo::safetensorsCode, code);
  if (!info)
    origin.refuse("has the unsupported type " + quoted(code) +
                  "\nnote: convert it to float32");
  array.type = info->type;

  size_t size = array.checkedByteCount();
  std::vector<int64_t> place = integers("data_offsets");
  if (place.size() != 2 || place[0] < 0 || place[1] < place[0] ||
      static_cast<size_t>(place[1] - place[0]) != size)
    origin.refuse("has a corrupt header: its data_offsets " +
                  formatShape(place) + " do not fit its shape " +
                  formatShape(array.shape));
  if (static_cast<size_t>(place[1]) > data.size())
    origin.refuse("is truncated: it ends " +
                  std::to_string(place[1] - data.size()) +
                  " bytes past the end of the file");
  array.bytes = data.subspan(place[0], size);
  return array;
}

Catalog readSafetensors(const fs::path &path,
                        std::shared_ptr<const MappedFile> file) {
  auto damaged = [&](const std::string &how) {
    return Error(escaped(path.string()) + ": the safetensors file is " + how);
  };
  std::span<const std::byte> bytes = file->bytes();
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), std::min(lengthBytes, bytes.size()));
  if (length > maxHeaderBytes)
    throw damaged("corrupt: its header claims to be " + std::to_string(length) +
                  " bytes long");
  if (lengthBytes + length > bytes.size())
    throw damaged("truncated within its header");
  std::string_view text = asText(bytes.subspan(lengthBytes, length));
  if (isNestedTooDeeply(text))
    throw damaged("corrupt: its header is nested too deeply");
  auto header = std::make_shared<const json>(
      json::parse(text, nullptr, /*allow_exceptions=*/false));
  if (!header->is_object())
    throw damaged("corrupt: its header is not a JSON object");

  Catalog catalog;
  for (const auto &item : header->items()) {
    ArrayOrigin origin{path.string(), item.key()};
    catalog[origin.name] = [=] {
      Array array = readArray(origin, header->at(origin.name),
                              bytes.subspan(lengthBytes + length));
      array.owner = file;
      array.isMapped = true;
      return array;
    };
  }
  catalog.erase(metadataKey);
  return catalog;
}

void writeSafetensors(std::span<const Array> arrays, const fs::path &path) {
  // With the widest elements first, every array is aligned.
  std::vector<const Array *> order;
  for (const Array &array : arrays)
    order.push_back(&array);
  std::ranges::stable_sort(order, std::greater(), [](const Array *array) {
    return infoOf(array->type).bytes;
  });

  // Hugging Face's loaders ask for this tag.
  json header = {{metadataKey, {{"format", "pt"}}}};
  size_t end = 0;
  for (const Array *array : order) {
    size_t begin = std::exchange(end, end + array->bytes.size());
    header[array->origin.name] = {
        {"dtype", infoOf(array->type).safetensorsCode},
        {"shape", array->shape},
        {"data_offsets", {begin, end}}};
  }
  std::string text =
      header.dump(-1, ' ', false, json::error_handler_t::replace);
  text.append(-text.size() % lengthBytes, ' ');

  OutputFile output(path);
  uint64_t length = text.size();
  output.write(std::as_bytes(std::span(&length, 1))).write(text);
  for (const Array *array : order)
    output.write(array->bytes);
  output.commit();
}

} // namespace demi
