//===- Launcher.h - What has started this process ---------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_RANKS_LAUNCHER_H
#define DEMI_RUNTIME_RANKS_LAUNCHER_H

#include <optional>
#include <string>

namespace demi {

struct Launcher {
  /// As in "srun".
  std::string name;
  /// How to start ranks that MPI knows of.
  std::string remedy;
  int rank, size;
};

/// Reads the environment. Empty unless this process is one of several ranks.
std::optional<Launcher> findLauncher();

std::string hostName();
/// As in "rank 3 on node7".
std::string describeRank(int rank, const std::string &host = hostName());

} // namespace demi

#endif // DEMI_RUNTIME_RANKS_LAUNCHER_H
