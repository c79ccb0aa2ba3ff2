//===- CheckpointFolder.cpp - Where one run keeps checkpoints -------------===//

#include "runtime/train/CheckpointFolder.h"

#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <fcntl.h>
#include <sys/file.h>
#include <thread>

namespace fs = std::filesystem;

namespace demi {

static constexpr std::string_view prefix = "step-";
/// The lock leaves one writer, so one name serves, and the next run can find
/// what a killed one has left.
static constexpr std::string_view temporaryName = ".demi-ckpt.tmp";

static std::string describeErrno() {
  return std::generic_category().message(errno);
}

static bool makeFolder(const fs::path &path) {
  std::error_code error;
  bool isNew = fs::create_directories(path, error);
  if (error)
    throw Error(escaped(path.string()) +
                ": cannot make the folder for checkpoints: " + error.message());
  return isNew;
}

CheckpointFolder::CheckpointFolder(fs::path path)
    : location(std::move(path)), isNew(makeFolder(location)),
      folder(open(location.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  if (!folder.isOpen())
    fail("cannot open the folder for checkpoints: " + describeErrno());
  lock();
  unlink((location / temporaryName).c_str());
  // It is never committed, so it leaves nothing.
  OutputFile trial(location / "checkpoint", temporaryName);
}

CheckpointFolder::~CheckpointFolder() {
  if (isNew)
    rmdir(location.c_str());
}

void CheckpointFolder::fail(const std::string &problem) const {
  throw Error(escaped(location.string()) + ": " + problem);
}

void CheckpointFolder::lock() {
  // A run that has just been killed takes a moment to let go.
  for (int attempt = 0; attempt < 20; ++attempt) {
    // A file system that has no locks is no reason to refuse.
    if (flock(folder.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
      return;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  fail("another run is keeping its checkpoints in this folder\n"
       "note: stop that run, or give this one another --checkpoint");
}

fs::path CheckpointFolder::fileOf(int64_t step) const {
  constexpr size_t digits = 9;
  std::string number = std::to_string(step);
  number.insert(0, digits - std::min(digits, number.size()), '0');
  return location / (std::string(prefix) + number + ".demi-ckpt");
}

std::vector<int64_t> CheckpointFolder::steps() const {
  std::vector<int64_t> found;
  std::error_code error;
  for (const fs::directory_entry &entry :
       fs::directory_iterator(location, error)) {
    std::string name = entry.path().filename().string();
    int64_t step = -1;
    if (name.starts_with(prefix))
      std::from_chars(&name[prefix.size()], &name[name.size()], step);
    if (step >= 0 && fileOf(step).filename() == name)
      found.push_back(step);
  }
  if (error)
    fail("cannot list the checkpoints: " + error.message());
  std::ranges::sort(found, std::greater());
  return found;
}

void CheckpointFolder::add(int64_t step,
                           const std::function<void(OutputFile &)> &write) {
  OutputFile file(fileOf(step), temporaryName);
  write(file);
  file.commit();
  if (fsync(folder.get()) != 0 && errno != EINVAL)
    fail("cannot write the folder: " + describeErrno());
  prune(step);
}

void CheckpointFolder::prune(int64_t step) {
  int kept = 0;
  for (int64_t other : steps())
    if (other > step || ++kept > 2)
      unlink(fileOf(other).c_str());
}

} // namespace demi
