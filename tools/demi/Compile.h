//===- Compile.h - Calls the compiler and tells what it did -----*- C++ -*-===//

#ifndef DEMI_TOOLS_DEMI_COMPILE_H
#define DEMI_TOOLS_DEMI_COMPILE_H

#include "compiler/Compiler.h"
#include "runtime/cli/CommandLine.h"
#include "tools/demi/Cache.h"

namespace demi {

/// Refuses a compiled program.
Model readModel(const std::filesystem::path &path);
/// As above, with the training graph that the file brings, unless `--loss` asks
/// for a loss of demi's making.
Model readModelToCompile(const std::filesystem::path &path,
                         const Request &request);

/// Writes `--report`, if it was given, in the format that its name has.
void writeReport(const Request &request, const Report &report);
/// As above, after printing the warnings.
void publishReport(const Request &request, const Report &report);

/// The options that the flags ask for, with no variants yet. A command that
/// goes on to run on a GPU is refused here, before it compiles, if it has none.
CompileOptions optionsFrom(const Request &request, const Model &model);

/// Compiles a model, through the cache where the request allows it.
class ModelCompiler {
public:
  ModelCompiler(const Request &request, const Model &model);

  struct Outcome {
    Compilation result;
    bool wasCached;
  };
  Outcome compile(const CompileOptions &options) const;

  const Request &request;
  const Model &model;

private:
  std::optional<Cache> cache;
};

/// A compilation, whose summary waits until the command's input has passed
/// every check: a refusal is then the only thing printed.
class CompiledModel {
public:
  CompiledModel(const ModelCompiler &compiler, const CompileOptions &options);

  const Program &program() const { return result.program; }
  const Report &report() const { return result.report; }
  /// Moves the program into a runtime.
  Runtime load();
  /// Prints the summary and the warnings.
  void printSummary() const;
  /// As above, and writes the report.
  void announce() const;

private:
  const Request &request;
  Compilation result;
  std::string summary;
};

} // namespace demi

#endif // DEMI_TOOLS_DEMI_COMPILE_H
