//===- Text.cpp - Foreign text in messages --------------------------------===//

#include "runtime/format/Text.h"

#include <array>
#include <bit>

namespace demi {

static bool isPrintable(char32_t code) {
  bool isControl = code < 0x20 || (code >= 0x7f && code < 0xa0);
  bool reordersText =
      (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  bool isSurrogate = code >= 0xd800 && code < 0xe000;
  return !isControl && !reordersText && !isSurrogate && code <= 0x10ffff;
}

/// The length of the printable UTF-8 character that starts `text`, or 0.
static size_t printableLength(std::string_view text) {
  auto lead = static_cast<unsigned char>(text.front());
  size_t length = std::countl_one(lead);
  if (length == 0)
    return isPrintable(lead) ? 1 : 0;
  if (length == 1 || length > 4 || length > text.size())
    return 0;
  char32_t code = lead & (0x7f >> length);
  for (char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80)
      return 0;
    code = code << 6 | (next & 0x3f);
  }
  constexpr std::array<char32_t, 3> shortestForm = {0x80, 0x800, 0x10000};
  return code >= shortestForm[length - 2] && isPrintable(code) ? length : 0;
}

std::string escaped(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string result;
  while (!text.empty()) {
    size_t length = printableLength(text);
    if (length == 0) {
      auto byte = static_cast<unsigned char>(text.front());
      result += {'\\', 'x', digits[byte >> 4], digits[byte & 15]};
      length = 1;
    } else {
      result += text.substr(0, length);
    }
    text.remove_prefix(length);
  }
  return result;
}

std::string formatShape(std::span<const int64_t> shape) {
  std::string result = "[";
  for (int64_t size : shape)
    result += (result.size() > 1 ? ", " : "") + std::to_string(size);
  return result + "]";
}

} // namespace demi
