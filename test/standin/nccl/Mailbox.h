//===- Mailbox.h - How the stand-in's ranks reach each other ----*- C++ -*-===//

#ifndef DEMI_TEST_STANDIN_NCCL_MAILBOX_H
#define DEMI_TEST_STANDIN_NCCL_MAILBOX_H

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace demi::standin {

/// A series of meetings, to each of which every rank brings a letter. They are
/// files, so nothing here can disturb the MPI that the runtime uses.
class Mailbox {
public:
  /// The files' names begin with `stem`.
  Mailbox(std::filesystem::path stem, int rank, int size)
      : stem(std::move(stem)), rank(rank), size(size) {}

  bool hasPosted() const { return posted; }
  void post(const std::string &letter);
  /// All ranks' letters, once they are there. That ends the meeting.
  std::optional<std::vector<std::string>> collect();

private:
  std::filesystem::path fileOf(int64_t meeting, int sender) const;

  std::filesystem::path stem;
  int rank, size;
  int64_t meetings = 0;
  bool posted = false;
};

} // namespace demi::standin

#endif // DEMI_TEST_STANDIN_NCCL_MAILBOX_H
