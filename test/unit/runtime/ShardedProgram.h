//===- ShardedProgram.h - A program for several ranks -----------*- C++ -*-===//

#ifndef DEMI_TEST_UNIT_RUNTIME_SHARDEDPROGRAM_H
#define DEMI_TEST_UNIT_RUNTIME_SHARDEDPROGRAM_H

#include "runtime/format/Program.h"

namespace demi::test {

/// It has each form that serves several ranks, for 2 and for 3, and no code.
Program shardedProgram();

} // namespace demi::test

#endif // DEMI_TEST_UNIT_RUNTIME_SHARDEDPROGRAM_H
