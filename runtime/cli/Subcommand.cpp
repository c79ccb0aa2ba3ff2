//===- Subcommand.cpp - A subcommand's flags, as data ---------------------===//

#include "runtime/cli/Subcommand.h"

#include <algorithm>
#include <cmath>

namespace demi {

/// 0 for text that is no unit.
static double bytesIn(std::string_view unit) {
  std::string name;
  for (unsigned char letter : unit)
    if (letter != ' ')
      name += static_cast<char>(std::toupper(letter));
  if (name.empty() || name == "B")
    return 1;
  size_t prefix = std::string_view("KMGT").find(name.front());
  std::string rest = name.substr(1);
  bool isBinary = rest.empty() || rest == "I" || rest == "IB";
  if (prefix == name.npos || !(isBinary || rest == "B"))
    return 0;
  return std::pow(isBinary ? 1024 : 1000, prefix + 1);
}

uint64_t parseBytes(std::string_view flag, std::string_view text) {
  double number = 0;
  const char *last = text.data() + text.size();
  const char *unit = std::from_chars(text.data(), last, number).ptr;
  double bytes = number * bytesIn({unit, last});
  if (!(bytes >= 1 && bytes < 0x1p63))
    throw UsageError(std::string(flag) + ": " + quoted(text) +
                     " is not a size, such as 512MiB or 1.5G");
  return static_cast<uint64_t>(bytes);
}

Flag &Subcommand::add(const std::string &flag, const std::string &placeholder,
                      const std::string &help, const Flag::Setter &set) {
  return flags.emplace_back(
      Flag{flag, placeholder, help, group, Flag::Values::One, set});
}

Flag &Subcommand::addPath(const std::string &flag,
                          const std::string &placeholder,
                          const std::string &help,
                          std::filesystem::path &path) {
  return add(flag, placeholder, help, [flag, &path](const std::string &text) {
    if (text.empty())
      throw UsageError(flag + ": the path is empty");
    path = text;
  });
}

void Subcommand::addRate(const std::string &flag, const std::string &help,
                         std::optional<float> &field) {
  add(flag, "X", help, [flag, &field](const std::string &text) {
    field = parseNumber(flag, text, 0.f, std::numeric_limits<float>::max(),
                        "a finite number, 0 or more");
  });
}

static bool fitsChoice(const std::string &text, const std::string &choice) {
  size_t open = choice.find('N');
  if (open == choice.npos)
    return text == choice;
  return text.size() > open && text.starts_with(choice.substr(0, open));
}

void Subcommand::addChoice(const std::string &flag, const std::string &help,
                           const std::vector<std::string> &choices,
                           const Flag::Setter &set) {
  std::string list;
  for (const std::string &choice : choices)
    list += (list.empty() ? "" : "|") + choice;
  add(flag, list, help, [=](const std::string &text) {
    if (std::ranges::none_of(choices, std::bind_front(fitsChoice, text)))
      throw UsageError(flag + ": " + quoted(text) + " is not one of " + list);
    set(text);
  });
}

void Subcommand::addChoice(const std::string &flag, const std::string &help,
                           std::string &field,
                           const std::vector<std::string> &choices) {
  addChoice(flag, help, choices,
            [&field](const std::string &text) { field = text; });
}

void Subcommand::addPatterns(const std::string &flag, const std::string &help,
                             std::vector<std::string> &field) {
  add(flag, "REGEX", help, [flag, &field](const std::string &text) {
    // It would match every name, and is more likely an unset shell variable.
    if (text.empty())
      throw UsageError(flag + ": the pattern is empty");
    field.push_back(text);
  }).values = Flag::Values::Several;
}

Flag &Subcommand::addSwitch(const std::string &flag, const std::string &help,
                            bool &field, bool value) {
  Flag &added = add(flag, "", help,
                    [&field, value](const std::string &) { field = value; });
  added.values = Flag::Values::None;
  return added;
}

} // namespace demi
