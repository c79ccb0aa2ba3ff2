//===- ModelRecompiler.h - Compiles a running model again -------*- C++ -*-===//

#ifndef DEMI_TOOLS_DEMI_MODELRECOMPILER_H
#define DEMI_TOOLS_DEMI_MODELRECOMPILER_H

#include "runtime/train/Recompiler.h"
#include "tools/demi/Compile.h"

namespace demi {

/// The options of `Recompiler::compileReference`, but for the variants.
CompileOptions asReference(CompileOptions options);

/// It prints nothing: the first compilation has given the warnings.
class ModelRecompiler : public Recompiler {
public:
  /// `options` give the running program, and `plan` is its report if that is at
  /// hand.
  ModelRecompiler(const ModelCompiler &compiler, CompileOptions options,
                  std::optional<Report> plan)
      : compiler(compiler), options(std::move(options)),
        latest(std::move(plan)) {}

  Program widen(const std::vector<std::string> &nodes) override;
  std::vector<std::string>
  selectHalf(const std::vector<std::string> &nodes) override;
  Program compileReference(const format::EntryT &like) override;

  /// The report of the program as it was last widened.
  const Report &plan();

private:
  const ModelCompiler &compiler;
  CompileOptions options;
  std::optional<Report> latest;
};

} // namespace demi

#endif // DEMI_TOOLS_DEMI_MODELRECOMPILER_H
