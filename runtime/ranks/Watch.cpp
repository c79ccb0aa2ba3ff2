//===- Watch.cpp - Waits for other ranks, and ends a failed job -----------===//

#include "runtime/ranks/Watch.h"

#include "runtime/format/Error.h"
#include "runtime/format/Text.h"
#include "runtime/ranks/Launcher.h"

#include <algorithm>
#include <cstdio>
#include <future>
#include <iostream>
#include <sstream>
#include <thread>
#include <unistd.h>
#include <utility>

using namespace std::chrono_literals;

namespace demi::ranks {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

enum Tag { ReportTag, FarewellTag };

/// Long enough for rank 0 to compile or save a large model alone.
static constexpr Seconds defaultTimeout = 30min;
/// A rank may still be in the exchange that another has left to meet an error.
/// Given this time, it meets the error too.
static constexpr Seconds timeToCatchUp = 1s;
static constexpr Seconds timeToAnswer = 5s;
/// In case the rank that is to tell of a failure dies first.
static constexpr Seconds timeToTell = 30s;

static Seconds readTimeout() {
  const char *setting = std::getenv("DEMI_RANK_TIMEOUT");
  if (!setting || !*setting)
    return defaultTimeout;
  char *end = nullptr;
  Seconds timeout(std::strtod(setting, &end));
  if (*end || !(timeout.count() > 0))
    throw Error("DEMI_RANK_TIMEOUT is " + quoted(setting) +
                ", which is not a positive number of seconds");
  // More would overflow the clock.
  return std::min<Seconds>(timeout, std::chrono::years(1));
}

/// Polls until `isDone` or the time is up. A long wait is mostly slept through,
/// since the rank that is waited for may need this core.
template <typename Predicate>
static bool pollFor(Seconds time, const Predicate &isDone,
                    Seconds waited = 0s) {
  // Each poll moves only a few fragments of a message.
  constexpr int burst = 16;
  for (Clock::time_point last = Clock::now();;) {
    for (int i = 0; i < burst; ++i)
      if (isDone())
        return true;
    // The hours for which a scheduler suspends the whole job do not count.
    Clock::time_point now = Clock::now();
    waited += std::min<Seconds>(now - std::exchange(last, now), 1s);
    if (waited > time)
      return false;
    if (waited < 2ms)
      std::this_thread::yield();
    else
      std::this_thread::sleep_for(std::min<Seconds>(waited / 32, 1ms));
  }
}

static void printError(const std::string &message) {
  std::cout.flush();
  // `std::cerr` is muted on most ranks.
  std::fputs(("error: " + message + "\n").c_str(), stderr);
}

Watch::Watch(const Mpi &mpi, int rank, int size)
    : mpi(mpi), rank(rank), size(size), timeout(readTimeout()) {}

void Watch::check(int status) {
  if (status == MPI_SUCCESS)
    return;
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  mpi.errorString(status, text, &length);
  fail("cannot reach the other ranks: " + escaped(text), 1);
}

bool Watch::test(MPI_Request &request) {
  int hasEnded = 0;
  check(mpi.test(&request, &hasEnded, MPI_STATUS_IGNORE));
  return hasEnded;
}

bool Watch::hasReport() {
  int found = 0;
  check(mpi.iprobe(MPI_ANY_SOURCE, ReportTag, mpi.world, &found,
                   MPI_STATUS_IGNORE));
  return found;
}

void Watch::waitUntil(const std::function<bool()> &isDone,
                      const std::function<void()> &abandon) {
  if (pollFor(timeToCatchUp, isDone))
    return;
  Cause cause = Cause::Deadline;
  auto hasEnded = [&] {
    if (hasReport())
      cause = Cause::AnotherRank;
    return cause == Cause::AnotherRank || isDone();
  };
  if (pollFor(timeout, hasEnded, timeToCatchUp) && cause != Cause::AnotherRank)
    return;
  if (abandon)
    abandon();
  stop({cause, 1, 0}, "another rank has failed");
}

std::string Watch::describeDeadline(const std::string &purpose) const {
  std::ostringstream text;
  text << describeRank(rank) << " has waited " << timeout.count() << " s "
       << purpose
       << "\nnote: if the ranks only need more time, set DEMI_RANK_TIMEOUT to "
          "more seconds";
  return text.str();
}

std::string Watch::describeSilence(const Reports &reports) const {
  int silent = std::ranges::count(
      reports, false, [](const auto &report) { return report.has_value(); });
  if (silent == 0)
    return describeDeadline("for the other ranks");
  int first = 0;
  while (reports[first])
    ++first;
  return describeDeadline(
      "for " +
      (hosts.empty() ? "rank " + std::to_string(first)
                     : describeRank(first, hosts[first])) +
      (silent > 1 ? " and " + std::to_string(silent - 1) + " more" : "") +
      ", which may be dead, frozen or cut off");
}

void Watch::limit(const char *purpose,
                  const std::function<void()> &call) const {
  std::promise<void> returned;
  std::jthread timer([&, hasReturned = returned.get_future()] {
    // Rank 0 speaks first, so that a launcher may end the others unheard.
    Seconds time = rank == 0 ? timeout : timeout + timeToAnswer;
    if (hasReturned.wait_for(time) == std::future_status::ready)
      return;
    printError(describeDeadline(purpose));
    _exit(1);
  });
  call();
  returned.set_value();
}

void Watch::finalize() const {
  limit("for MPI to shut down", [&] { mpi.finalize(); });
}

void Watch::fail(const std::string &message, int status) {
  if (hasDanglingRequest) {
    printError(describeRank(rank) + ": " + message);
    mpi.abort(mpi.world, status);
    _exit(status);
  }
  std::string firstLine = message.substr(0, message.find('\n'));
  stop({Cause::Error, status, std::hash<std::string>()(firstLine)}, message);
}

// MPI's own errors are ignored here: they only make a rank look silent.
void Watch::stop(Report own, const std::string &message) {
  auto hasEnded = [&](MPI_Request &request) {
    int ended = 0;
    return request &&
           mpi.test(&request, &ended, MPI_STATUS_IGNORE) == MPI_SUCCESS &&
           ended;
  };
  auto sendToAll = [&](Tag tag) {
    std::vector<MPI_Request> sends(size);
    for (int other = 0; other < size; ++other)
      mpi.isend(&own, sizeof own, mpi.byte, other, tag, mpi.world,
                &sends[other]);
    return sends;
  };

  std::vector<Report> inbox(size);
  std::vector<MPI_Request> receipts(size);
  for (int other = 0; other < size; ++other)
    mpi.irecv(&inbox[other], sizeof(Report), mpi.byte, other, ReportTag,
              mpi.world, &receipts[other]);
  std::vector<MPI_Request> sends = sendToAll(ReportTag);
  Reports reports(size);
  reports[rank] = own;
  bool allAnswered = pollFor(timeToAnswer, [&] {
    for (int other = 0; other < size; ++other)
      if (!reports[other] && hasEnded(receipts[other]))
        reports[other] = inbox[other];
    return std::ranges::all_of(reports, &std::optional<Report>::has_value);
  });

  int teller = rank;
  bool isCommon = allAnswered && own.cause == Cause::Error;
  for (int other = 0; other < size; ++other) {
    if (!reports[other])
      continue;
    isCommon &=
        reports[other]->cause == own.cause && reports[other]->hash == own.hash;
    if (std::pair(reports[other]->cause, other) <
        std::pair(reports[teller]->cause, teller))
      teller = other;
  }
  int status = reports[teller]->status;

  // A launcher ends the whole job with the first rank that exits.
  Report farewell;
  MPI_Request receipt = nullptr;
  mpi.irecv(&farewell, sizeof farewell, mpi.byte, MPI_ANY_SOURCE, FarewellTag,
            mpi.world, &receipt);
  if (teller == rank ||
      !pollFor(timeToTell, [&] { return hasEnded(receipt); })) {
    printError(own.cause == Cause::Deadline ? describeSilence(reports)
               : isCommon                   ? message
                          : describeRank(rank) + ": " + message);
    sends = sendToAll(FarewellTag);
    pollFor(timeToCatchUp,
            [&] { return std::ranges::all_of(sends, hasEnded); });
    if (!allAnswered)
      mpi.abort(mpi.world, status);
  }
  // Otherwise exchanges may be under way, which MPI would wait for.
  if (isCommon)
    finalize();
  _exit(status);
}

} // namespace demi::ranks
