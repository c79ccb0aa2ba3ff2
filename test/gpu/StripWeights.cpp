//===- StripWeights.cpp - Makes a program small enough to carry -----------===//
//
//   strip-weights PROGRAM.demi
//
// Sets the program's parameters and running statistics to zeros, which take no
// room in the file, and prints their names. `demi-run --weights` fills them in.
//
//===----------------------------------------------------------------------===//

#include "runtime/format/Buffer.h"
#include "runtime/format/Error.h"
#include "runtime/format/ProgramFile.h"

#include <iostream>

using namespace demi;
using format::Role;

static void strip(Program &program) {
  std::vector<std::byte> kept;
  auto keep = [&](size_t offset, size_t size) {
    size_t start = (kept.size() + 63) / 64 * 64;
    kept.resize(start + size);
    std::copy_n(program.data.data() + offset, size, kept.data() + start);
    return start;
  };
  format::DescriptionT &description = program.description;
  for (const auto &variable : description.variables) {
    if (variable->role == Role::Parameter ||
        variable->role == Role::Statistic) {
      variable->data_offset = -1;
      std::cout << variable->name << "\n";
    } else if (variable->data_offset >= 0) {
      variable->data_offset = static_cast<int64_t>(
          keep(variable->data_offset, byteCount(*variable->buffer)));
    }
  }
  description.code_offset =
      keep(description.code_offset, description.code_bytes);
  program.data = std::move(kept);
}

int main(int argc, char **argv) {
  if (argc != 2) {
    std::cerr << "usage: strip-weights PROGRAM.demi\n";
    return 2;
  }
  try {
    Program program = readProgram(argv[1]);
    strip(program);
    writeProgram(program, argv[1]);
  } catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << "\n";
    return 1;
  }
}
