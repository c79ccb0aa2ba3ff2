//===- Tuner.cpp - Finds a library call's fastest candidate ---------------===//

#include "runtime/cuda/Tuner.h"

#include "runtime/cuda/Capture.h"
#include "runtime/format/Buffer.h"
#include "runtime/format/Error.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <random>

using namespace demi::format;

namespace demi::cuda {

constexpr int callsPerGraph = 3, rounds = 4;
/// A candidate this much slower than the best is not timed again.
constexpr double hopeless = 1.5;
/// Within this much of the best, the library's order decides. That keeps noise
/// from changing the choice between runs.
constexpr double tied = 1.02;

struct Tuner::Trial {
  size_t candidate;
  /// A few calls. Made one by one, short ones would time the host.
  GraphExec graph = {};
  Event start = {}, end = {};
  double seconds = std::numeric_limits<double>::infinity();
};

/// The bits of a number from 1/64 to 1/4, of either sign.
static uint32_t randomFloat(ElementType type, uint32_t noise) {
  int width = 8 * elementBytes(type);
  int exponentBits = type == ElementType::F16 ? 5 : 8;
  int fractionBits = width - 1 - exponentBits;
  uint32_t exponent = (1u << (exponentBits - 1)) - 7 + (noise >> 24 & 3);
  return (noise >> 26 & 1) << (width - 1) | exponent << fractionBits |
         (noise & ((1u << fractionBits) - 1));
}

/// Zeros draw less power than real data, and would be timed at a higher clock.
void Tuner::fill(CUdeviceptr address, const BufferT &buffer) {
  size_t bytes = byteCount(buffer), step = elementBytes(buffer.type);
  if (buffer.type == ElementType::I64 || buffer.type == ElementType::Bool)
    return driver().memsetD8Async(address, 0, bytes, stream);

  constexpr size_t patternElements = 16 * 1021;
  std::vector<std::byte> pattern(std::min(bytes, patternElements * step));
  std::minstd_rand random;
  for (size_t place = 0; place < pattern.size(); place += step) {
    uint32_t bits = randomFloat(buffer.type, random());
    std::memcpy(&pattern[place], &bits, step);
  }
  driver().memcpyHtoDAsync(address, pattern.data(), pattern.size(), stream);
  driver().streamSynchronize(stream);
  for (size_t done = pattern.size(); done < bytes; done *= 2)
    driver().memcpyDtoDAsync(address + done, address,
                             std::min(done, bytes - done), stream);
}

bool Tuner::layOut(Operator &op, const LaunchT &launch) {
  size_t bytes = 0;
  for (size_t candidate = op.candidateCount(); candidate-- > 0;) {
    op.choose(candidate);
    bytes = std::max(bytes, aligned(op.workspaceBytes()));
  }
  buffers.clear();
  for (const auto *side : {&launch.inputs, &launch.outputs}) {
    for (const auto &buffer : *side) {
      buffers.push_back(bytes);
      bytes += aligned(byteCount(*buffer));
    }
  }
  if (bytes > capacity) {
    // The old memory goes first, to make room.
    memory = {};
    memory = tryAllocate(bytes);
    capacity = memory.get() ? bytes : 0;
    if (!memory.get())
      return false;
  }
  workspace = memory.get();
  for (CUdeviceptr &buffer : buffers)
    buffer += memory.get();
  for (size_t i = 0; i < launch.inputs.size(); ++i)
    fill(buffers[i], *launch.inputs[i]);
  return true;
}

Tuner::Trial Tuner::rehearse(Operator &op, size_t candidate) {
  op.choose(candidate);
  op.enqueue(buffers, workspace, stream);
  if (op.candidateCount() == 1)
    return {candidate};
  Capture capture(stream);
  for (int call = 0; call < callsPerGraph; ++call)
    op.enqueue(buffers, workspace, stream);
  return {candidate, capture.finish(), createEvent(CU_EVENT_DEFAULT),
          createEvent(CU_EVENT_DEFAULT)};
}

/// Leaves the trials that tie for the best time. They take turns, so that a
/// change of the GPU's clock affects all alike.
void Tuner::race(std::vector<Trial> &trials) {
  for (int round = 1; round <= rounds && trials.size() > 1; ++round) {
    // An idle GPU would count the time that the first launch takes to arrive.
    driver().graphLaunch(trials.front().graph.get(), stream);
    for (const Trial &trial : trials) {
      driver().eventRecord(trial.start.get(), stream);
      driver().graphLaunch(trial.graph.get(), stream);
      driver().eventRecord(trial.end.get(), stream);
    }
    driver().streamSynchronize(stream);
    double best = std::numeric_limits<double>::infinity();
    for (Trial &trial : trials) {
      trial.seconds =
          std::min(trial.seconds, secondsBetween(trial.start, trial.end));
      best = std::min(best, trial.seconds);
    }
    // A graph's first launch may be slow through no fault of the candidate.
    if (round > 1)
      std::erase_if(trials, [&](const Trial &trial) {
        return trial.seconds > best * (round == rounds ? tied : hopeless);
      });
  }
}

void Tuner::tune(Operator &op, const LaunchT &launch) {
  if (!layOut(op, launch))
    return;
  std::vector<Trial> trials;
  std::string firstFailure;
  for (size_t candidate = 0; candidate < op.candidateCount(); ++candidate) {
    try {
      trials.push_back(rehearse(op, candidate));
    } catch (const Error &error) {
      if (firstFailure.empty())
        firstFailure = error.what();
    }
  }
  driver().streamSynchronize(stream);
  if (trials.empty())
    throw Error(firstFailure);
  race(trials);
  op.choose(trials.front().candidate);
}

} // namespace demi::cuda
