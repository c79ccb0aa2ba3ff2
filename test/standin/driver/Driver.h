//===- Driver.h - What the stand-in driver's files share --------*- C++ -*-===//

#ifndef DEMI_TEST_STANDIN_DRIVER_DRIVER_H
#define DEMI_TEST_STANDIN_DRIVER_DRIVER_H

#include "test/standin/StandIn.h"

#include <map>
#include <memory>

namespace demi::standin {

using Body = const std::function<void()> &;

/// Runs the body of an API function under the driver's one lock. `function` may
/// end in a version, as `__func__` does.
CUresult callWithoutContext(std::string_view function, Body body);
/// As above, after `requireContext`.
CUresult call(std::string_view function, Body body);
/// For what the libraries call.
void withLock(Body body);

int driverVersion();

/// Reports a fault of running work, and makes every later call return it.
[[noreturn]] void faultDevice(std::string_view work, const Violation &fault);

/// The live objects of one kind, which end with the context at the latest.
template <typename Object>
class Handles {
public:
  explicit Handles(const char *kind) : kind(kind) {}

  Object *add(std::shared_ptr<Object> object = std::make_shared<Object>()) {
    return (live[object.get()] = object).get();
  }
  const std::shared_ptr<Object> &get(Object *handle) const {
    auto found = live.find(handle);
    if (found == live.end())
      throw Violation(describe("{} is no live {}", handle, kind),
                      CUDA_ERROR_INVALID_HANDLE);
    return found->second;
  }
  void remove(Object *handle) { live.erase(get(handle).get()); }
  void clear() { live.clear(); }

private:
  const char *kind;
  std::map<Object *, std::shared_ptr<Object>> live;
};

/// As `enqueue`, but ranges may also be the host's, and are not checked.
void submit(CUstream stream, Work work);
/// Runs all the work that streams still hold.
void finishAllWork();

/// Describes a place that one writes and the other touches; empty if none.
std::string findConflict(const Work &first, const Work &second);

/// Each frees one file's objects when the context ends.
void releaseMemory();
void releaseModules();
void releaseStreams();
void releaseGraphs();

} // namespace demi::standin

#endif // DEMI_TEST_STANDIN_DRIVER_DRIVER_H
