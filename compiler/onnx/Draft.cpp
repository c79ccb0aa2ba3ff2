//===- Draft.cpp - A model on its way to a file ---------------------------===//

#include "compiler/onnx/Draft.h"

#include "compiler/onnx/ModelImpl.h"
#include "runtime/format/OutputFile.h"
#include "runtime/format/Text.h"

#include <bit>
#include <cstring>

using namespace demi;
using llvm::ArrayRef;
using onnx::TensorProto;
namespace fs = std::filesystem;
namespace protobuf = google::protobuf;

/// A larger model gets a side file. The rest of 2 GiB is for the graph.
static constexpr uint64_t maxInlineBytes = 1'900'000'000;
/// Small tensors stay in the graph, where shape inference can read them.
static constexpr uint64_t minExternalBytes = 1024;
/// A large tensor starts on a page, so that readers can map it.
static constexpr uint64_t minMappedBytes = 1 << 20, pageBytes = 4096,
                          cacheLineBytes = 64;
/// How much is rounded at a time.
static constexpr size_t chunkBytes = 1 << 20;

//===----------------------------------------------------------------------===//
// Rounding. Both work on bits and have no branches, so that they vectorize.
//===----------------------------------------------------------------------===//

static constexpr uint32_t signBit = 0x80000000, infinityBits = 0x7F800000;

static uint32_t roundToBF16(uint32_t bits) {
  uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1), quiet = bits | 0x400000;
  return ((bits & ~signBit) > infinityBits ? quiet : rounded) >> 16;
}

static uint32_t roundToFP16(uint32_t bits) {
  constexpr auto bitsOf = [](float x) { return std::bit_cast<uint32_t>(x); };
  uint32_t magnitude = bits & ~signBit;
  uint32_t normal =
      (magnitude - bitsOf(0x1p-15F) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  // Between 0.5 and 1, FP32's steps are those of FP16's subnormal numbers.
  uint32_t subnormal =
      bitsOf(std::bit_cast<float>(magnitude) + 0.5F) - bitsOf(0.5F);
  uint32_t finite = magnitude < bitsOf(0x1p-14F) ? subnormal : normal;
  uint32_t beyond = magnitude > infinityBits ? 0x7E00 : 0x7C00;
  return (bits & signBit) >> 16 |
         (magnitude < bitsOf(0x1p16F) ? finite : beyond);
}

template <uint32_t (*Round)(uint32_t)>
static void roundEach(ArrayRef<char> floats, char *__restrict halves) {
  const char *__restrict in = floats.data();
#pragma clang loop vectorize(enable)
  for (size_t i = 0, count = floats.size() / sizeof(float); i < count; ++i) {
    uint32_t bits = 0;
    std::memcpy(&bits, in + i * sizeof(bits), sizeof(bits));
    auto half = static_cast<uint16_t>(Round(bits));
    std::memcpy(halves + i * sizeof(half), &half, sizeof(half));
  }
}

static void roundAll(ArrayRef<char> floats, int dataType, std::string &halves) {
  halves.resize(floats.size() / 2);
  if (dataType == TensorProto::BFLOAT16)
    roundEach<roundToBF16>(floats, halves.data());
  else
    roundEach<roundToFP16>(floats, halves.data());
}

//===----------------------------------------------------------------------===//
// Copying
//===----------------------------------------------------------------------===//

/// Copies a field that does not hold messages.
static void copyPlainField(const protobuf::Message &from, protobuf::Message &to,
                           const protobuf::FieldDescriptor *field) {
  using protobuf::FieldDescriptor, protobuf::Reflection;
  const Reflection &fields = *from.GetReflection();
  auto copyAs = [&]<typename T>(
                    T (Reflection::*get)(const protobuf::Message &,
                                         const FieldDescriptor *) const,
                    std::type_identity_t<void (Reflection::*)(
                        protobuf::Message *, const FieldDescriptor *, T) const>
                        set) {
    if (field->is_repeated())
      fields.GetMutableRepeatedFieldRef<T>(&to, field)
          .CopyFrom(fields.GetRepeatedFieldRef<T>(from, field));
    else
      (fields.*set)(&to, field, (fields.*get)(from, field));
  };
  switch (field->cpp_type()) {
  case FieldDescriptor::CPPTYPE_INT32:
    return copyAs(&Reflection::GetInt32, &Reflection::SetInt32);
  case FieldDescriptor::CPPTYPE_INT64:
    return copyAs(&Reflection::GetInt64, &Reflection::SetInt64);
  case FieldDescriptor::CPPTYPE_UINT32:
    return copyAs(&Reflection::GetUInt32, &Reflection::SetUInt32);
  case FieldDescriptor::CPPTYPE_UINT64:
    return copyAs(&Reflection::GetUInt64, &Reflection::SetUInt64);
  case FieldDescriptor::CPPTYPE_FLOAT:
    return copyAs(&Reflection::GetFloat, &Reflection::SetFloat);
  case FieldDescriptor::CPPTYPE_DOUBLE:
    return copyAs(&Reflection::GetDouble, &Reflection::SetDouble);
  case FieldDescriptor::CPPTYPE_BOOL:
    return copyAs(&Reflection::GetBool, &Reflection::SetBool);
  case FieldDescriptor::CPPTYPE_ENUM:
    return copyAs(&Reflection::GetEnumValue, &Reflection::SetEnumValue);
  default:
    return copyAs(&Reflection::GetString, &Reflection::SetString);
  }
}

void Draft::copy(const protobuf::Message &from, protobuf::Message &to,
                 ArrayRef<int> except) {
  const auto *tensor = protobuf::DynamicCastMessage<TensorProto>(&from);
  ArrayRef<char> bytes;
  bool isExternal = tensor && tensor->data_location() == TensorProto::EXTERNAL;
  if (tensor && (isExternal || !tensor->raw_data().empty() ||
                 parts.tensors.isBorrowed(*tensor)))
    bytes = parts.tensors.getBytes(*tensor);

  const protobuf::Reflection &reflection = *from.GetReflection();
  std::vector<const protobuf::FieldDescriptor *> fields;
  reflection.ListFields(from, &fields);
  for (const protobuf::FieldDescriptor *field : fields) {
    if (llvm::is_contained(except, field->number()) ||
        (!bytes.empty() && field->number() == TensorProto::kRawDataFieldNumber))
      continue;
    if (!field->message_type())
      copyPlainField(from, to, field);
    else if (!field->is_repeated())
      copy(reflection.GetMessage(from, field),
           *reflection.MutableMessage(&to, field));
    else
      for (int i : llvm::seq(reflection.FieldSize(from, field)))
        copy(reflection.GetRepeatedMessage(from, field, i),
             *reflection.AddMessage(&to, field));
  }
  if (const auto &unknown = reflection.GetUnknownFields(from); !unknown.empty())
    reflection.MutableUnknownFields(&to)->MergeFrom(unknown);

  if (!isExternal && bytes.empty())
    return;
  auto &copied = protobuf::DownCastMessage<TensorProto>(to);
  setBytes(copied, bytes);
  contents[&copied].wasExternal = isExternal;
}

void Draft::setBytes(TensorProto &tensor, ArrayRef<char> bytes) {
  tensor.clear_float_data();
  tensor.clear_double_data();
  tensor.clear_int32_data();
  tensor.clear_external_data();
  if (tensor.data_location() == TensorProto::EXTERNAL)
    tensor.clear_data_location();
  contents[&tensor].bytes = bytes;
}

void Draft::narrow(TensorProto &tensor, int dataType) {
  tensor.set_data_type(dataType);
  if (!contents.contains(&tensor)) {
    // The tensor holds its own numbers, and does so until they are rounded.
    const std::string &raw = tensor.raw_data();
    const auto &floats = tensor.float_data();
    contents[&tensor].bytes =
        raw.empty() ? ArrayRef(reinterpret_cast<const char *>(floats.data()),
                               floats.size() * sizeof(float))
                    : ArrayRef(raw.data(), raw.size());
  }
  contents[&tensor].needsRounding = true;
}

//===----------------------------------------------------------------------===//
// Writing
//===----------------------------------------------------------------------===//

void Draft::embed(TensorProto &tensor, const Contents &data) {
  std::string bytes;
  if (data.needsRounding)
    roundAll(data.bytes, tensor.data_type(), bytes);
  else
    bytes.assign(data.bytes.begin(), data.bytes.end());
  tensor.clear_float_data();
  tensor.set_raw_data(std::move(bytes));
}

void Draft::stream(OutputFile &file, const Contents &data, int dataType) {
  std::string halves;
  for (ArrayRef<char> rest = data.bytes; !rest.empty();) {
    ArrayRef<char> chunk = rest.take_front(chunkBytes);
    rest = rest.drop_front(chunk.size());
    if (data.needsRounding)
      roundAll(chunk, dataType, halves);
    file.write(data.needsRounding
                   ? std::string_view(halves)
                   : std::string_view(chunk.data(), chunk.size()));
  }
}

static void pointAt(TensorProto &tensor, const std::string &location,
                    uint64_t offset, uint64_t length) {
  auto add = [&](const char *key, const std::string &value) {
    auto *entry = tensor.add_external_data();
    entry->set_key(key);
    entry->set_value(value);
  };
  tensor.clear_float_data();
  tensor.clear_raw_data();
  tensor.set_data_location(TensorProto::EXTERNAL);
  add("location", location);
  add("offset", std::to_string(offset));
  add("length", std::to_string(length));
}

std::vector<Draft::Entry> Draft::takeContents() {
  auto embedNow = [&](TensorProto &tensor) {
    if (auto found = contents.find(&tensor); found != contents.end()) {
      embed(tensor, found->second);
      contents.erase(found);
    }
  };
  // ONNX's checker cannot read the parts of a sparse tensor from a side file.
  forEachTensor(
      proto, [](TensorProto &, const std::string &) {},
      [&](onnx::SparseTensorProto &tensor) {
        embedNow(*tensor.mutable_values());
        embedNow(*tensor.mutable_indices());
      });
  std::vector<Entry> entries;
  forEachTensor(proto, [&](TensorProto &tensor, const std::string &) {
    if (auto found = contents.find(&tensor); found != contents.end())
      entries.emplace_back(&tensor, found->second);
  });
  contents.clear();
  return entries;
}

std::string Draft::toBytes(const fs::path &name) const {
  std::string bytes;
  if (proto.ByteSizeLong() > INT_MAX || !proto.SerializeToString(&bytes))
    throw Error(escaped(name.string()) +
                ": the graph is past Protobuf's limit of 2 GiB");
  return bytes;
}

const fs::path &Draft::checkNotSource(const fs::path &output) const {
  std::error_code absent;
  for (const fs::path &input : source.files())
    if (fs::equivalent(input, output, absent))
      throw Error(escaped(output.string()) +
                  ": the output would replace a file of the source model\n"
                  "note: choose another output path");
  return output;
}

void Draft::write(const fs::path &destination, SideFile sideFile) {
  OutputFile file(checkNotSource(destination));
  std::vector<Entry> entries = takeContents();
  uint64_t total = proto.ByteSizeLong();
  for (const Contents &data : llvm::make_second_range(entries))
    total += data.size();
  // A device or a pipe has no folder to put a side file in.
  std::error_code absent;
  bool keepsExternal =
      sideFile == SideFile::AsInSource && !fs::is_other(destination, absent);
  auto goesOutside = [&](const TensorProto &tensor, const Contents &data) {
    bool isLarge = data.size() >= minExternalBytes;
    // Inference never reads a matrix.
    return (isLarge && total > maxInlineBytes) ||
           (keepsExternal && data.wasExternal &&
            (isLarge || (tensor.dims_size() > 1 && data.size() > 0)));
  };

  fs::path sidePath = destination.string() + ".data";
  std::optional<OutputFile> side;
  uint64_t end = 0;
  for (auto [tensor, data] : entries) {
    if (!goesOutside(*tensor, data)) {
      embed(*tensor, data);
      continue;
    }
    if (!side)
      side.emplace(checkNotSource(sidePath));
    uint64_t offset = llvm::alignTo(
        end, data.size() >= minMappedBytes ? pageBytes : cacheLineBytes);
    side->write(std::string(offset - end, '\0'));
    stream(*side, data, tensor->data_type());
    pointAt(*tensor, sidePath.filename(), offset, data.size());
    end = offset + data.size();
  }
  file.write(toBytes(destination));
  if (side)
    side->commit();
  file.commit();
}

ExportedModel Draft::serialize() {
  ExportedModel exported;
  for (TensorProto &tensor : *proto.mutable_graph()->mutable_initializer()) {
    Contents data = contents.lookup(&tensor);
    if (data.needsRounding || data.size() < minMappedBytes)
      continue;
    exported.weights.push_back({tensor.name(),
                                tensor.data_type(),
                                {tensor.dims().begin(), tensor.dims().end()},
                                std::as_bytes(std::span(data.bytes))});
    pointAt(tensor, "in memory", 0, data.size());
    forget(tensor);
  }
  for (auto [tensor, data] : takeContents())
    embed(*tensor, data);
  exported.proto = toBytes(source.path());
  return exported;
}
