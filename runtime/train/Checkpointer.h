//===- Checkpointer.h - Saves a run, and restores it ------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_TRAIN_CHECKPOINTER_H
#define DEMI_RUNTIME_TRAIN_CHECKPOINTER_H

#include "runtime/data/MappedFile.h"
#include "runtime/format/CheckpointFile.h"
#include "runtime/train/CheckpointFolder.h"
#include "runtime/train/Trainer.h"

namespace demi {

/// As `--schedule` spells it.
std::string_view nameOf(control::Schedule schedule);

class Checkpointer {
public:
  /// `weights` is the file that was loaded over the program's, if any. `recipe`
  /// spells the compiler's flags that refine the loss and the optimizer.
  Checkpointer(Runtime &runtime, Trainer &trainer, const TrainOptions &options,
               const std::filesystem::path &weights, const std::string &recipe);

  /// The trainer must be settled. This ends all views of the runtime's memory.
  /// With several ranks all call it, and only the first has a folder.
  void save(CheckpointFolder *folder);
  void save(CheckpointFolder &folder) { save(&folder); }

  /// Goes on from the newest checkpoint that is whole, and returns warnings.
  /// The folder must have some, and is not changed. Refuses those of another
  /// run, and a folder in which all are damaged.
  std::vector<std::string> resume(const CheckpointFolder *folder);
  std::vector<std::string> resume(const CheckpointFolder &folder) {
    return resume(&folder);
  }

private:
  struct Setting {
    std::string name, value;
    /// Whether the run is still the same one with another value.
    bool mayChange = false;
  };

  std::map<std::string, std::string> listSettings() const;
  /// Adds a warning for each setting that has changed, and may.
  void checkSettings(const Checkpoint &saved, const std::string &file,
                     std::vector<std::string> &warnings) const;
  void checkTensors(const Checkpoint &saved, const std::string &file) const;
  /// The newest one that is whole, which lies in `file`.
  Checkpoint read(const CheckpointFolder &folder,
                  std::optional<MappedFile> &file,
                  std::vector<std::string> &warnings) const;
  /// Only the first rank's is read.
  void restore(const Checkpoint &saved);

  Runtime &runtime;
  Trainer &trainer;
  Peers peers;
  bool isScaleFixed;
  std::vector<Setting> settings;
};

} // namespace demi

#endif // DEMI_RUNTIME_TRAIN_CHECKPOINTER_H
