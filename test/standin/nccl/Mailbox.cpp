//===- Mailbox.cpp - How the stand-in's ranks reach each other ------------===//

#include "test/standin/nccl/Mailbox.h"

#include "test/standin/StandIn.h"

#include <fstream>

using namespace demi::standin;
namespace fs = std::filesystem;

fs::path Mailbox::fileOf(int64_t meeting, int sender) const {
  return describe("{}-{}-{}", stem.string(), meeting, sender);
}

void Mailbox::post(const std::string &letter) {
  fs::path draft = fileOf(meetings, rank) += "-draft";
  std::ofstream(draft, std::ios::binary) << letter;
  std::error_code error;
  fs::rename(draft, fileOf(meetings, rank), error);
  require(!error, "cannot write {}: {}", draft, error.message());
  posted = true;
}

std::optional<std::vector<std::string>> Mailbox::collect() {
  for (int sender = 0; sender < size; ++sender)
    if (!fs::exists(fileOf(meetings, sender)))
      return std::nullopt;
  std::vector<std::string> letters;
  for (int sender = 0; sender < size; ++sender) {
    std::ifstream file(fileOf(meetings, sender), std::ios::binary);
    letters.push_back((std::ostringstream() << file.rdbuf()).str());
  }
  // All have come to this meeting, so all have left the one before.
  fs::remove(fileOf(meetings - 1, rank));
  ++meetings;
  posted = false;
  return letters;
}
