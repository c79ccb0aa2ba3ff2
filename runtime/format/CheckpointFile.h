//===- CheckpointFile.h - Reads and writes checkpoints ----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_FORMAT_CHECKPOINTFILE_H
#define DEMI_RUNTIME_FORMAT_CHECKPOINTFILE_H

#include "runtime/format/Error.h"
#include "runtime/format/OutputFile.h"
#include "runtime/format/Program_generated.h"

#include <functional>
#include <map>

namespace demi {

/// A training run between two steps.
struct Checkpoint {
  /// The value of one of the program's variables.
  struct Tensor {
    std::string name;
    format::Role role = format::Role::Parameter;
    format::ElementType type = format::ElementType::F32;
    std::vector<int64_t> shape;
    /// In the file that was read. They are not aligned.
    std::span<const std::byte> bytes = {};
  };

  int64_t steps = 0;
  /// As in the program's description.
  std::string fingerprint;
  /// How the run was started, mostly by the names of flags.
  std::map<std::string, std::string> settings;
  std::vector<std::string> widened;
  std::vector<Tensor> tensors;
};

/// A file that no version of demi wrote as it is now.
class DamagedCheckpoint : public Error {
public:
  DamagedCheckpoint(const std::string &name, const std::string &problem);
};

bool looksLikeCheckpoint(std::span<const std::byte> file);

/// Throws `DamagedCheckpoint`, or a plain `Error` for a later format.
Checkpoint readCheckpoint(std::span<const std::byte> file,
                          const std::string &name);

/// `fetch` gives the bytes of each tensor in turn, which need to last only
/// until its next call. The caller commits the file.
void writeCheckpoint(
    const Checkpoint &checkpoint,
    const std::function<std::span<const std::byte>(const Checkpoint::Tensor &)>
        &fetch,
    OutputFile &file);

/// The hash that the format uses.
uint64_t hashBytes(std::span<const std::byte> bytes, uint64_t seed = 0);

} // namespace demi

#endif // DEMI_RUNTIME_FORMAT_CHECKPOINTFILE_H
