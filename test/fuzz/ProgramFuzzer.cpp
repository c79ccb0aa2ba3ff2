//===- ProgramFuzzer.cpp - Fuzzes the reader of .demi files ---------------===//
//
// The sizes and checksums in an input's header are made right, as they would
// stop nearly every change. A program that is accepted is described and
// measured, but never loaded: it holds machine code.
//
//===----------------------------------------------------------------------===//

#include "runtime/cli/Inspect.h"
#include "runtime/cli/Settings.h"
#include "runtime/core/Launches.h"
#include "runtime/core/Profile.h"
#include "runtime/core/Work.h"
#include "runtime/data/MappedFile.h"
#include "runtime/format/Ranks.h"
#include "runtime/format/Text.h"
#include "runtime/format/Validation.h"
#include "test/fuzz/Harness.h"
#include "test/unit/runtime/Programs.h"
#include "test/unit/runtime/ShardedProgram.h"

#include <cstring>
#include <sstream>

#define XXH_INLINE_ALL
#include <xxhash.h>

using namespace demi;
using namespace demi::fuzz;

namespace {

/// As in docs/program-format.md.
struct Header {
  uint64_t magic, version;
  uint64_t descriptionBytes, dataBytes;
  uint64_t descriptionChecksum, dataChecksum;
  /// The format ignores this, so here it asks to leave the header as it is.
  uint64_t reserved;
  uint64_t headerChecksum;
};

} // namespace

static std::string sealed(std::string file) {
  Header header;
  if (file.size() < sizeof header)
    return file;
  std::memcpy(&header, file.data(), sizeof header);
  std::string_view rest = std::string_view(file).substr(sizeof header);
  if (!(header.reserved & 1)) {
    header.dataBytes = std::min(header.dataBytes, rest.size());
    header.descriptionBytes = rest.size() - header.dataBytes;
    header.descriptionChecksum =
        XXH3_64bits(rest.data(), header.descriptionBytes);
    header.dataChecksum =
        XXH3_64bits(rest.data() + header.descriptionBytes, header.dataBytes);
  }
  if (!(header.reserved & 2))
    header.headerChecksum =
        XXH3_64bits(&header, offsetof(Header, headerChecksum));
  std::memcpy(file.data(), &header, sizeof header);
  return file;
}

/// A file leaves out the fields that have their defaults, where no changed byte
/// would reach them. This one has them all.
static std::string seedOf(const Program &program) {
  writeProgram(program, scratchPath("seed"));
  flatbuffers::FlatBufferBuilder builder;
  builder.ForceDefaults(true);
  builder.Finish(format::Description::Pack(builder, &program.description));
  return test::readFile(scratchPath("seed"))
      .substr(0, sizeof(Header))
      .append(asText(std::as_bytes(
          std::span(builder.GetBufferPointer(), builder.GetSize()))))
      .append(asText(program.data));
}

static void addRareFields(format::EntryT &entry) {
  format::PortT &port = *entry.inputs.front();
  port.declared_type = "int32";
  port.range = std::make_unique<format::ValueRangeT>();
  auto &check =
      *entry.index_checks.emplace_back(std::make_unique<format::IndexCheckT>());
  check.node = "node";
  check.buffer = std::make_unique<format::BufferT>();
  check.buffer->arena = format::Arena::Scratch;
  format::LaunchT &launch = *entry.launches.front();
  launch.nodes = {"node"};
  for (size_t i = 0; i < launch.outputs.size(); ++i)
    launch.origins.push_back(std::make_unique<format::OriginT>());
}

/// Each launch has a program of its own, in which more changes hit it.
std::vector<std::string> fuzz::makeSeeds() {
  std::vector<std::string> seeds = {seedOf(test::shardedProgram())};
  StepFlags flags;
  flags.freeze = {"embed"};
  flags.labelSmoothing = 0.5;
  for (Program whole : {test::sampleProgram(), test::cudaProgram(false),
                        test::cudaProgram(true)}) {
    whole.description.settings = formatSettings(flags);
    seeds.push_back(seedOf(whole));
    whole.description.settings.clear();
    for (const auto &launch : whole.description.entries.back()->launches) {
      Program part = whole;
      auto &entries = part.description.entries;
      entries.erase(entries.begin(), entries.end() - 1);
      part.description.variables.clear();
      format::EntryT &entry = *entries.front();
      entry.inputs.resize(1);
      entry.outputs.clear();
      entry.launches.resize(1);
      *entry.launches.front() = *launch;
      addRareFields(entry);
      seeds.push_back(seedOf(part));
    }
  }
  return seeds;
}

/// A library of collectives is told only the size of a part.
static void bindToLastRank(Program program, int size) {
  try {
    bindToRank(program.description, size - 1, size);
    validate(program, "", /*isBound=*/true);
  } catch (const Error &) {
    return;
  }
  for (const auto &entry : program.description.entries) {
    for (const auto &launch : entry->launches) {
      const format::CollectiveT *op = launch->operation.AsCollective();
      if (!op || op->kind == format::CollectiveKind::AllReduce)
        continue;
      size_t in = byteCount(*launch->inputs[0]),
             out = byteCount(*launch->outputs[0]);
      fuzz::require(op->kind == format::CollectiveKind::AllGather
                        ? in * size == out
                        : in == out * size,
                    "the parts of all ranks make the whole");
    }
  }
}

void fuzz::exercise(std::string_view input) {
  std::filesystem::path path = fileWith(sealed(std::string(input)), "x.demi");
  Program program = readProgram(path);
  std::ostringstream stream;
  inspect(path, program, stream);
  for (const auto &entry : program.description.entries) {
    for (const auto &launch : entry->launches) {
      stream << describe(*launch);
      require(!operatorKey(*launch).empty() && countFlops(*launch) >= 0 &&
                  countBytes(*launch) >= 0,
              "a launch can be measured");
    }
  }
  std::string text = stream.str();
  std::erase(text, '\n');
  require(escaped(text) == text, "a description is safe for a terminal");
  for (int size : {1, 2, 3})
    bindToLastRank(program, size);
}

extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t maxSize);

/// Moving a description's bytes breaks its offsets, so most changes are made to
/// one field in its place.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size,
                                          size_t maxSize, unsigned seed) {
  constexpr size_t fieldBytes = 8, alignment = 4;
  std::minstd_rand random(seed);
  if (size < fieldBytes || random() % 8 == 0)
    return LLVMFuzzerMutate(data, size, maxSize);
  size_t place = random() % (size - fieldBytes + 1) / alignment * alignment;
  LLVMFuzzerMutate(data + place, fieldBytes, fieldBytes);
  return size;
}
