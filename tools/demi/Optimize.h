//===- Optimize.h - The optimize command ------------------------*- C++ -*-===//

#ifndef DEMI_TOOLS_DEMI_OPTIMIZE_H
#define DEMI_TOOLS_DEMI_OPTIMIZE_H

#include "runtime/cli/CommandLine.h"

namespace demi {

void optimizeModel(const Request &request);

} // namespace demi

#endif // DEMI_TOOLS_DEMI_OPTIMIZE_H
