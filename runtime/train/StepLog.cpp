//===- StepLog.cpp - One JSON object per step -----------------------------===//

#include "runtime/train/StepLog.h"

#include "runtime/format/Text.h"

#include <cerrno>
#include <charconv>
#include <cmath>
#include <fcntl.h>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>

namespace demi {

static constexpr std::string_view rowStart = "{\"step\": ";

std::string_view spell(StepResult::Overflow cause) {
  constexpr std::string_view names[] = {"", "loss-scale", "precision", "model",
                                        "data"};
  return names[static_cast<size_t>(cause)];
}

const std::string &culpritOf(const StepResult &result) {
  return result.badData ? result.badData->array->origin.name : result.node;
}

std::string_view actionOf(const StepResult &result) {
  return result.widened.empty() || result.skipped ? "skipped" : "widened";
}

void addToRecord(RunRecord &record, const StepResult &result) {
  record.steps.push_back({result.step, result.loss, result.learningRate,
                          result.lossScale, result.gradientNorm});
  if (result.overflow != StepResult::Overflow::None)
    record.events.push_back({result.step, std::string(spell(result.overflow)),
                             culpritOf(result), std::string(actionOf(result))});
}

bool isOpenAs(const std::filesystem::path &path, int descriptor) {
  struct stat named = {}, opened = {};
  return stat(path.c_str(), &named) == 0 && fstat(descriptor, &opened) == 0 &&
         named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

StepLog::StepLog(std::filesystem::path path,
                 const std::vector<std::string> &inputs)
    : path(std::move(path)) {
  size_t longest = 0;
  for (const std::string &name : inputs)
    longest = std::max(longest, jsonName(name).size());
  row.reserve(512 + longest);
}

StepLog::~StepLog() {
  if (file >= 0)
    close(file);
}

void StepLog::fail(int code) const {
  throw Error(escaped(path.string()) + ": cannot write the log: " +
              std::generic_category().message(code));
}

const std::string &StepLog::jsonName(const std::string &name) {
  std::string &text = jsonNames[name];
  if (text.empty())
    text = nlohmann::json(name).dump(-1, ' ', true,
                                     nlohmann::json::error_handler_t::replace);
  return text;
}

void StepLog::format(const StepResult &result, double milliseconds) {
  auto add = [&](std::string_view key, auto value) {
    char text[32];
    row += key;
    if (std::isfinite(value))
      row.append(text, std::to_chars(text, std::end(text), value).ptr - text);
    else
      row += "null";
  };
  row.clear();
  add(rowStart, result.step);
  add(", \"loss\": ", result.loss);
  add(", \"lr\": ", result.learningRate);
  // As a double, a power of two keeps all of its digits.
  add(", \"loss_scale\": ", static_cast<double>(result.lossScale));
  add(", \"grad_norm\": ", result.gradientNorm);
  row += result.skipped ? ", \"skipped\": true" : ", \"skipped\": false";
  add(", \"step_ms\": ", std::ceil(milliseconds * 1e3) / 1e3);
  if (result.ranks > 1) {
    add(", \"ranks\": ", result.ranks);
    add(", \"local_rows\": ", result.localSamples);
  }
  if (result.overflow != StepResult::Overflow::None) {
    row += ", \"overflow\": {\"cause\": \"";
    row += spell(result.overflow);
    row += "\", \"node\": ";
    if (const std::string &node = culpritOf(result); !node.empty())
      row += jsonName(node);
    else
      row += "null";
    if (result.badData)
      add(", \"row\": ", result.badData->row);
    row += ", \"action\": \"";
    row += actionOf(result);
    row += "\"}";
  }
  row += "}\n";
}

/// The standard stream that `path` names, or -1. Opening a redirected one anew
/// would empty it, and write over its text.
static int streamOf(const std::filesystem::path &path) {
  for (int stream : {STDOUT_FILENO, STDERR_FILENO})
    if (isOpenAs(path, stream))
      return stream;
  return -1;
}

static int openLog(const std::filesystem::path &path) {
  if (int stream = streamOf(path); stream >= 0)
    return dup(stream);
  return open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
}

/// The bytes that whole rows up to that of `step` take at the log's start.
static off_t measureRows(std::istream &log, int64_t step) {
  off_t bytes = 0;
  for (std::string line; std::getline(log, line) && !log.eof();) {
    int64_t number = INT64_MAX;
    if (line.starts_with(rowStart) && line.ends_with('}'))
      std::from_chars(&line[rowStart.size()], &line.back(), number);
    if (number > step)
      break;
    bytes += std::ssize(line) + 1;
  }
  return bytes;
}

void StepLog::resumeAfter(int64_t step) {
  std::error_code error;
  if (streamOf(path) >= 0 || !std::filesystem::is_regular_file(path, error))
    return;
  file = open(path.c_str(), O_RDWR | O_APPEND | O_CLOEXEC);
  std::ifstream rows(path);
  if (file < 0 || ftruncate(file, measureRows(rows, step)) != 0)
    fail(errno);
}

void StepLog::sync() {
  // A pipe or a device has no disk.
  if (file >= 0 && fdatasync(file) != 0 && errno != EINVAL && errno != EROFS)
    fail(errno);
}

void StepLog::append(const StepResult &result, double milliseconds) {
  if (file < 0 && (file = openLog(path)) < 0)
    fail(errno);
  format(result, milliseconds);
  for (size_t done = 0; done < row.size();) {
    ssize_t count = write(file, row.data() + done, row.size() - done);
    if (count >= 0) {
      done += count;
    } else if (int code = errno; code != EINTR) {
      // A pipe or a device cannot take half a row back, but a file can.
      if (done > 0)
        std::ignore = ftruncate(file, lseek(file, 0, SEEK_CUR) - done);
      fail(code);
    }
  }
}

} // namespace demi
