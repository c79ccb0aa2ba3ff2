//===- Arrays.h - What the fuzzers of data files share ----------*- C++ -*-===//

#ifndef DEMI_TEST_FUZZ_ARRAYS_H
#define DEMI_TEST_FUZZ_ARRAYS_H

#include "runtime/data/Array.h"

#include <filesystem>

namespace demi::fuzz {

/// One small array of each type, with ranks from 0 to 3.
std::vector<Array> sampleArrays();

/// A `.npy` file of each of those that NumPy has, in C and in Fortran order.
std::vector<std::string> sampleNpyFiles();

/// Reads each array of a data file, and feeds it to each kind of input.
void useData(const std::filesystem::path &path);

} // namespace demi::fuzz

#endif // DEMI_TEST_FUZZ_ARRAYS_H
