//===- SafetensorsFuzzer.cpp - Fuzzes the reader of safetensors -----------===//
//
// An input is a file, or else a header alone, which may then change its length.
//
//===----------------------------------------------------------------------===//

#include "runtime/data/Safetensors.h"
#include "test/fuzz/Arrays.h"
#include "test/fuzz/Harness.h"
#include "test/unit/runtime/Programs.h"

using namespace demi;

std::vector<std::string> fuzz::makeSeeds() {
  std::vector<std::string> seeds;
  for (const Array &array : sampleArrays()) {
    writeSafetensors({&array, 1}, scratchPath("seed"));
    std::string file = test::readFile(scratchPath("seed"));
    size_t headerBytes = file.size() - sizeof(uint64_t) - array.bytes.size();
    seeds.insert(seeds.end(),
                 {file, file.substr(sizeof(uint64_t), headerBytes)});
  }
  return seeds;
}

void fuzz::exercise(std::string_view input) {
  std::string file(input);
  if (input.starts_with("{\"")) {
    uint64_t length = input.size();
    file.insert(0, asText(std::as_bytes(std::span(&length, 1))));
    file.append(64, '\1');
  }
  useData(fileWith(file, "x.safetensors"));
}
