//===- SharedLibrary.cpp - Finds and opens NVIDIA's libraries -------------===//

#include "runtime/cuda/SharedLibrary.h"

#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

#include <cstdlib>
#include <dlfcn.h>
#include <link.h>
#include <sstream>
#include <unistd.h>
#include <vector>

namespace demi::cuda {

/// In the order of the search. The bare name stands for the loader's path.
static std::vector<std::string> placesOf(const std::string &file) {
  std::vector<std::string> places;
  auto addFrom = [&](const char *variable, const std::string &subfolder) {
    const char *setting = std::getenv(variable);
    std::istringstream folders(setting ? setting : "");
    for (std::string folder; std::getline(folders, folder, ':');)
      if (!folder.empty())
        places.push_back(folder + subfolder + file);
  };
  addFrom("DEMI_CUDA_LIBRARY_PATH", "/");
  places.push_back(file);
  addFrom("CUDA_HOME", "/lib64/");
  addFrom("CUDA_PATH", "/lib64/");
  addFrom("CONDA_PREFIX", "/lib/");
  for (const char *folder : {"/usr/local/cuda/lib64/",
                             "/usr/local/cuda-13/lib64/", "/opt/cuda/lib64/"})
    places.push_back(folder + file);
  return places;
}

/// A file that is there but does not load ends the search, since taking another
/// in its place would hide the fault. Then `reason` says what is wrong with it.
static void *search(const std::string &file, std::string &reason) {
  for (const std::string &place : placesOf(file)) {
    if (place != file && access(place.c_str(), F_OK) != 0)
      continue;
    if (void *library = dlopen(place.c_str(), RTLD_NOW | RTLD_LOCAL))
      return library;
    reason = dlerror();
    if (place != file)
      break;
  }
  return nullptr;
}

SharedLibrary::SharedLibrary(const std::string &file,
                             const std::string &product,
                             const std::string &remedy) {
  std::string reason;
  library = search(file, reason);
  if (!library)
    throw Error("the program needs " + product + ", which cannot be loaded: " +
                escaped(reason) + "\nnote: " + remedy +
                "\nnote: if it is installed, name the folder of " + file +
                " in DEMI_CUDA_LIBRARY_PATH");
}

std::optional<SharedLibrary> SharedLibrary::tryOpen(const std::string &file) {
  std::string reason;
  if (void *library = search(file, reason))
    return SharedLibrary(library);
  return std::nullopt;
}

void *SharedLibrary::find(const char *symbol) const {
  return dlsym(library, symbol);
}

void *SharedLibrary::require(const char *symbol) const {
  if (void *address = find(symbol))
    return address;
  throw Error(path() + " lacks " + symbol +
              "\nnote: install a newer release of it");
}

std::string SharedLibrary::path() const {
  const link_map *map = nullptr;
  return dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 ? escaped(map->l_name)
                                                     : "the library";
}

} // namespace demi::cuda
