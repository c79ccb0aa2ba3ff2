//===- ShardedProgram.cpp - A program for several ranks -------------------===//

#include "test/unit/runtime/ShardedProgram.h"

#include "test/unit/runtime/Programs.h"

using namespace demi::format;
using enum ElementType;

namespace demi::test {

static BufferT partOf(BufferT whole, int ranks) {
  whole.shape[0] /= ranks;
  whole.per_rank = true;
  return whole;
}

Program shardedProgram() {
  constexpr int64_t size = 96;
  ProgramBuilder b;
  DescriptionT &description = b.program.description;
  BufferT sum = b.variable("sum", Role::Accumulator, {F32, {size}});
  BufferT weight = b.variable("w", Role::Parameter, {F32, {size}});
  b.variable("moment", Role::Moment, {F32, {9, 10}});
  description.variables.back()->holder = "moments";
  description.variables.back()->start = 6;
  for (int i = 0; i < 2; ++i) {
    b.beginEntry(EntryKind::Accumulate);
    b.launch(CollectiveT{{}, CollectiveKind::ReduceScatter}, {sum},
             {partOf(sum, 1)});
  }
  for (int ranks : {2, 3}) {
    b.variable("moments", Role::Bucket, {F32, {size / ranks}});
    description.variables.back()->ranks = ranks;
    b.beginEntry(EntryKind::Update);
    b.entry().ranks = ranks;
    b.launch(CopyT(), {partOf(sum, ranks)}, {partOf(weight, ranks)});
    b.launch(CollectiveT{{}, CollectiveKind::AllGather},
             {partOf(weight, ranks)}, {weight});
    BufferT norm = b.output("grad_norm", F32, {});
    b.launch(CollectiveT{{}, CollectiveKind::AllReduce}, {norm}, {norm});
  }
  return std::move(b.program);
}

} // namespace demi::test
