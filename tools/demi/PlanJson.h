//===- PlanJson.h - A compilation's report, to read back --------*- C++ -*-===//

#ifndef DEMI_TOOLS_DEMI_PLANJSON_H
#define DEMI_TOOLS_DEMI_PLANJSON_H

#include "compiler/Compiler.h"

#include <nlohmann/json.hpp>

namespace demi {

// The other members are those of a converted model, or of a run.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Report::Node, name, op, precision, basis,
                                   reason, module, inputs, hasFloats)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Report::Weight, name, elements, reason)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Report::Casts, naive, eliminated, fused,
                                   standalone, emulated)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Report::Recomputation, nodes, launches,
                                   extraFlopShare)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Report, model, precision, isCompiled, nodes,
                                   trained, untrained, halfFlopShare, casts,
                                   generatedKernels, libraryCalls, peakBytes,
                                   recomputation, warnings, notes)

} // namespace demi

#endif // DEMI_TOOLS_DEMI_PLANJSON_H
