//===- StepLog.cpp - One JSON object per step -----------------------------===//

#include "runtime/train/StepLog.h"

#include "runtime/format/Text.h"

#include <cerrno>
#include <charconv>
#include <cmath>
#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>

namespace demi {

std::string_view spell(StepResult::Overflow cause) {
  constexpr std::string_view names[] = {"", "loss-scale", "precision", "model",
                                        "data"};
  return names[static_cast<size_t>(cause)];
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
  for (const std::string &name : inputs) {
    jsonNames[name] = nlohmann::json(name).dump(
        -1, ' ', true, nlohmann::json::error_handler_t::replace);
    longest = std::max(longest, jsonNames[name].size());
  }
  row.reserve(512 + longest);
}

StepLog::~StepLog() {
  if (file >= 0)
    close(file);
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
  add("{\"step\": ", result.step);
  add(", \"loss\": ", result.loss);
  add(", \"lr\": ", result.learningRate);
  // As a double, a power of two keeps all of its digits.
  add(", \"loss_scale\": ", static_cast<double>(result.lossScale));
  add(", \"grad_norm\": ", result.gradientNorm);
  row += result.skipped ? ", \"skipped\": true" : ", \"skipped\": false";
  add(", \"step_ms\": ", std::ceil(milliseconds * 1e3) / 1e3);
  if (result.overflow != StepResult::Overflow::None) {
    row += ", \"overflow\": {\"cause\": \"";
    row += spell(result.overflow);
    row += "\", \"node\": ";
    if (result.badData)
      row += jsonNames.at(result.badData->array->origin.name);
    else
      row += "null";
    row += ", \"action\": \"skipped\"}";
  }
  row += "}\n";
}

/// Opening a redirected stream anew would empty it, and write over its text.
static int openLog(const std::filesystem::path &path) {
  for (int stream : {STDOUT_FILENO, STDERR_FILENO})
    if (isOpenAs(path, stream))
      return dup(stream);
  return open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
}

void StepLog::append(const StepResult &result, double milliseconds) {
  auto failure = [&](int code) {
    return Error(escaped(path.string()) + ": cannot write the log: " +
                 std::generic_category().message(code));
  };
  if (file < 0 && (file = openLog(path)) < 0)
    throw failure(errno);
  format(result, milliseconds);
  for (size_t done = 0; done < row.size();) {
    ssize_t count = write(file, row.data() + done, row.size() - done);
    if (count >= 0) {
      done += count;
    } else if (int code = errno; code != EINTR) {
      // A pipe or a device cannot take half a row back, but a file can.
      if (done > 0)
        std::ignore = ftruncate(file, lseek(file, 0, SEEK_CUR) - done);
      throw failure(code);
    }
  }
}

} // namespace demi
