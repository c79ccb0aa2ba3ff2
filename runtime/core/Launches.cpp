//===- Launches.cpp - What all back ends ask of a launch ------------------===//

#include "runtime/core/Launches.h"

#include "runtime/core/Profile.h"
#include "runtime/format/Text.h"

#include <charconv>

using namespace demi::format;

namespace demi {

KernelName KernelName::parse(const std::string &spelling) {
  size_t mark = spelling.rfind('@');
  KernelName name{0, spelling.substr(0, mark)};
  if (mark != spelling.npos)
    std::from_chars(&spelling[mark + 1], &spelling[spelling.size()],
                    name.module);
  return name;
}

std::string operatorKey(LaunchT launch) {
  launch.nodes.clear();
  for (auto *buffers : {&launch.inputs, &launch.outputs}) {
    for (auto &buffer : *buffers) {
      buffer->arena = {};
      buffer->offset = 0;
    }
  }
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(Launch::Pack(builder, &launch));
  return {reinterpret_cast<char *>(builder.GetBufferPointer()),
          builder.GetSize()};
}

void failToRun(const LaunchT &launch, const char *cause) {
  throw Error(
      "cannot run " + describe(launch) +
      (launch.nodes.empty() ? "" : " for node " + quoted(launch.nodes[0])) +
      ": " + cause);
}

} // namespace demi
