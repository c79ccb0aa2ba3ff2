//===- Architecture.h - The names of GPU architectures ----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_FORMAT_ARCHITECTURE_H
#define DEMI_RUNTIME_FORMAT_ARCHITECTURE_H

#include <charconv>
#include <optional>
#include <string_view>

namespace demi {

/// 90 for "sm_90".
inline std::optional<int> parseArchitecture(std::string_view name) {
  constexpr std::string_view prefix = "sm_";
  if (!name.starts_with(prefix))
    return std::nullopt;
  int number = 0;
  const char *last = name.data() + name.size();
  auto [end, error] =
      std::from_chars(name.data() + prefix.size(), last, number);
  if (error != std::errc() || end != last || number <= 0)
    return std::nullopt;
  return number;
}

} // namespace demi

#endif // DEMI_RUNTIME_FORMAT_ARCHITECTURE_H
