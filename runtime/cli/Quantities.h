//===- Quantities.h - Numbers as people read them ---------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CLI_QUANTITIES_H
#define DEMI_RUNTIME_CLI_QUANTITIES_H

#include <cstdint>
#include <string>

namespace demi {

/// As in "1 step" and "12 steps".
std::string formatCount(int64_t count, const std::string &noun);
/// As in "12.3 MiB".
std::string formatBytes(uint64_t bytes);
/// As in "98.4 ms", "12.0 s" and "2 h 05 min".
std::string formatSeconds(double seconds);
/// With that many digits after the point.
std::string formatFixed(double value, int digits);
/// With four digits after the point, or an exponent if that would hide it.
std::string formatLoss(double value);

} // namespace demi

#endif // DEMI_RUNTIME_CLI_QUANTITIES_H
