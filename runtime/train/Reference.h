//===- Reference.h - A step taken again in FP32 -----------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_REFERENCE_H
#define DEMI_RUNTIME_TRAIN_REFERENCE_H

#include "runtime/train/Recompiler.h"
#include "runtime/train/StepRunner.h"
#include "runtime/train/Trace.h"

namespace demi {

/// Shows what each op of a step would be if nothing were half. It runs on the
/// CPU, so it takes none of a GPU's memory.
class Reference {
public:
  Reference(Runtime &runtime, StepRunner &runner, Recompiler *compiler)
      : runtime(runtime), runner(runner), compiler(compiler) {}

  /// At the run's weights and dropout masks, and a loss scale of 1. Absent with
  /// no compiler, or if the machine cannot hold that program.
  std::optional<Trace> trace(int64_t step);
  /// Frees the program, which `trace` keeps for the next fault.
  void release() { twin.reset(); }

private:
  const format::EntryT &prepareFor(const format::EntryT &entry);
  /// On this rank's rows.
  void follow(int64_t step, Trace &trace);

  Runtime &runtime;
  StepRunner &runner;
  Recompiler *compiler;
  std::optional<Runtime> twin;
};

/// Copies each variable that `isWanted` and that both programs have.
void copyVariables(Runtime &from, Runtime &to,
                   bool (*isWanted)(format::Role role));

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_REFERENCE_H
