//===- Launcher.cpp - What has started this process -----------------------===//

#include "runtime/ranks/Launcher.h"

#include "runtime/format/Text.h"

#include <charconv>
#include <climits>
#include <cstdlib>
#include <string_view>
#include <unistd.h>

namespace demi {

static std::optional<int> readNumber(const char *variable) {
  const char *setting = std::getenv(variable);
  std::string_view text = setting ? setting : "";
  int number = 0;
  auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end())
    return std::nullopt;
  return number;
}

static std::optional<Launcher> read(const char *name, const char *rankVariable,
                                    const char *sizeVariable,
                                    const char *remedy) {
  std::optional<int> rank = readNumber(rankVariable);
  std::optional<int> size = readNumber(sizeVariable);
  if (!rank || !size)
    return std::nullopt;
  return Launcher{name, remedy, *rank, *size};
}

/// A launcher's variables reach the launchers that it starts, so the innermost
/// kind comes first.
static std::optional<Launcher> findInnermost() {
  const char *useMpirun = "start them with Open MPI's mpirun";
  // Cluster managers set the other two for a whole machine.
  if (readNumber("LOCAL_RANK"))
    if (auto found = read("torchrun", "RANK", "WORLD_SIZE", useMpirun))
      return found;
  if (auto found =
          read("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
               "name the libmpi that belongs to it in DEMI_MPI_LIBRARY"))
    return found;

  const char *usePmix = "start them with 'srun --mpi=pmix', or with mpirun";
  // Slurm's own PMI sets MPICH's variables too.
  bool isStep = std::getenv("SLURM_STEP_ID") != nullptr;
  if (auto found = read(isStep ? "srun or mpiexec" : "mpiexec", "PMI_RANK",
                        "PMI_SIZE", isStep ? usePmix : useMpirun))
    return found;
  if (auto found =
          read("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", usePmix))
    return found;
  // A batch script, and the shell of an allocation, pass for task 0 of all the
  // tasks allocated. Their steps have no number, or one beyond an `int`.
  if (readNumber("SLURM_STEP_ID") || readNumber("SLURM_PROCID") > 0)
    return read("srun", "SLURM_PROCID", "SLURM_NTASKS", usePmix);
  return std::nullopt;
}

std::optional<Launcher> findLauncher() {
  if (readNumber("DEMI_IGNORE_LAUNCHER").value_or(0) != 0)
    return std::nullopt;
  std::optional<Launcher> launcher = findInnermost();
  return launcher && launcher->size > 1 ? launcher : std::nullopt;
}

std::string hostName() {
  char name[HOST_NAME_MAX + 1] = {};
  gethostname(name, HOST_NAME_MAX);
  return name;
}

std::string describeRank(int rank, const std::string &host) {
  return "rank " + std::to_string(rank) + " on " + escaped(host);
}

} // namespace demi
