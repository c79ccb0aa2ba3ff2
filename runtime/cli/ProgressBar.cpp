//===- ProgressBar.cpp - A run's progress, on a terminal ------------------===//

#include "runtime/cli/ProgressBar.h"

#include "runtime/cli/Quantities.h"

#include <cstdlib>
#include <indicators/progress_bar.hpp>
#include <iostream>
#include <sys/ioctl.h>
#include <unistd.h>

namespace demi {

namespace option = indicators::option;

/// It draws into `text`, because on its own it would measure standard output,
/// and wrap around a narrow terminal.
struct ProgressBar::Bar {
  explicit Bar(int64_t steps)
      : drawer(option::BarWidth{20}, option::MaxProgress{steps},
               option::ShowPercentage{true}, option::ShowElapsedTime{true},
               option::ShowRemainingTime{true}, option::Stream{text}) {
    drawer.set_progress(0);
  }

  std::ostringstream text;
  indicators::ProgressBar drawer;
};

static constexpr std::string_view eraseLine = "\r\x1b[K";

ProgressBar::ProgressBar(int64_t stepsTaken, int64_t steps, bool isWanted)
    : stepsTaken(stepsTaken), steps(steps) {
  const char *terminal = std::getenv("TERM");
  if (isWanted && stepsTaken < steps && isatty(STDERR_FILENO) &&
      std::string_view(terminal ? terminal : "") != "dumb")
    bar = std::make_unique<Bar>(steps - stepsTaken);
}

ProgressBar::~ProgressBar() { clear(); }

void ProgressBar::show(const StepResult &result) {
  if (!bar)
    return;
  auto now = std::chrono::steady_clock::now();
  if (now < nextDraw)
    return;
  nextDraw = now + std::chrono::milliseconds(100);

  bar->text.str("");
  bar->drawer.set_option(option::PostfixText{
      "step " + std::to_string(result.step) + "/" + std::to_string(steps) +
      ", loss " + formatLoss(result.loss)});
  bar->drawer.set_progress(result.step - stepsTaken);
  std::string line = bar->text.str();
  std::erase_if(line, [](char c) { return c == '\r' || c == '\n'; });
  winsize size = {};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  line.resize(
      std::min<size_t>(line.size(), size.ws_col ? size.ws_col - 1 : 79));
  std::cerr << std::string(eraseLine) + line;
  isVisible = true;
}

void ProgressBar::clear() {
  if (std::exchange(isVisible, false))
    std::cerr << eraseLine;
}

} // namespace demi
