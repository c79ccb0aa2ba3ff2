//===- Outputs.cpp - Checks a command's outputs before its work -----------===//

#include "runtime/cli/Outputs.h"

#include "runtime/cli/Ranks.h"
#include "runtime/format/OutputFile.h"
#include "runtime/format/Text.h"
#include "runtime/train/StepLog.h"

#include <algorithm>
#include <iostream>
#include <unistd.h>

namespace fs = std::filesystem;

namespace demi {

static bool isDeviceOrPipe(const fs::path &path) {
  std::error_code error;
  return fs::is_other(path, error);
}

static bool isSameFile(const fs::path &first, const fs::path &second) {
  std::error_code error;
  if (fs::equivalent(first, second, error))
    return true;
  auto resolve = [&](const fs::path &path) {
    return fs::weakly_canonical(fs::absolute(path, error), error);
  };
  fs::path resolved = resolve(first);
  return !resolved.empty() && resolved == resolve(second);
}

/// Those that were not asked for are empty.
static std::vector<fs::path> listOutputs(const Request &request) {
  return {request.output, request.log, request.step.report,
          request.profile.value_or(fs::path())};
}

void checkOutputs(const Request &request, std::vector<fs::path> inputs) {
  if (!writesFiles(request))
    return;
  inputs.insert(inputs.end(),
                {request.input, request.source, request.data, request.evalData,
                 request.weights, request.step.policy, request.ortCheckpoint,
                 request.ortOptimizer});
  std::erase(inputs, fs::path());

  std::vector<fs::path> outputs;
  for (const fs::path &output : listOutputs(request)) {
    // Merely opening a pipe and closing it again would end its reader.
    if (output.empty() || isDeviceOrPipe(output))
      continue;
    for (const fs::path &input : inputs)
      if (isSameFile(output, input))
        throw Error(escaped(output.string()) +
                    ": the output is the same file as the input " +
                    quoted(input.string()) +
                    ", which it would overwrite\nnote: choose another path");
    for (const fs::path &other : outputs)
      if (isSameFile(output, other))
        throw Error(escaped(output.string()) +
                    ": two outputs have the same path\n"
                    "note: give each a path of its own");
    outputs.push_back(output);
    // It is never committed, so it leaves nothing.
    OutputFile trial(output);
  }
}

std::string lowerExtension(const fs::path &path) {
  std::string extension = path.extension().string();
  for (char &letter : extension)
    letter = std::tolower(static_cast<unsigned char>(letter));
  return extension;
}

std::string outputFormat(const Request &request,
                         const std::vector<std::string> &extensions) {
  std::string extension = lowerExtension(request.output);
  if (std::ranges::count(extensions, extension))
    return extension;
  if (isDeviceOrPipe(request.output) || isOpenAs(request.output, STDOUT_FILENO))
    return extensions.front();
  std::string choices;
  for (const std::string &choice : extensions)
    choices += (choices.empty() ? "" : " or ") + choice;
  throw UsageError("-o: " + quoted(request.output.string()) + " must end in " +
                   choices);
}

std::ostream &consoleFor(const Request &request) {
  for (const fs::path &output : listOutputs(request))
    if (isOpenAs(output, STDOUT_FILENO) &&
        !isOpenAs("/dev/null", STDOUT_FILENO))
      return std::cerr;
  return std::cout;
}

void announceOutput(const Request &request, const std::string &contents) {
  consoleFor(request) << "Wrote " << escaped(request.output.string())
                      << (contents.empty() ? "" : ": ") << contents << "\n";
}

void noteUnusedArrays(const DataFile &data,
                      const std::vector<std::string> &used) {
  std::vector<std::string> unused = data.namesOtherThan(used);
  if (!unused.empty())
    std::cerr << "note: " << escaped(data.path().string())
              << ": ignoring the extra array"
              << (unused.size() > 1 ? "s " : " ") << formatNames(unused)
              << "\n";
}

} // namespace demi
