//===- Loop.h - An operator that is one parallel loop -----------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CPU_LOOP_H
#define DEMI_RUNTIME_CPU_LOOP_H

#include "runtime/cpu/Operator.h"
#include "runtime/cpu/Threads.h"

namespace demi::cpu {

/// Shares `count` items among the threads, and calls
/// `body(buffers, begin, end)` for each share.
template <typename Body>
class Loop final : public Operator {
public:
  Loop(const char *name, int64_t count, int64_t bytesPerItem, Body body)
      : name(name), count(count), bytesPerItem(bytesPerItem), body(body) {}

  void run(void *const *buffers, std::byte *) override {
    parallelFor(count, bytesPerItem,
                [&](int64_t begin, int64_t end) { body(buffers, begin, end); });
  }

  std::string implementation() const override { return name; }

private:
  const char *name;
  int64_t count, bytesPerItem;
  Body body;
};

template <typename Body>
std::unique_ptr<Operator> createLoop(const char *name, int64_t count,
                                     int64_t bytesPerItem, Body body) {
  return std::make_unique<Loop<Body>>(name, count, bytesPerItem, body);
}

} // namespace demi::cpu

#endif // DEMI_RUNTIME_CPU_LOOP_H
