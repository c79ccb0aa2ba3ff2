//===- PolicyFile.cpp - Reads a policy's TOML -----------------------------===//

#include "compiler/Policy.h"
#include "runtime/format/Text.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ConvertUTF.h"

#include <fstream>

// The parser recurses into values, and a policy nests only four deep.
#define TOML_MAX_NESTED_VALUES 8
#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

using namespace demi;
using llvm::StringRef;

static constexpr int64_t newestVersion = 1;
static constexpr size_t mostBytes = 64 << 20;
/// This bounds how deeply dotted keys nest, and so the parser's recursion.
static constexpr size_t mostLineBytes = 16 << 10;
static constexpr int64_t mostPositions = 1 << 20;

namespace {
struct Entry {
  StringRef key;
  const toml::node *value;
  toml::source_position place;
};
} // namespace

/// In the order of the file, which a `toml::table` does not keep.
static std::vector<Entry> getEntries(const toml::table &table) {
  std::vector<Entry> entries;
  for (const auto &[key, value] : table)
    entries.push_back({key.str(), &value, key.source().begin});
  llvm::sort(entries, [](const Entry &first, const Entry &second) {
    return first.place < second.place;
  });
  return entries;
}

namespace demi {
class PolicyReader {
public:
  explicit PolicyReader(const std::filesystem::path &path) {
    policy.path = path;
  }
  Policy run(const std::string &text);

private:
  [[noreturn]] void refuse(const Entry &entry,
                           const std::string &complaint) const {
    policy.refuse(entry.place.line, complaint);
  }

  toml::table parse(const std::string &text) const;
  std::vector<Entry> open(const Entry &table) const;
  void checkVersion(const Entry &entry) const;
  Policy::Rule readRule(const Entry &entry) const;
  std::vector<unsigned> readPositions(const Entry &entry) const;
  Policy::CustomOp readCustomOp(const Entry &entry) const;

  Policy policy;
};
} // namespace demi

std::string demi::readPolicyText(const std::filesystem::path &path) {
  auto refuseFile = [&](const std::string &complaint) {
    throw Error(escaped(path.string()) + ": " + complaint);
  };
  std::ifstream file(path, std::ios::binary);
  std::string text;
  char block[1 << 14];
  while (text.size() <= mostBytes &&
         file.read(block, sizeof(block)).gcount() > 0)
    text.append(block, file.gcount());
  if (text.size() > mostBytes)
    refuseFile("this is too large for a policy, whose limit is " +
               std::to_string(mostBytes >> 20) + " MiB");
  if (!file.eof())
    refuseFile("cannot read the policy: " +
               std::generic_category().message(errno));

  // Windows PowerShell redirects output to UTF-16.
  llvm::ArrayRef<char> bytes(text.data(), text.size());
  if (std::string converted; llvm::hasUTF16ByteOrderMark(bytes) &&
                             bytes.size() % 2 == 0 &&
                             llvm::convertUTF16ToUTF8String(bytes, converted))
    text = std::move(converted);
  if (StringRef(text).contains('\0'))
    refuseFile("this is a binary file, but a policy is TOML text");
  return text;
}

toml::table PolicyReader::parse(const std::string &text) const {
  unsigned number = 0;
  for (StringRef line : llvm::split(text, '\n')) {
    ++number;
    if (line.size() > mostLineBytes)
      policy.refuse(number, "the line is longer than the limit of " +
                                std::to_string(mostLineBytes) + " bytes");
  }
  try {
    return toml::parse(text);
  } catch (const toml::parse_error &error) {
    policy.refuse(error.source().begin.line,
                  "this is not valid TOML: " + escaped(error.description()) +
                      "\nnote: patterns and precisions go in quotes, as in "
                      "\"/head/*\" = \"fp32\"");
  }
}

std::vector<Entry> PolicyReader::open(const Entry &table) const {
  if (!table.value->is_table())
    refuse(table, quoted(table.key) + " must be a table\nnote: 'demi optimize "
                                      "--help' shows a whole policy");
  return getEntries(*table.value->as_table());
}

void PolicyReader::checkVersion(const Entry &entry) const {
  int64_t version = entry.value->value_exact<int64_t>().value_or(0);
  if (version < 1)
    refuse(entry, "'version' must be an integer from 1 up");
  if (version > newestVersion)
    refuse(entry, "the policy has version " + std::to_string(version) +
                      ", but this demi reads up to version " +
                      std::to_string(newestVersion) +
                      "\nnote: use a newer demi");
}

Policy::Rule PolicyReader::readRule(const Entry &entry) const {
  std::optional<std::string> text = entry.value->value_exact<std::string>();
  if (!text)
    refuse(entry, quoted(entry.key) +
                      " needs a precision, \"fp32\" or \"half\"" +
                      (entry.value->is_table()
                           ? "\nnote: a name with a dot in it goes in quotes"
                           : "\nnote: a rule reads Softmax = \"fp32\""));
  std::string precision = StringRef(*text).lower();
  if (!llvm::is_contained({"fp32", "half", "fp16", "bf16"}, precision))
    refuse(entry, "unknown precision " + quoted(*text) + " for " +
                      quoted(entry.key) + "\nnote: use \"fp32\" or \"half\"");
  return {entry.key.str(), precision != "fp32", entry.place.line};
}

std::vector<unsigned> PolicyReader::readPositions(const Entry &entry) const {
  std::string complaint =
      quoted(entry.key) + " must list positions from 0 up, as in [0, 1]";
  if (!entry.value->is_array())
    refuse(entry, complaint);
  std::vector<unsigned> positions;
  for (const toml::node &element : *entry.value->as_array()) {
    int64_t position = element.value_exact<int64_t>().value_or(-1);
    if (position < 0 || position >= mostPositions)
      refuse(entry, complaint);
    positions.push_back(position);
  }
  return positions;
}

Policy::CustomOp PolicyReader::readCustomOp(const Entry &entry) const {
  auto [domain, op] = entry.key.rsplit("::");
  if (domain.empty() || op.empty())
    refuse(entry, "the custom op " + quoted(entry.key) +
                      " needs a domain and a type\nnote: write "
                      "[custom.\"com.example::MyOp\"], with the quotes");
  Policy::CustomOp custom;
  custom.domain = domain;
  custom.op = op;
  custom.line = entry.place.line;
  for (const Entry &field : open(entry)) {
    if (field.key == "inputs")
      custom.inputs = readPositions(field);
    else if (field.key == "outputs")
      custom.outputs = readPositions(field);
    else if (field.key != "product")
      refuse(field, "unknown key " + quoted(field.key) +
                        "\nnote: a custom op has 'inputs', 'outputs' and "
                        "'product'");
    else if (std::optional<bool> value = field.value->value_exact<bool>())
      custom.isProduct = *value;
    else
      refuse(field, "'product' must be true or false");
  }
  if (custom.inputs.empty() && custom.outputs.empty())
    refuse(entry, quoted(entry.key) +
                      " lists no 'inputs' or 'outputs' that take half types");
  return custom;
}

Policy PolicyReader::run(const std::string &text) {
  toml::table root = parse(text);
  std::vector<Entry> entries = getEntries(root);
  // A newer file may have keys that this version would call unknown.
  for (const Entry &entry : entries)
    if (entry.key == "version")
      checkVersion(entry);
  for (const Entry &entry : entries) {
    if (entry.key == "ops" || entry.key == "nodes")
      for (const Entry &rule : open(entry))
        (entry.key == "ops" ? policy.ops : policy.patterns)
            .push_back(readRule(rule));
    else if (entry.key == "custom")
      for (const Entry &op : open(entry))
        policy.customOps.push_back(readCustomOp(op));
    else if (entry.key != "version")
      refuse(entry, "unknown key " + quoted(entry.key) +
                        "\nnote: a policy has 'version' and the tables [ops], "
                        "[nodes] and [custom]; 'demi optimize --help' shows "
                        "one");
  }
  return std::move(policy);
}

Policy Policy::read(const std::filesystem::path &path,
                    const std::optional<std::string> &text) {
  if (path.empty())
    return Policy();
  return PolicyReader(path).run(text ? *text : readPolicyText(path));
}
