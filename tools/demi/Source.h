//===- Source.h - The model behind a program --------------------*- C++ -*-===//

#ifndef DEMI_TOOLS_DEMI_SOURCE_H
#define DEMI_TOOLS_DEMI_SOURCE_H

#include "compiler/Compiler.h"
#include "runtime/cli/CommandLine.h"

namespace demi {

/// A program with the `--source` that it was compiled from.
struct SourcedProgram {
  /// Refuses flags that contradict the program, and another model where it
  /// would have to be compiled.
  explicit SourcedProgram(const Request &given);

  /// Whether the source must take the program's place, for the sake of a report
  /// or of entries that the program lacks. If so, it frees the program.
  bool mustCompile(const std::vector<Variant> &variants);

  Program program;
  /// Absent if the program does not say how it was compiled, or was compiled
  /// from another model, so that no more of it can be.
  std::optional<StepFlags> settings;
  /// The given one, with the settings in place of its flags.
  Request request;
  Model model;
  /// Says so if the model is another one. Empty otherwise.
  std::string mismatch;
};

} // namespace demi

#endif // DEMI_TOOLS_DEMI_SOURCE_H
