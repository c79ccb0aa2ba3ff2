//===- Compile.h - Calls the compiler and tells what it did -----*- C++ -*-===//

#ifndef DEMI_TOOLS_DEMI_COMPILE_H
#define DEMI_TOOLS_DEMI_COMPILE_H

#include "compiler/Compiler.h"
#include "runtime/cli/CommandLine.h"

namespace demi {

/// The model that the request names. Refuses a compiled program.
Model readModel(const Request &request);

/// Prints the warnings, and writes `--report` in the format that its name has.
void publishReport(const Request &request, const Report &report);

/// The options that the flags ask for, with no variants yet. A command that
/// goes on to run on a GPU is refused here, before it compiles, if it has none.
CompileOptions optionsFrom(const Request &request);

/// A compilation, whose summary waits until the command's input has passed
/// every check: a refusal is then the only thing printed.
class CompiledModel {
public:
  CompiledModel(const Request &request, const Model &model,
                const CompileOptions &options);

  const Program &program() const { return result.program; }
  /// Moves the program into a runtime.
  Runtime load();
  /// Writes the report, and prints the summary and the warnings.
  void announce() const;

private:
  const Request &request;
  Compilation result;
  std::string summary;
};

} // namespace demi

#endif // DEMI_TOOLS_DEMI_COMPILE_H
