//===- Text.h - Foreign text in messages ------------------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_FORMAT_TEXT_H
#define DEMI_RUNTIME_FORMAT_TEXT_H

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace demi {

/// `text` made safe for a terminal: control characters, direction overrides and
/// bytes that are not UTF-8 become `\xNN`. Other text, in any script, is kept.
std::string escaped(std::string_view text);

/// A name from a model or a file, escaped and in single quotes. It is an object
/// because argument-dependent lookup would prefer `std::quoted` to a function.
inline constexpr auto quoted = [](std::string_view name) {
  return std::string("'").append(escaped(name)).append("'");
};

/// As in "[8, 128]".
std::string formatShape(std::span<const int64_t> shape);

} // namespace demi

#endif // DEMI_RUNTIME_FORMAT_TEXT_H
