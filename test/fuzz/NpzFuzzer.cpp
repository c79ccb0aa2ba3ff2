//===- NpzFuzzer.cpp - Fuzzes the reader of .npz files --------------------===//
//
// An input is an archive, or else one array. A changed archive seldom matches
// its checksums, so an array is put into a sound one, stored and compressed.
//
//===----------------------------------------------------------------------===//

#include "runtime/data/Npy.h"
#include "test/fuzz/Arrays.h"
#include "test/fuzz/Harness.h"

#include <zip.h>

using namespace demi;
using namespace demi::fuzz;

static std::string archiveOf(std::string_view member,
                             const std::vector<int> &methods = {ZIP_CM_DEFLATE,
                                                                ZIP_CM_STORE}) {
  zip_source_t *memory = zip_source_buffer_create(nullptr, 0, 0, nullptr);
  zip_t *archive = zip_open_from_source(memory, ZIP_TRUNCATE, nullptr);
  zip_source_keep(memory);
  for (int method : methods) {
    std::string name = "x" + std::to_string(method) + ".npy";
    zip_int64_t index = zip_file_add(
        archive, name.c_str(),
        zip_source_buffer(archive, member.data(), member.size(), 0), 0);
    zip_set_file_compression(archive, index, method, 0);
    // The time of day would make two runs with one seed differ.
    zip_file_set_dostime(archive, index, 0, 1 << 5 | 1, 0);
  }
  zip_stat_t status;
  require(zip_close(archive) == 0 && zip_source_stat(memory, &status) == 0 &&
              zip_source_open(memory) == 0,
          "the archive can be written");
  std::string contents(status.size, '\0');
  zip_source_read(memory, contents.data(), contents.size());
  zip_source_free(memory);
  return contents;
}

std::vector<std::string> fuzz::makeSeeds() {
  std::vector<std::string> seeds;
  for (const std::string &file : sampleNpyFiles())
    seeds.insert(seeds.end(), {file, archiveOf(file)});
  // The elements of this one lie beyond what is read with the header.
  Array large;
  large.shape = {maxNpyHeaderBytes};
  seeds.push_back(archiveOf(formatNpyHeader(large) +
                                std::string(large.checkedByteCount(), '\0'),
                            {ZIP_CM_DEFLATE}));
  return seeds;
}

void fuzz::exercise(std::string_view input) {
  useData(fileWith(input.starts_with(npyMagic) ? archiveOf(input) : input,
                   "x.npz"));
}
