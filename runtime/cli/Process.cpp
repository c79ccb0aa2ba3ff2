//===- Process.cpp - A command, alone or as one of several ranks ----------===//

#include "runtime/cli/Process.h"

#include <chrono>
#include <iostream>
#include <thread>

namespace demi {

Process::Process() : launcher(findLauncher()) {
  if (!launcher || launcher->rank == 0)
    return;
  // The descriptors stay open, for what MPI or a crash has to say.
  std::cout.setstate(std::ios::failbit);
  std::cerr.setstate(std::ios::failbit);
}

std::shared_ptr<Communicator> Process::joinRanks() {
  if (!launcher)
    return nullptr;
  try {
    job = demi::joinRanks(*launcher);
    return job;
  } catch (const Error &error) {
    throw Error(launcher->name + " has started " +
                std::to_string(launcher->size) + " ranks, but " + error.what() +
                "\nnote: with DEMI_IGNORE_LAUNCHER=1 each process works alone");
  }
}

void Process::workAlone() {
  launcher.reset();
  std::cout.clear();
  std::cerr.clear();
}

int Process::succeed() {
  std::cout.flush();
  if (job)
    job->leave();
  return 0;
}

int Process::fail(const std::string &message, int status) {
  if (job)
    job->fail(message, status);
  std::string speaker;
  if (launcher && launcher->rank != 0) {
    // There is no asking the others. If rank 0 fails too, a launcher will end
    // this one before it repeats the message.
    std::this_thread::sleep_for(std::chrono::seconds(3));
    std::cerr.clear();
    speaker = describeRank(launcher->rank) + ": ";
  }
  std::cout.flush();
  std::cerr << "error: " + speaker + message + "\n";
  return status;
}

void Process::interrupt(const Interruption &stop) {
  std::cout.flush();
  std::cerr << stop.what() << "\n";
  if (job)
    job->leave();
  stop.endProcess();
}

} // namespace demi
