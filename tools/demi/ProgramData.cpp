//===- ProgramData.cpp - Rearranges a program's data section --------------===//

#include "tools/demi/ProgramData.h"

#include "runtime/format/Buffer.h"

namespace demi {

using Bytes = std::span<const std::byte>;

int64_t appendData(Program &program, Bytes bytes) {
  std::vector<std::byte> &data = program.data;
  data.resize((data.size() + dataAlignment - 1) / dataAlignment *
              dataAlignment);
  int64_t offset = std::ssize(data);
  data.insert(data.end(), bytes.begin(), bytes.end());
  return offset;
}

Program withoutValues(const Program &program,
                      const std::function<bool(size_t, Bytes)> &drops) {
  Bytes data = program.data;
  Program rest = {program.description, {}};
  format::DescriptionT &description = rest.description;
  for (size_t i = 0; i < description.variables.size(); ++i) {
    format::VariableT &variable = *description.variables[i];
    if (variable.data_offset < 0)
      continue;
    Bytes own = data.subspan(variable.data_offset, byteCount(*variable.buffer));
    variable.data_offset = drops(i, own) ? -1 : appendData(rest, own);
  }
  description.code_offset = appendData(
      rest, data.subspan(description.code_offset, description.code_bytes));
  return rest;
}

} // namespace demi
