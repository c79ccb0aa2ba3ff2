//===- Job.h - Work that the Python package hands to demi -------*- C++ -*-===//
//
//   demi --job FOLDER COMMAND ARGUMENT...
//
// FOLDER/job.json names an action, and has what flags cannot say. The results
// are files in FOLDER. Warnings, errors and the exit status are a command's.
// The protocol is private to this program and python/demi/_compiler.py.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_TOOLS_DEMI_JOB_H
#define DEMI_TOOLS_DEMI_JOB_H

#include "runtime/cli/CommandLine.h"

namespace demi {

void serveJob(const std::filesystem::path &folder, const Request &request);

} // namespace demi

#endif // DEMI_TOOLS_DEMI_JOB_H
