//===- CheckpointFile.cpp - Reads and writes checkpoints ------------------===//
//
// A file is a header, a description in JSON, the tensors and a checksum. That
// comes last so that each tensor is visited once. See docs/checkpoints.md.
//
//===----------------------------------------------------------------------===//

#include "runtime/format/CheckpointFile.h"

#include "runtime/format/Buffer.h"
#include "runtime/format/Text.h"

#include <array>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#define XXH_INLINE_ALL
#include <xxhash.h>

using nlohmann::json;

namespace demi {
namespace {

constexpr std::array<char, 8> magic = {'D', 'E', 'M', 'I', 'C', 'K', 'P', 'T'};
constexpr uint64_t formatVersion = 1;

struct Header {
  // Every version starts with these three, and ends with the checksum. That
  // tells a later version from damage.
  std::array<char, 8> magic;
  uint64_t version;
  uint64_t fileBytes;
  uint64_t descriptionBytes;
};
static_assert(sizeof(Header) == 32 &&
              std::endian::native == std::endian::little);

using Checksum = uint64_t;
constexpr size_t frameBytes = sizeof(Header) + sizeof(Checksum);

/// Thrown by the functions that read the description.
struct Malformed {};

} // namespace

DamagedCheckpoint::DamagedCheckpoint(const std::string &name,
                                     const std::string &problem)
    : Error(escaped(name) + ": the checkpoint is damaged: " + problem) {}

uint64_t hashBytes(std::span<const std::byte> bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

static void expect(bool condition) {
  if (!condition)
    throw Malformed();
}

/// JSON's strings are UTF-8, and a model's names need not be.
static json encodeText(const std::string &text) {
  if (escaped(text) == text)
    return text;
  return std::vector<uint8_t>(text.begin(), text.end());
}

static int64_t decodeCount(const json &value, uint64_t most = INT64_MAX) {
  expect(value.is_number_unsigned() && value.get<uint64_t>() <= most);
  return value.get<int64_t>();
}

static const json::array_t &decodeList(const json &value) {
  return value.get_ref<const json::array_t &>();
}

static std::string decodeText(const json &value) {
  if (value.is_string())
    return value.get<std::string>();
  std::string text;
  for (const json &byte : decodeList(value))
    text += static_cast<char>(decodeCount(byte, UINT8_MAX));
  return text;
}

template <typename Enum>
static Enum decodeEnum(const json &value, const char *const *names) {
  std::string name = decodeText(value);
  for (int i = 0; names[i]; ++i)
    if (name == names[i])
      return static_cast<Enum>(i);
  throw Malformed();
}

/// Takes the tensor's bytes off the front of `data`.
static Checkpoint::Tensor decodeTensor(const json &entry,
                                       std::span<const std::byte> &data) {
  Checkpoint::Tensor tensor;
  tensor.name = decodeText(entry.at("name"));
  tensor.role =
      decodeEnum<format::Role>(entry.at("role"), format::EnumNamesRole());
  tensor.type = decodeEnum<format::ElementType>(entry.at("type"),
                                                format::EnumNamesElementType());
  size_t size = elementBytes(tensor.type);
  for (const json &extent : decodeList(entry.at("shape"))) {
    tensor.shape.push_back(decodeCount(extent));
    expect(!__builtin_mul_overflow(size, tensor.shape.back(), &size));
  }
  expect(size <= data.size());
  tensor.bytes = data.first(size);
  data = data.subspan(size);
  return tensor;
}

static Checkpoint decode(std::span<const std::byte> text,
                         std::span<const std::byte> data) {
  auto *begin = reinterpret_cast<const char *>(text.data());
  const json description = json::parse(begin, begin + text.size());
  Checkpoint checkpoint;
  checkpoint.steps = decodeCount(description.at("steps"));
  checkpoint.fingerprint = decodeText(description.at("fingerprint"));
  for (const auto &[key, value] :
       description.at("settings").get_ref<const json::object_t &>())
    checkpoint.settings[key] = decodeText(value);
  for (const json &node : decodeList(description.at("widened")))
    checkpoint.widened.push_back(decodeText(node));
  for (const json &entry : decodeList(description.at("tensors")))
    checkpoint.tensors.push_back(decodeTensor(entry, data));
  expect(data.empty());
  return checkpoint;
}

bool looksLikeCheckpoint(std::span<const std::byte> file) {
  return file.size() >= magic.size() &&
         std::memcmp(file.data(), magic.data(), magic.size()) == 0;
}

Checkpoint readCheckpoint(std::span<const std::byte> file,
                          const std::string &name) {
  auto require = [&](bool condition, const std::string &problem) {
    if (!condition)
      throw DamagedCheckpoint(name, problem);
  };
  std::string truncated =
      "it is truncated after " + std::to_string(file.size()) + " bytes";
  require(file.size() >= frameBytes, truncated);
  require(looksLikeCheckpoint(file), "it does not start as a checkpoint does");
  Header header;
  std::memcpy(&header, file.data(), sizeof header);
  require(header.fileBytes <= file.size(), truncated);
  require(header.fileBytes == file.size(), "it has extra bytes at its end");
  Checksum checksum;
  std::memcpy(&checksum, file.last(sizeof checksum).data(), sizeof checksum);
  require(checksum == hashBytes(file.first(file.size() - sizeof checksum)),
          "it does not match its checksum");
  if (header.version != formatVersion)
    throw Error(escaped(name) + ": the checkpoint has format version " +
                std::to_string(header.version) +
                ", and this demi reads version " +
                std::to_string(formatVersion) + "\nnote: use a newer demi");

  std::span body = file.subspan(sizeof header, file.size() - frameBytes);
  try {
    expect(header.descriptionBytes <= body.size());
    return decode(body.first(header.descriptionBytes),
                  body.subspan(header.descriptionBytes));
  } catch (const Malformed &) {
  } catch (const json::exception &) {
  }
  throw DamagedCheckpoint(name, "its description is malformed");
}

static std::string encode(const Checkpoint &checkpoint) {
  json settings = json::object(), widened = json::array(),
       tensors = json::array();
  for (const auto &[key, value] : checkpoint.settings)
    settings[key] = encodeText(value);
  for (const std::string &node : checkpoint.widened)
    widened.push_back(encodeText(node));
  for (const Checkpoint::Tensor &tensor : checkpoint.tensors)
    tensors.push_back({{"name", encodeText(tensor.name)},
                       {"role", format::EnumNameRole(tensor.role)},
                       {"type", format::EnumNameElementType(tensor.type)},
                       {"shape", tensor.shape}});
  return json{{"steps", checkpoint.steps},
              {"fingerprint", encodeText(checkpoint.fingerprint)},
              {"settings", std::move(settings)},
              {"widened", std::move(widened)},
              {"tensors", std::move(tensors)}}
      .dump();
}

void writeCheckpoint(
    const Checkpoint &checkpoint,
    const std::function<std::span<const std::byte>(const Checkpoint::Tensor &)>
        &fetch,
    OutputFile &file) {
  std::string text = encode(checkpoint);
  Header header = {magic, formatVersion, frameBytes + text.size(), text.size()};
  for (const Checkpoint::Tensor &tensor : checkpoint.tensors)
    header.fileBytes += elementCount(tensor.shape) * elementBytes(tensor.type);

  XXH3_state_t hash;
  XXH3_64bits_reset(&hash);
  auto write = [&](std::span<const std::byte> bytes) {
    XXH3_64bits_update(&hash, bytes.data(), bytes.size());
    file.write(bytes);
  };
  write(std::as_bytes(std::span(&header, 1)));
  write(std::as_bytes(std::span(text)));
  for (const Checkpoint::Tensor &tensor : checkpoint.tensors)
    write(fetch(tensor));
  Checksum checksum = XXH3_64bits_digest(&hash);
  file.write(std::as_bytes(std::span(&checksum, 1)));
}

} // namespace demi
