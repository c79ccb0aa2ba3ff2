//===- Subcommand.h - A subcommand's flags, as data -------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CLI_SUBCOMMAND_H
#define DEMI_RUNTIME_CLI_SUBCOMMAND_H

#include "runtime/cli/CommandLine.h"
#include "runtime/format/Text.h"

#include <charconv>

namespace demi {

struct Flag {
  using Setter = std::function<void(const std::string &)>;
  enum class Values { None, AtMostOne, One, Several };

  /// With no dash, it is a positional argument.
  std::string name;
  std::string placeholder, help, group;
  Values values;
  /// Called for each value. It throws `UsageError` on a bad one.
  Setter set;
  bool isRequired = false;
  /// The names of earlier flags.
  std::string needs = {}, excludes = {};
};

/// Stricter than CLI11, which reads 010 as 8 and lets -1 wrap around.
template <typename T>
T parseNumber(std::string_view flag, std::string_view text, T min, T max,
              const std::string &expectation) {
  T value{};
  const char *last = text.data() + text.size();
  auto [end, error] = std::from_chars(text.data(), last, value);
  if (error != std::errc() || end != last || !(value >= min && value <= max))
    throw UsageError(std::string(flag) + ": " + quoted(text) + " is not " +
                     expectation);
  return value;
}

template <typename T>
T parseInteger(std::string_view flag, std::string_view text, T min, T max) {
  return parseNumber(flag, text, min, max,
                     "an integer from " + std::to_string(min) + " to " +
                         std::to_string(max));
}

/// A positive size in bytes, or with a unit: "512M" and "512MiB" are powers of
/// 1024, and "1.5GB" of 1000.
uint64_t parseBytes(std::string_view flag, std::string_view text);

/// Each flag writes to a field, which must outlive it. A reference to a flag
/// lasts until the next one is added.
struct Subcommand {
  Flag &add(const std::string &flag, const std::string &placeholder,
            const std::string &help, const Flag::Setter &set);
  Flag &addPath(const std::string &flag, const std::string &placeholder,
                const std::string &help, std::filesystem::path &path);
  template <typename T, typename Field>
  Flag &addInteger(const std::string &flag, const std::string &help,
                   Field &field, T min, T max) {
    return add(flag, "N", help, [=, &field](const std::string &text) {
      field = parseInteger(flag, text, min, max);
    });
  }
  /// A finite number, 0 or more.
  void addRate(const std::string &flag, const std::string &help,
               std::optional<float> &field);
  /// A choice such as "output:NAME" takes any text in place of the capitals.
  void addChoice(const std::string &flag, const std::string &help,
                 const std::vector<std::string> &choices,
                 const Flag::Setter &set);
  void addChoice(const std::string &flag, const std::string &help,
                 std::string &field, const std::vector<std::string> &choices);
  void addPatterns(const std::string &flag, const std::string &help,
                   std::vector<std::string> &field);
  /// A flag with no value of its own, which sets `field` to `value`.
  Flag &addSwitch(const std::string &flag, const std::string &help, bool &field,
                  bool value);

  Request::Command command;
  std::string name, summary;
  std::vector<Flag> flags = {};
  /// What follows the subcommand's name, in each.
  std::vector<std::string> examples = {};
  /// Text for the end of the help.
  std::string appendix = {};
  /// The heading of the flags that are added next.
  std::string group = "OPTIONS";
};

/// The tool's subcommands, whose flags fill in `request`.
std::vector<Subcommand> defineSubcommands(Tool tool, Request &request);

} // namespace demi

#endif // DEMI_RUNTIME_CLI_SUBCOMMAND_H
