//===- Delicacies.h - Why a value is delicate -------------------*- C++ -*-===//
//
// Each is worded as the reason for keeping an op on such a value in FP32.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_PASSES_PRECISION_DELICACIES_H
#define DEMI_PASSES_PRECISION_DELICACIES_H

#include "llvm/ADT/StringRef.h"

namespace demi::delicacy {
using llvm::StringLiteral;

inline constexpr StringLiteral input =
    "it works on input data, whose range is unknown";
inline constexpr StringLiteral unknown =
    "it works on the result of an op whose range is unknown";
inline constexpr StringLiteral integer =
    "it works on integers, which need FP32's digits";
inline constexpr StringLiteral unbounded =
    "it works on squares or exponentials, which can leave the half range";
inline constexpr StringLiteral sum =
    "it works on a long sum, which can leave the half range";
inline constexpr StringLiteral swamping =
    "it works on values so large that they would swamp what is added to them";
inline constexpr StringLiteral smallUpdate =
    "it works on a small update of a larger value, which rounding would lose";
inline constexpr StringLiteral runningSum =
    "it is part of a running sum, which would gather rounding errors";

} // namespace demi::delicacy

#endif // DEMI_PASSES_PRECISION_DELICACIES_H
