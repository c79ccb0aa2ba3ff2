//===- CommandLine.cpp - What demi and demi-run are asked to do -----------===//

#include "runtime/cli/CommandLine.h"

#include "runtime/cli/Process.h"
#include "runtime/cli/Subcommand.h"

#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>
#include <unistd.h>

namespace demi {
namespace {

CLI::Option *addOption(CLI::App &app, const Flag &flag) {
  if (flag.values == Flag::Values::None)
    return app.add_flag_callback(
        flag.name, [set = flag.set] { set(""); }, flag.help);
  if (flag.values == Flag::Values::Several)
    return app
        .add_option_function<std::vector<std::string>>(
            flag.name,
            [set = flag.set](const std::vector<std::string> &texts) {
              std::ranges::for_each(texts, set);
            },
            flag.help)
        ->allow_extra_args(false);
  return app.add_option_function<std::string>(flag.name, flag.set, flag.help)
      ->expected(flag.values == Flag::Values::AtMostOne ? 0 : 1, 1)
      ->multi_option_policy(flag.name.starts_with('-')
                                ? CLI::MultiOptionPolicy::TakeLast
                                : CLI::MultiOptionPolicy::Throw);
}

void addSubcommand(CLI::App &parent, const Subcommand &subcommand,
                   Request &request) {
  CLI::App &app = *parent.add_subcommand(subcommand.name, subcommand.summary);
  app.callback(
      [&request, command = subcommand.command] { request.command = command; });
  for (const Flag &flag : subcommand.flags) {
    CLI::Option *option = addOption(app, flag)
                              ->type_name(flag.placeholder)
                              ->group(flag.group)
                              ->required(flag.isRequired);
    if (!flag.needs.empty())
      option->needs(app.get_option(flag.needs));
    if (!flag.excludes.empty())
      option->excludes(app.get_option(flag.excludes));
  }
  std::string footer = "EXAMPLES:";
  for (const std::string &example : subcommand.examples)
    footer += "\n  " + parent.get_name() + " " + app.get_name() + " " + example;
  app.footer(footer + subcommand.appendix);
}

void define(CLI::App &app, Tool tool, Request &request) {
  app.set_version_flag("--version", app.get_name() + " " DEMI_VERSION,
                       "Print the version and exit");
  app.require_subcommand(0, 1);
  app.get_formatter()->enable_footer_formatting(false);
  app.footer(
      "'" + app.get_name() +
      " COMMAND --help' has flags and examples.\n"
      "Exit status: 0 done; 1 bad input or a failed run; 2 wrong usage.");
  for (const Subcommand &subcommand : defineSubcommands(tool, request))
    addSubcommand(app, subcommand, request);
}

void reportCutFile(int) {
  constexpr std::string_view message =
      "\nerror: an input file was cut short, or its disk failed, while it was "
      "being read\n";
  std::ignore = write(STDERR_FILENO, message.data(), message.size());
  _exit(1);
}

} // namespace

Request parseRequest(const std::vector<std::string> &arguments) {
  CLI::App app("", "demi");
  Request request;
  define(app, Tool::Compiler, request);
  app.require_subcommand(1);
  try {
    app.parse(std::vector(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::ParseError &error) {
    throw UsageError(escaped(error.what()));
  }
  return request;
}

int runTool(Tool tool, int argc, const char *const *argv,
            const std::function<void(const Request &)> &serve) {
  // Either would kill the process with no word of the cause. The first comes
  // from mapped files; without the second, a write past the limit just fails.
  std::signal(SIGBUS, reportCutFile);
  std::signal(SIGXFSZ, SIG_IGN);

  bool hasCompiler = tool == Tool::Compiler;
  CLI::App app(hasCompiler
                   ? "Turns an FP32 ONNX model into a mixed-precision model or "
                     "training step."
                   : "Runs programs from 'demi compile', with no compiler.",
               hasCompiler ? "demi" : "demi-run");
  Process process;
  auto failUsage = [&](const std::string &message) {
    std::string command = app.get_name();
    for (const CLI::App *subcommand : app.get_subcommands())
      command += " " + subcommand->get_name();
    return process.fail(message + "\nnote: see '" + command + " --help'", 2);
  };

  Request request;
  try {
    define(app, tool, request);
    // Even wrong flags are an error that the ranks must settle among them.
    if (argc > 1 && std::string_view(argv[1]) == "train")
      request.ranks = process.joinRanks();
    else
      process.workAlone();
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) {
      std::cerr << app.help();
      return 2;
    }
    serve(request);
    return process.succeed();
  } catch (const CLI::Success &done) {
    app.exit(done);
    return process.succeed();
  } catch (const CLI::ParseError &error) {
    return failUsage(escaped(error.what()));
  } catch (const Interruption &stop) {
    process.interrupt(stop);
  } catch (const UsageError &error) {
    return failUsage(error.what());
  } catch (const Error &error) {
    return process.fail(error.what(), 1);
  } catch (const std::bad_alloc &) {
    return process.fail(escaped(request.input.string()) + ": out of memory", 1);
  } catch (const std::exception &error) {
    return process.fail(escaped(request.input.string() + ": " + error.what()),
                        1);
  }
}

} // namespace demi
