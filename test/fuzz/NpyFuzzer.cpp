//===- NpyFuzzer.cpp - Fuzzes the reader of .npy files --------------------===//

#include "runtime/data/MappedFile.h"
#include "runtime/data/Npy.h"
#include "test/fuzz/Arrays.h"
#include "test/fuzz/Harness.h"

#include <cmath>

using namespace demi;

std::vector<std::string> fuzz::makeSeeds() {
  std::vector<std::string> seeds = sampleNpyFiles();
  // Version 2 has a longer field for the header's length.
  std::string longer = seeds.back();
  longer[6] = 2;
  seeds.push_back(longer.insert(10, 2, '\0'));
  // The search would take long to reach the limit of each type.
  for (double limit : {128.0, 0x1.ffep15, 0x1p63, 0x1.ffp127, 0x1.ffffffp127}) {
    double value = std::nextafter(limit, 0);
    Array array;
    array.type = ScalarType::F64;
    seeds.push_back(formatNpyHeader(array).append(
        asText(std::as_bytes(std::span(&value, 1)))));
  }
  return seeds;
}

void fuzz::exercise(std::string_view input) {
  useData(fileWith(input, "x.npy"));
}
