//===- RankValidation.h - Checks that hold on every rank --------*- C++ -*-===//

#ifndef DEMI_RUNTIME_FORMAT_RANKVALIDATION_H
#define DEMI_RUNTIME_FORMAT_RANKVALIDATION_H

#include "runtime/format/Program.h"

#include <string_view>

namespace demi {

/// The part of `validate` that is about ranks, for a description that has
/// passed the rest. After it, `bindToRank` leaves every buffer in its arena.
void validateRanks(const format::DescriptionT &description,
                   std::string_view name);

/// Throws the error for the program `name`, whose `subject` has a `problem`.
[[noreturn]] void refuseDamaged(std::string_view name, std::string_view subject,
                                std::string_view problem);

inline uint64_t bufferAlignment(const format::DescriptionT &description) {
  return description.target == "cuda" ? 256 : 64;
}

} // namespace demi

#endif // DEMI_RUNTIME_FORMAT_RANKVALIDATION_H
