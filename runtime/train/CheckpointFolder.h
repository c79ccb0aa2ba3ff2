//===- CheckpointFolder.h - Where one run keeps checkpoints -----*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_CHECKPOINTFOLDER_H
#define DEMI_RUNTIME_TRAIN_CHECKPOINTFOLDER_H

#include "runtime/format/FileDescriptor.h"
#include "runtime/format/OutputFile.h"

#include <cstdint>
#include <functional>
#include <vector>

namespace demi {

/// A checkpoint is named by its step. Files of other names are left alone.
class CheckpointFolder {
public:
  /// Makes the folder if need be. Refuses one that cannot be written, or that
  /// another run is using.
  explicit CheckpointFolder(std::filesystem::path path);
  /// Removes the folder if it was made here and is empty.
  ~CheckpointFolder();

  const std::filesystem::path &path() const { return location; }
  std::filesystem::path fileOf(int64_t step) const;
  /// The steps that have a file, the newest first.
  std::vector<int64_t> steps() const;

  /// Older files go only once the new one is on the disk.
  void add(int64_t step, const std::function<void(OutputFile &)> &write);
  /// Keeps the last two files up to `step`, and removes the others.
  void prune(int64_t step);

private:
  void lock();
  [[noreturn]] void fail(const std::string &problem) const;

  std::filesystem::path location;
  bool isNew;
  /// It holds the lock, which so ends with the process, however that ends.
  FileDescriptor folder;
};

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_CHECKPOINTFOLDER_H
