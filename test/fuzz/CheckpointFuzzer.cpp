//===- CheckpointFuzzer.cpp - Fuzzes the reader of checkpoints ------------===//
//
// An input is a file less its checksum, or else a description, a line end and
// the tensors. The second form lets the description change its length.
//
//===----------------------------------------------------------------------===//

#include "runtime/data/MappedFile.h"
#include "runtime/format/CheckpointFile.h"
#include "test/fuzz/Arrays.h"
#include "test/fuzz/Harness.h"
#include "test/unit/runtime/Programs.h"

using namespace demi;
using namespace demi::fuzz;

/// As in docs/checkpoints.md.
static constexpr size_t headerBytes = 32, checksumBytes = 8;

static std::string field(uint64_t value) {
  return std::string(asText(std::as_bytes(std::span(&value, 1))));
}

std::vector<std::string> fuzz::makeSeeds() {
  Checkpoint checkpoint;
  checkpoint.steps = 12;
  checkpoint.fingerprint = "0123";
  checkpoint.settings = {{"seed", "1"}};
  checkpoint.widened = {"/ffn/MatMul", "\xff"};
  checkpoint.tensors = {
      {"w", format::Role::Parameter, format::ElementType::F32, {2, 1}},
      {"count", format::Role::Control, format::ElementType::I64, {}}};
  OutputFile output(scratchPath("seed"));
  std::byte values[8] = {};
  writeCheckpoint(
      checkpoint, [&](auto &) { return std::span(values); }, output);
  output.commit();

  std::string file = test::readFile(scratchPath("seed"));
  file.resize(file.size() - checksumBytes);
  std::string body = file.substr(headerBytes);
  return {file, body.insert(body.size() - 2 * sizeof values, "\n")};
}

void fuzz::exercise(std::string_view input) {
  std::string file(input);
  if (size_t end = input.find('\n');
      input.starts_with('{') && end != input.npos) {
    file.erase(end, 1);
    file = "DEMICKPT" + field(1) +
           field(headerBytes + file.size() + checksumBytes) + field(end) + file;
  }
  file += field(hashBytes(std::as_bytes(std::span(file))));

  std::filesystem::path path = fileWith(file, "x.demi-ckpt");
  MappedFile mapping(path);
  Checkpoint checkpoint = readCheckpoint(mapping.bytes(), path);
  require(checkpoint.steps >= 0, "no count is negative");
  for (const Checkpoint::Tensor &tensor : checkpoint.tensors) {
    require(tensor.bytes.size() == std::accumulate(tensor.shape.begin(),
                                                   tensor.shape.end(),
                                                   elementBytes(tensor.type),
                                                   std::multiplies<size_t>()),
            "a tensor has the bytes that its shape calls for");
    require(asText(mapping.bytes()).find(asText(tensor.bytes)) != file.npos,
            "a tensor is a part of the file");
  }
  // As --weights does.
  useData(path);
}
