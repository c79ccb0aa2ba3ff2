//===- Harness.cpp - libFuzzer's entry points -----------------------------===//

#include "test/fuzz/Harness.h"

#include "runtime/format/FileDescriptor.h"
#include "runtime/format/Text.h"
#include "test/unit/runtime/Programs.h"

#include <fcntl.h>
#include <fstream>
#include <iostream>
#include <ranges>

namespace fs = std::filesystem;
using namespace demi;
using namespace demi::fuzz;

void fuzz::require(bool condition, std::string_view expectation) {
  if (condition)
    return;
  std::cerr << "expected that " << expectation << "\n";
  std::abort();
}

fs::path fuzz::scratchPath(const std::string &name) {
  static const test::TemporaryFolder folder;
  return folder.path / name;
}

fs::path fuzz::fileWith(std::string_view contents, const std::string &name) {
  fs::path path = scratchPath(name);
  // Some file systems flush a file that is emptied and written again.
  FileDescriptor file(open(path.c_str(), O_WRONLY | O_CREAT, 0600));
  require(write(file.get(), contents.data(), contents.size()) ==
                  std::ssize(contents) &&
              ftruncate(file.get(), std::ssize(contents)) == 0,
          "the scratch file can be written");
  return path;
}

/// The file, then notes, and nothing that a terminal would obey.
static void checkRefusal(const std::string &message) {
  std::string start = scratchPath("").string();
  for (auto part : std::views::split(message, '\n')) {
    std::string_view line(part.begin(), part.end());
    require(line.starts_with(start) && escaped(line) == line,
            "this message is well formed: " + escaped(message));
    start = "note: ";
  }
}

/// `--seeds=FOLDER` writes the seeds there. libFuzzer ignores such a flag.
extern "C" int LLVMFuzzerInitialize(int *argc, char ***argv) {
  constexpr std::string_view flag = "--seeds=";
  for (std::string_view argument : std::span(*argv, *argc)) {
    if (!argument.starts_with(flag))
      continue;
    fs::path folder = argument.substr(flag.size());
    int number = 0;
    for (const std::string &seed : makeSeeds()) {
      std::string name = "seed-" + std::to_string(number++);
      std::ofstream(folder / name) << seed;
      // A fuzzer that is turned away at the door would find nothing, and pass.
      std::string refusal = test::errorOf([&] { exercise(seed); });
      require(refusal.empty(), name + " is accepted: " + refusal);
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  try {
    exercise({data, size});
  } catch (const Error &error) {
    checkRefusal(error.what());
  }
  return 0;
}
