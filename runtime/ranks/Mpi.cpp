//===- Mpi.cpp - Open MPI, opened on demand -------------------------------===//

#include "runtime/ranks/Mpi.h"

#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

#include <cstdlib>
#include <dlfcn.h>
#include <filesystem>
#include <fstream>
#include <link.h>
#include <set>
#include <unistd.h>
#include <vector>

namespace fs = std::filesystem;

namespace demi::ranks {

static pid_t parentOf(const fs::path &process) {
  std::ifstream status(process / "status");
  for (std::string line; std::getline(status, line);)
    if (line.starts_with("PPid:"))
      return std::atoi(line.c_str() + line.find(':') + 1);
  return 0;
}

/// Where the mpirun, or its daemon, that has started this process is installed.
/// Scripts may stand between the two.
static fs::path findLaunchersPrefix() {
  const std::set<fs::path> launchers = {"orterun", "orted", "prte", "prted"};
  for (pid_t id = getppid(); id > 0;) {
    fs::path process = "/proc/" + std::to_string(id);
    std::error_code error;
    fs::path program = fs::read_symlink(process / "exe", error);
    if (launchers.contains(program.filename()))
      return program.parent_path().parent_path();
    id = parentOf(process);
  }
  return {};
}

/// A library may not understand the launcher of another installation, so the
/// launcher's own comes before the loader's path.
static std::string chooseLibrary() {
  if (const char *named = std::getenv("DEMI_MPI_LIBRARY"); named && *named)
    return named;
  std::vector<fs::path> folders;
  // Open MPI 5 tells its ranks.
  if (const char *folder = std::getenv("OMPI_LIBDIR_LOC"))
    folders.emplace_back(folder);
  if (fs::path prefix = findLaunchersPrefix(); !prefix.empty())
    for (const char *folder : {"lib", "lib64", "lib/x86_64-linux-gnu"})
      folders.push_back(prefix / folder);

  const char *file = "libmpi.so.40";
  for (const fs::path &folder : folders)
    if (access((folder / file).c_str(), F_OK) == 0)
      return folder / file;
  return file;
}

Mpi::Mpi() {
  const std::string remedy = "\nnote: install Open MPI 4 or 5, or name its "
                             "libmpi.so in DEMI_MPI_LIBRARY";
  // Its plugins may count on its symbols being global.
  void *library = dlopen(chooseLibrary().c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (!library)
    throw Error("Open MPI cannot be loaded: " + escaped(dlerror()) + remedy);
  const link_map *map = nullptr;
  dlinfo(library, RTLD_DI_LINKMAP, &map);
  path = escaped(map->l_name);

  auto resolve = [&]<typename Pointer>(Pointer &pointer, const char *symbol) {
    pointer = reinterpret_cast<Pointer>(dlsym(library, symbol));
    if (!pointer)
      throw Error(path + " is not Open MPI: it lacks " + symbol + remedy);
  };
  resolve(world, "ompi_mpi_comm_world");
  resolve(byte, "ompi_mpi_byte");
  resolve(errorsReturn, "ompi_mpi_errors_return");
#define DEMI_RESOLVE(member, function) resolve(member, #function);
  DEMI_MPI_FUNCTIONS(DEMI_RESOLVE)
#undef DEMI_RESOLVE
}

} // namespace demi::ranks
