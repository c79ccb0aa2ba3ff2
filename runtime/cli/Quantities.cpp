//===- Quantities.cpp - Numbers as people read them -----------------------===//

#include "runtime/cli/Quantities.h"

#include <cmath>
#include <iomanip>
#include <sstream>

namespace demi {

std::string formatCount(int64_t count, const std::string &noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

std::string formatFixed(double value, int digits) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(digits) << value;
  return text.str();
}

std::string formatLoss(double value) {
  if (std::isnan(value))
    return "nan";
  if (value == 0 || (std::abs(value) >= 1e-2 && std::abs(value) < 1e6))
    return formatFixed(value, 4);
  std::ostringstream text;
  text << std::setprecision(4) << value;
  return text.str();
}

std::string formatBytes(uint64_t bytes) {
  if (bytes < 1024)
    return std::to_string(bytes) + " B";
  constexpr const char *units[] = {" KiB", " MiB", " GiB", " TiB"};
  size_t unit = 0;
  double value = bytes / 1024.0;
  for (; value >= 1024 && unit + 1 < std::size(units); ++unit)
    value /= 1024;
  return formatFixed(value, 1) + units[unit];
}

std::string formatSeconds(double seconds) {
  if (seconds < 1)
    return formatFixed(seconds * 1e3, seconds < 1e-2 ? 2 : 1) + " ms";
  if (seconds < 60)
    return formatFixed(seconds, 1) + " s";
  bool hasHours = seconds >= 3600;
  int64_t small = std::llround(hasHours ? seconds / 60 : seconds);
  std::ostringstream text;
  text << small / 60 << (hasHours ? " h " : " min ") << std::setw(2)
       << std::setfill('0') << small % 60 << (hasHours ? " min" : " s");
  return text.str();
}

} // namespace demi
