//===- LabelShift.cpp - Notices labels that are off by one ----------------===//

#include "runtime/cli/LabelShift.h"

#include "runtime/cli/Settings.h"
#include "runtime/data/Conversion.h"
#include "runtime/format/Text.h"

#include <numeric>

namespace demi {

/// Enough to tell, and few enough to cost nothing.
static constexpr int64_t mostRows = 64;
/// Fewer labels could agree by chance.
static constexpr int64_t leastLabels = 16;

static std::vector<int64_t> readFirstRows(const Array &array) {
  std::vector<int64_t> rows(std::min(array.rows(), mostRows));
  std::iota(rows.begin(), rows.end(), 0);
  std::vector<int64_t> values(rows.size() * array.rowElements());
  copyRows(array, rows, format::ElementType::I64,
           reinterpret_cast<std::byte *>(values.data()));
  return values;
}

/// Whether each label that counts is the token `ahead` positions after it.
static bool repeatTokens(const Array &labels, const Array &tokens,
                         int64_t ahead) {
  std::vector<int64_t> given = readFirstRows(labels),
                       expected = readFirstRows(tokens);
  int64_t length = labels.shape.back(), compared = 0;
  for (int64_t i = 0; i < std::ssize(given); ++i) {
    if (given[i] < 0 || i % length + ahead >= length)
      continue;
    if (given[i] != expected[i + ahead])
      return false;
    ++compared;
  }
  return compared >= leastLabels;
}

std::string findLabelShift(const format::DescriptionT &description,
                           DataFile &data) {
  auto entry = std::ranges::find_if(description.entries, [](auto &candidate) {
    return candidate->kind == format::EntryKind::Train ||
           candidate->kind == format::EntryKind::Accumulate;
  });
  if (description.loss != "cross-entropy" ||
      entry == description.entries.end() || !data.contains(labelsName))
    return {};
  const auto &ports = (*entry)->inputs;
  auto classes = std::ranges::find(ports, labelsName, &format::PortT::name);
  if (classes == ports.end() || !(*classes)->range)
    return {};

  bool shifts = readSettings(description).value_or(StepFlags()).shiftLabels;
  const Array &labels = *data.require({labelsName}).front();
  for (const auto &port : ports) {
    // The range of token ids is that of the table which they index.
    if (port == *classes || !data.contains(port->name) ||
        port->buffer->type != format::ElementType::I64 ||
        (port->range && port->range->max != (*classes)->range->max))
      continue;
    const Array &tokens = *data.require({port->name}).front();
    if (tokens.shape.size() < 2 || tokens.shape != labels.shape ||
        !repeatTokens(labels, tokens, /*ahead=*/shifts))
      continue;
    std::string subject = escaped(data.path().string()) + ": 'labels' ";
    if (shifts)
      return subject + "is " + quoted(port->name) +
             " shifted already, so the model learns to predict two tokens "
             "ahead\nnote: compile without --shift-labels";
    return subject + "repeats " + quoted(port->name) +
           ", so the model learns to copy its input\n"
           "note: a causal language model needs --shift-labels";
  }
  return {};
}

} // namespace demi
