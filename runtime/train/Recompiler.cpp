//===- Recompiler.cpp - What a run may ask of a compiler ------------------===//

#include "runtime/train/Recompiler.h"

#include <nlohmann/json.hpp>

namespace demi {

std::string formatWideningPolicy(const std::vector<std::string> &nodes) {
  std::string text = "version = 1\n\n[nodes]\n";
  // JSON's escapes are TOML's too.
  for (const std::string &node : nodes)
    text += nlohmann::json(node).dump(
                /*indent=*/-1, /*indent_char=*/' ', /*ensure_ascii=*/false,
                nlohmann::json::error_handler_t::replace) +
            " = \"fp32\"\n";
  return text;
}

} // namespace demi
