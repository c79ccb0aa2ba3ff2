//===- Movement.cpp - Fills and copies ------------------------------------===//

#include "runtime/cpu/Loop.h"
#include "runtime/format/Buffer.h"

#include <cstring>

using namespace demi::format;

namespace demi::cpu {

std::unique_ptr<Operator> createZeroFill(const LaunchT &launch) {
  return createLoop("memset", byteCount(*launch.outputs[0]), 1,
                    [output = launch.inputs.size()](
                        void *const *buffers, int64_t begin, int64_t end) {
                      std::memset(static_cast<char *>(buffers[output]) + begin,
                                  0, end - begin);
                    });
}

std::unique_ptr<Operator> createCopy(const LaunchT &launch) {
  return createLoop("memcpy", byteCount(*launch.outputs[0]), 1,
                    [](void *const *buffers, int64_t begin, int64_t end) {
                      std::memcpy(static_cast<char *>(buffers[1]) + begin,
                                  static_cast<char *>(buffers[0]) + begin,
                                  end - begin);
                    });
}

} // namespace demi::cpu
