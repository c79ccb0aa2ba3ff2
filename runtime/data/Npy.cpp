//===- Npy.cpp - NumPy's format for one array -----------------------------===//
//
// A file is the magic string, a version, the header's length, a header that is
// the text of a Python dictionary, and the elements.
//
//===----------------------------------------------------------------------===//

#include "runtime/data/Npy.h"

#include "runtime/data/MappedFile.h"
#include "runtime/format/Text.h"

#include <charconv>
#include <cstring>
#include <set>

namespace demi {
namespace {

/// Reads `{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }`.
class DictionaryParser {
public:
  DictionaryParser(std::string_view text, Array &array)
      : rest(text), array(array) {}

  void parse() {
    std::set<std::string_view> keys;
    expect("{");
    parseItems("}", [&] {
      std::string_view key = parseString();
      expect(":");
      if (!keys.insert(key).second)
        fail();
      if (key == "descr")
        parseType();
      else if (key == "fortran_order")
        array.isColumnMajor = parseBool();
      else if (key == "shape")
        parseShape();
      else
        fail();
    });
    if (keys.size() != 3)
      fail();
  }

private:
  [[noreturn]] void fail() const {
    array.origin.refuse("has a corrupt header");
  }

  bool accept(std::string_view token) {
    rest.remove_prefix(std::min(rest.find_first_not_of(" \t\n"), rest.size()));
    if (!rest.starts_with(token))
      return false;
    rest.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token))
      fail();
  }

  void parseItems(std::string_view closer, const std::function<void()> &item) {
    while (!accept(closer)) {
      item();
      if (!accept(","))
        return expect(closer);
    }
  }

  std::string_view parseString() {
    size_t length = accept("'")    ? rest.find('\'')
                    : accept("\"") ? rest.find('"')
                                   : rest.npos;
    if (length == rest.npos)
      fail();
    std::string_view text = rest.substr(0, length);
    rest.remove_prefix(length + 1);
    return text;
  }

  bool parseBool() {
    if (accept("True"))
      return true;
    expect("False");
    return false;
  }

  void parseShape() {
    expect("(");
    parseItems(")", [&] {
      auto [end, error] = std::from_chars(
          rest.data(), rest.data() + rest.size(), array.shape.emplace_back());
      if (error != std::errc())
        fail();
      rest.remove_prefix(end - rest.data());
      // Python 2 marked its long integers.
      accept("L");
    });
  }

  void parseType() {
    if (accept("["))
      array.origin.refuse("holds records, not numbers\n"
                          "note: save each field as an array of its own");
    std::string_view spelling = parseString(), code = spelling;
    array.isBigEndian = code.starts_with('>');
    if (code.find_first_of("<>|=") == 0)
      code.remove_prefix(1);

    if (const ScalarInfo *info = findScalar(&ScalarInfo::npyCode, code))
      array.type = info->type;
    else if (code.starts_with('O'))
      array.origin.refuse(
          "holds pickled Python objects, which demi never loads\n"
          "note: pad the rows to one length, and save "
          "np.array(rows, dtype=np.float32) or dtype=np.int64");
    else if (code.starts_with('U') || code.starts_with('S'))
      array.origin.refuse("holds text, not numbers\n"
                          "note: np.unique(a, return_inverse=True)[1] turns "
                          "class names into numbers");
    else
      array.origin.refuse("has the unsupported type " + quoted(spelling) +
                          "\nnote: convert it with a.astype(np.float32)");
  }

  std::string_view rest;
  Array &array;
};

} // namespace

NpyHeader parseNpyHeader(const ArrayOrigin &origin,
                         std::span<const std::byte> start, uint64_t fileBytes) {
  std::string_view text = asText(start);
  auto take = [&](size_t count) {
    if (text.size() < count)
      origin.refuse("is truncated within its header");
    std::string_view taken = text.substr(0, count);
    text.remove_prefix(count);
    return taken;
  };
  if (take(npyMagic.size()) != npyMagic)
    origin.refuse("is not in NumPy's .npy format\nnote: write it with np.save");
  int version = static_cast<unsigned char>(take(2)[0]);
  if (version < 1 || version > 3)
    origin.refuse("is in version " + std::to_string(version) +
                  " of the .npy format; demi reads versions 1 to 3");
  uint32_t length = 0;
  std::string_view lengthField = take(version == 1 ? 2 : 4);
  std::memcpy(&length, lengthField.data(), lengthField.size());

  NpyHeader header;
  header.array.origin = origin;
  header.dataOffset = start.size() - text.size() + length;
  if (header.dataOffset > maxNpyHeaderBytes)
    origin.refuse("has a corrupt header, which claims to be " +
                  std::to_string(length) + " bytes long");
  DictionaryParser(take(length), header.array).parse();
  header.dataBytes = header.array.checkedByteCount();
  if (fileBytes < header.dataOffset + header.dataBytes)
    origin.refuse("is truncated: its shape " + formatShape(header.array.shape) +
                  " takes " + std::to_string(header.dataBytes) +
                  " bytes, but there are " +
                  std::to_string(fileBytes - header.dataOffset));
  return header;
}

Array parseNpy(const ArrayOrigin &origin, std::span<const std::byte> file) {
  NpyHeader header = parseNpyHeader(origin, file, file.size());
  header.array.bytes = file.subspan(header.dataOffset, header.dataBytes);
  return header.array;
}

std::string formatNpyHeader(const Array &array) {
  std::string text = "{'descr': '";
  text += array.isBigEndian ? '>' : '<';
  text += infoOf(array.type).npyCode;
  text += "', 'fortran_order': ";
  text += array.isColumnMajor ? "True" : "False";
  text += ", 'shape': (";
  for (int64_t size : array.shape)
    text += std::to_string(size) + ", ";
  text += ")}";

  // Spaces and a line end pad the header, so that the elements are aligned.
  constexpr size_t alignment = 64, prefixBytes = npyMagic.size() + 4;
  text.append(alignment - 1 - (prefixBytes + text.size()) % alignment, ' ');
  text += '\n';
  return std::string(npyMagic) + '\1' + '\0' + static_cast<char>(text.size()) +
         static_cast<char>(text.size() >> 8) + text;
}

} // namespace demi
