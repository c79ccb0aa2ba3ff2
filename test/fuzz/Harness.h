//===- Harness.h - What the fuzzers share -----------------------*- C++ -*-===//

#ifndef DEMI_TEST_FUZZ_HARNESS_H
#define DEMI_TEST_FUZZ_HARNESS_H

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace demi::fuzz {

/// Each fuzzer defines this: good inputs, all of which `exercise` must accept.
std::vector<std::string> makeSeeds();

/// Each fuzzer defines this: it reads the input, and uses what it has read. Its
/// one way to refuse is a `demi::Error` that starts with the file's path.
void exercise(std::string_view input);

/// Stops the fuzzer, which then saves the input.
void require(bool condition, std::string_view expectation);

/// A place in a folder that lasts as long as the process.
std::filesystem::path scratchPath(const std::string &name);

/// The scratch file of that name, which now holds `contents`.
std::filesystem::path fileWith(std::string_view contents,
                               const std::string &name);

} // namespace demi::fuzz

#endif // DEMI_TEST_FUZZ_HARNESS_H
