//===- Ranks.h - What a command does about several ranks --------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CLI_RANKS_H
#define DEMI_RUNTIME_CLI_RANKS_H

#include "runtime/cli/CommandLine.h"

namespace demi {

/// Whether this process is the one that writes the command's files.
inline bool writesFiles(const Request &request) {
  return Peers(request.ranks).isFirst();
}

/// `--device`, or else a GPU for each rank of a machine.
int chooseDevice(const Request &request);

/// Refuses ranks whose programs, first weights or flags differ, before any of
/// them calls the program.
void requireSameRun(const Request &request, const Program &program);

} // namespace demi

#endif // DEMI_RUNTIME_CLI_RANKS_H
