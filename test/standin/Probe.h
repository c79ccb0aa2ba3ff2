//===- Probe.h - What tests can ask the stand-ins ---------------*- C++ -*-===//
//
// A test in another process sets DEMI_STAND_IN_COUNTS to a file, which gets the
// counts as a JSON object at exit.
//
//===----------------------------------------------------------------------===//

#ifndef DEMI_TEST_STANDIN_PROBE_H
#define DEMI_TEST_STANDIN_PROBE_H

#include <cstdint>
#include <string>
#include <string_view>

namespace demi::standin {

/// How often something has happened in this process: the calls of a function,
/// by its name with no version, such as "cuMemAlloc"; "violations"; or "kernel
/// runs", which include those in graphs.
int64_t countOf(std::string_view event);

/// The violations since the last call, a line for each.
std::string takeViolations();

} // namespace demi::standin

#endif // DEMI_TEST_STANDIN_PROBE_H
