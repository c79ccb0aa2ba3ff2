//===- OutputFile.cpp - A file that appears whole or not at all -----------===//

#include "runtime/format/OutputFile.h"

#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

#include <cerrno>
#include <fcntl.h>
#include <random>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>
#include <utility>

namespace fs = std::filesystem;

namespace demi {

/// Unlike `fs::canonical`, this also follows a link to a file not yet made.
static fs::path followLinks(fs::path path) {
  constexpr int maxLinks = 40;
  std::error_code error;
  for (int i = 0; i < maxLinks && fs::is_symlink(path, error); ++i)
    path = path.parent_path() / fs::read_symlink(path, error);
  return path;
}

static fs::path folderOf(const fs::path &path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

static fs::path randomName() {
  std::random_device random;
  return ".demi-" + std::to_string(random()) + "-" + std::to_string(random()) +
         ".tmp";
}

OutputFile::OutputFile(fs::path target, std::string_view temporaryName)
    : path(std::move(target)), destination(followLinks(path)),
      temporary(folderOf(destination) /
                (temporaryName.empty() ? randomName() : temporaryName)) {
  constexpr int flags = O_WRONLY | O_CLOEXEC;
  constexpr mode_t mode = 0666;
  struct stat existing = {};
  bool exists = stat(path.c_str(), &existing) == 0;
  if (!exists && (errno != ENOENT || !destination.has_filename()))
    fail(errno);

  isDirect = exists && !S_ISREG(existing.st_mode);
  if (isDirect) {
    file = open(path.c_str(), flags);
  } else {
    // A file with no name leaves nothing behind even if the process is killed.
    // Naming it later takes /proc, and not every file system has such files.
    if (access("/proc/self/fd", X_OK) == 0)
      file = open(folderOf(destination).c_str(), flags | O_TMPFILE, mode);
    if (file < 0) {
      file = open(temporary.c_str(), flags | O_CREAT | O_EXCL, mode);
      isNamed = file >= 0;
    }
  }
  if (file < 0)
    fail(errno);
  if (exists && !isDirect)
    fchmod(file, existing.st_mode & 0777);
}

OutputFile::~OutputFile() {
  if (file >= 0)
    close(file);
  if (isNamed)
    unlink(temporary.c_str());
}

OutputFile &OutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    ssize_t written = ::write(file, bytes.data(), bytes.size());
    if (written >= 0)
      bytes = bytes.subspan(written);
    else if (errno != EINTR)
      fail(errno);
  }
  return *this;
}

OutputFile &OutputFile::write(std::string_view text) {
  return write(std::as_bytes(std::span(text)));
}

void OutputFile::commit() {
  // Some file systems report a full disk only now. Without the flush, a power
  // cut could also replace a good file with an empty one.
  if (!isDirect && fdatasync(file) != 0 && errno != EINVAL)
    fail(errno);
  if (!isDirect && !isNamed) {
    std::string self = "/proc/self/fd/" + std::to_string(file);
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, temporary.c_str(),
               AT_SYMLINK_FOLLOW) != 0)
      fail(errno);
    isNamed = true;
  }
  if (close(std::exchange(file, -1)) != 0)
    fail(errno);
  if (!isDirect && rename(temporary.c_str(), destination.c_str()) != 0)
    fail(errno);
  isNamed = false;
}

void OutputFile::fail(int code) const {
  std::string cause = std::generic_category().message(code);
  if (code == ENOENT)
    cause = "the folder " + quoted(folderOf(destination).string()) +
            " does not exist";
  else if (code == EISDIR)
    cause = "it is a folder";
  else if (code == ENOSPC || code == EDQUOT)
    cause = "the disk is full (" + cause + ")";
  throw Error(escaped(path.string()) + ": cannot write the file: " + cause);
}

} // namespace demi
