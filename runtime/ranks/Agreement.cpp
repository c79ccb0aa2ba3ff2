//===- Agreement.cpp - Keeps the hosts of a run in step -------------------===//

#include "runtime/ranks/Agreement.h"

#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

#include <algorithm>

namespace demi {

std::vector<std::string> Peers::gather(const std::string &own) const {
  if (!ranks)
    return {own};
  std::vector<size_t> lengths = gather(own.size());
  size_t longest = std::ranges::max(lengths);
  std::string padded = own, joined(longest * size(), '\0');
  padded.resize(longest);
  if (longest > 0)
    ranks->allGather(std::as_bytes(std::span(padded)),
                     std::as_writable_bytes(std::span(joined)));
  std::vector<std::string> all;
  all.reserve(lengths.size());
  for (size_t length : lengths)
    all.push_back(joined.substr(all.size() * longest, length));
  return all;
}

int64_t Peers::findLargest(int64_t own) const {
  return ranks ? std::ranges::max(gather(own)) : own;
}

void Peers::copyFromFirst(std::span<std::byte> bytes) const {
  if (ranks && !bytes.empty())
    ranks->broadcast(bytes, /*root=*/0);
}

std::string Peers::followFirst(std::string text) const {
  text.resize(followFirst(text.size()));
  copyFromFirst(std::as_writable_bytes(std::span(text)));
  return text;
}

std::vector<std::string>
Peers::followFirst(std::vector<std::string> texts) const {
  texts.resize(followFirst(texts.size()));
  for (std::string &text : texts)
    text = followFirst(text);
  return texts;
}

void Peers::together(const std::function<void()> &action) const {
  if (!ranks)
    return action();
  std::string failure;
  try {
    action();
  } catch (const Error &error) {
    failure = error.what();
  }
  std::vector<std::string> failures = gather(failure);
  auto first = std::ranges::find_if_not(failures, &std::string::empty);
  if (first == failures.end())
    return;
  throw Error(first == failures.begin()
                  ? *first
                  : "rank " + std::to_string(first - failures.begin()) + ": " +
                        *first);
}

void Peers::requireSame(const Facts &facts) const {
  if (!ranks)
    return;
  // Each is compared before the next, whose presence may depend on it.
  for (const auto &[name, own] : facts) {
    std::vector<std::string> values = gather(own);
    auto other = std::ranges::find_if(
        values, [&](const auto &value) { return value != values.front(); });
    if (other != values.end())
      throw Error("the ranks differ in " + name + ": rank 0 has " +
                  escaped(values.front()) + ", and rank " +
                  std::to_string(other - values.begin()) + " has " +
                  escaped(*other) +
                  "\nnote: give every rank the same flags, and the whole of "
                  "the same model and data");
  }
}

} // namespace demi
