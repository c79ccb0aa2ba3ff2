//===- CompileCommand.h - The compile command -------------------*- C++ -*-===//

#ifndef DEMI_TOOLS_DEMI_COMPILECOMMAND_H
#define DEMI_TOOLS_DEMI_COMPILECOMMAND_H

#include "compiler/Compiler.h"
#include "runtime/cli/CommandLine.h"

namespace demi {

Report compileModel(const Request &request);

} // namespace demi

#endif // DEMI_TOOLS_DEMI_COMPILECOMMAND_H
