//===- Settings.cpp - The flags that a program was compiled with ----------===//

#include "runtime/cli/Settings.h"

#include "runtime/format/Text.h"

#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

namespace demi {

using nlohmann::json;

static constexpr int settingsVersion = 1;

/// `Flags` is `StepFlags`, const or not.
template <typename Flags, typename Visitor>
static void forEachSetting(Flags &flags, Visitor visit) {
  visit("target", flags.target);
  visit("precision", flags.precision);
  visit("loss", flags.loss);
  visit("optimizer", flags.optimizer);
  visit("class_axis", flags.classAxis);
  visit("policy", flags.policy);
  visit("policy_text", flags.policyText);
  visit("fused_attention", flags.fusedAttention);
  visit("deterministic", flags.deterministic);
  visit("shift_labels", flags.shiftLabels);
  visit("label_smoothing", flags.labelSmoothing);
  visit("decay_biases_and_norms", flags.decayBiasesAndNorms);
  visit("freeze", flags.freeze);
  visit("trainable", flags.trainable);
  visit("train_dropout", flags.trainDropout);
  visit("train_batch_norm", flags.trainBatchNorm);
  visit("shard_optimizer", flags.shardOptimizer);
  visit("wire_precision", flags.wirePrecision);
  visit("bucket_mib", flags.bucketMiB);
  visit("memory_limit", flags.memoryLimit);
  visit("disabled", flags.disabled);
}

template <typename T>
static constexpr bool isOptional = requires(T field) { field.has_value(); };

std::string formatSettings(const StepFlags &flags) {
  json settings = {{"version", settingsVersion}};
  forEachSetting(flags, [&]<typename T>(const char *key, const T &field) {
    if constexpr (!isOptional<T>)
      settings[key] = field;
    else if (field)
      settings[key] = *field;
  });
  return settings.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/false,
                       json::error_handler_t::replace);
}

std::optional<StepFlags> readSettings(const format::DescriptionT &description) {
  try {
    json settings = json::parse(description.settings);
    if (settings.at("version") != settingsVersion)
      return std::nullopt;
    StepFlags flags;
    forEachSetting(flags, [&]<typename T>(const char *key, T &field) {
      auto found = settings.find(key);
      if (found == settings.end())
        return;
      if constexpr (isOptional<T>)
        found->get_to(field.emplace());
      else
        found->get_to(field);
    });
    // Or a program could have the compiler open any file.
    if (!flags.policyText)
      flags.policy.clear();
    return flags;
  } catch (const json::exception &) {
    return std::nullopt;
  }
}

std::map<std::string, std::string> spellRecipe(const StepFlags &flags) {
  std::map<std::string, std::string> recipe;
  for (auto [flag, isGiven] :
       {std::pair("--shift-labels", flags.shiftLabels),
        {"--no-decay-on-biases-and-norms", !flags.decayBiasesAndNorms},
        {"--train-dropout", flags.trainDropout},
        {"--train-batch-norm", flags.trainBatchNorm}})
    if (isGiven)
      recipe[flag] = flag;
  if (flags.labelSmoothing > 0) {
    std::ostringstream text;
    text << "--label-smoothing " << *flags.labelSmoothing;
    recipe["--label-smoothing"] = text.str();
  }
  for (auto [flag, patterns] : {std::pair("--freeze", &flags.freeze),
                                {"--trainable", &flags.trainable}}) {
    for (const auto &pattern : std::set(patterns->begin(), patterns->end())) {
      std::string &text = recipe[flag];
      text.append(text.empty() ? "" : " ").append(flag).append(" ");
      text += quoted(pattern);
    }
  }
  return recipe;
}

std::string joinRecipe(const StepFlags &flags) {
  std::string line;
  for (const auto &[name, flag] : spellRecipe(flags))
    line += (line.empty() ? "" : " ") + flag;
  return line;
}

} // namespace demi
