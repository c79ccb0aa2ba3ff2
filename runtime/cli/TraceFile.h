//===- TraceFile.h - A profile in Chrome's trace format ---------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CLI_TRACEFILE_H
#define DEMI_RUNTIME_CLI_TRACEFILE_H

#include "runtime/cli/ProfileSummary.h"

#include <filesystem>

namespace demi {

/// Writes the timeline for Perfetto and, as `otherData`, every launch's figures
/// for programs. docs/profiling.md has the layout.
void writeTrace(const Findings &findings, const std::filesystem::path &path);

} // namespace demi

#endif // DEMI_RUNTIME_CLI_TRACEFILE_H
