//===- Instrument.h - From a GPU kernel's IR to the host's ------*- C++ -*-===//

#ifndef DEMI_TEST_STANDIN_SIMULATOR_INSTRUMENT_H
#define DEMI_TEST_STANDIN_SIMULATOR_INSTRUMENT_H

#include "test/standin/simulator/Kernel.h"

namespace llvm {
class Function;
} // namespace llvm

namespace demi::standin {

/// Replaces `function`, the only kernel of its module, by a `void()` of the
/// same name that does through the hooks of Grid.h all that touches memory or
/// other threads. Throws a `Violation` at whatever is not on its short list.
Kernel instrument(llvm::Function &function);

} // namespace demi::standin

#endif // DEMI_TEST_STANDIN_SIMULATOR_INSTRUMENT_H
