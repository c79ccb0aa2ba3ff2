//===- StopSignals.cpp - Turns SIGINT and SIGTERM into requests -----------===//

#include "runtime/cli/StopSignals.h"

#include <atomic>
#include <chrono>
#include <csignal>
#include <unistd.h>

namespace demi {

using Clock = std::chrono::steady_clock;

/// A wrapper such as `timeout` sends one signal twice: to the process, and to
/// its group.
static constexpr std::chrono::milliseconds echoTime(200);

static std::atomic<int> firstSignal;
static std::atomic<Clock::time_point> firstTime;
static struct sigaction oldInterrupt, oldTerminate;

[[noreturn]] static void dieOf(int signal) {
  std::signal(signal, SIG_DFL);
  raise(signal);
  // The first process of a container is immune.
  _exit(128 + signal);
}

static void handle(int signal, siginfo_t *origin, void *) {
  // A script's background jobs are to ignore the terminal's Ctrl-C, but may
  // still be sent the signal on purpose.
  if (signal == SIGINT && oldInterrupt.sa_handler == SIG_IGN &&
      origin->si_code == SI_KERNEL)
    return;
  Clock::time_point never, now = Clock::now();
  if (firstTime.compare_exchange_strong(never, now)) {
    // Ctrl-C also ends the reader of a pipe, such as `tee`.
    std::signal(SIGPIPE, SIG_IGN);
    firstSignal = signal;
  } else if (now - firstTime.load() > echoTime) {
    dieOf(signal);
  }
}

StopSignals::StopSignals() {
  struct sigaction action = {};
  action.sa_sigaction = handle;
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_NODEFER;
  sigaction(SIGINT, &action, &oldInterrupt);
  sigaction(SIGTERM, &action, &oldTerminate);
}

StopSignals::~StopSignals() {
  sigaction(SIGINT, &oldInterrupt, nullptr);
  sigaction(SIGTERM, &oldTerminate, nullptr);
}

int StopSignals::caught() { return firstSignal; }

void Interruption::endProcess() const {
  // The signal may have come only to another rank.
  dieOf(signal ? signal : SIGTERM);
}

} // namespace demi
