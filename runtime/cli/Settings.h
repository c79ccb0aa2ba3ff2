//===- Settings.h - The flags that a program was compiled with --*- C++ -*-===//

#ifndef DEMI_RUNTIME_CLI_SETTINGS_H
#define DEMI_RUNTIME_CLI_SETTINGS_H

#include "runtime/cli/CommandLine.h"

#include <map>

namespace demi {

/// For `Description::settings`. It leaves out `--dim`, `--report` and `--dump`.
std::string formatSettings(const StepFlags &flags);

/// Absent for a program that has none, or has those of a later demi.
std::optional<StepFlags> readSettings(const format::DescriptionT &description);

/// The flags that refine the loss, the optimizer and what is trained, each as
/// it would be typed, by name. Flags that were not given are left out.
std::map<std::string, std::string> spellRecipe(const StepFlags &flags);
/// Those flags, on one line.
std::string joinRecipe(const StepFlags &flags);

} // namespace demi

#endif // DEMI_RUNTIME_CLI_SETTINGS_H
