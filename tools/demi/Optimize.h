//===- Optimize.h - The optimize command ------------------------*- C++ -*-===//

#ifndef DEMI_TOOLS_DEMI_OPTIMIZE_H
#define DEMI_TOOLS_DEMI_OPTIMIZE_H

#include "compiler/Compiler.h"
#include "runtime/cli/CommandLine.h"

namespace demi {

Report optimizeModel(const Request &request);

} // namespace demi

#endif // DEMI_TOOLS_DEMI_OPTIMIZE_H
