//===- Cache.cpp - Compilations that are kept on disk ---------------------===//

#include "tools/demi/Cache.h"

#include "runtime/cli/Subcommand.h"
#include "runtime/format/CpuFeatures.h"
#include "tools/demi/CacheEntry.h"

#include <algorithm>
#include <format>
#include <fstream>
#include <link.h>
#include <nlohmann/json.hpp>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace fs = std::filesystem;

namespace demi {

using nlohmann::json;

static constexpr uint64_t defaultMebibytes = 1024;
static const std::string entrySuffix = ".demi-cache";

static std::string getVariable(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

static fs::path findFolder() {
  if (fs::path chosen = getVariable("DEMI_CACHE_DIR"); !chosen.empty())
    return chosen;
  if (fs::path caches = getVariable("XDG_CACHE_HOME"); caches.is_absolute())
    return caches / "demi";
  if (fs::path home = getVariable("HOME"); home.is_absolute())
    return home / ".cache" / "demi";
  return {};
}

/// The sizes and times of this program and its libraries. A version number
/// would not tell two builds apart.
static std::string describeBuild() {
  std::string files;
  dl_iterate_phdr(
      [](dl_phdr_info *object, size_t, void *text) {
        const char *name = object->dlpi_name;
        if (struct stat status;
            stat(*name ? name : "/proc/self/exe", &status) == 0)
          *static_cast<std::string *>(text) += std::format(
              "{} {}.{} {}\n", status.st_size, status.st_mtim.tv_sec,
              status.st_mtim.tv_nsec, status.st_ino);
        return 0;
      },
      &files);
  return files;
}

static std::string describeProcessor() {
  std::string text;
  std::ifstream facts("/proc/cpuinfo");
  for (std::string line; std::getline(facts, line) && !line.empty();)
    if (line.starts_with("model") || line.starts_with("flags"))
      text += line;
  // The environment may hide these.
  for (const char *feature : {"avx2", "avx512f", "avx512bf16"})
    text += hostHasFeature(feature) ? '1' : '0';
  return text;
}

static json describe(const CompileOptions &options) {
  // This stops compiling when there is a new option, which the key must have.
  const auto &[variants, target, precision, loss, classAxis, labels, optimizer,
               dumpDirectory, policy, fusedAttention, deterministic,
               shiftLabels, labelSmoothing, decayBiasesAndNorms, freeze,
               trainable, trainDropout, trainBatchNorm, widened, isolateOps,
               policyText, collectives, wirePrecision, bucketBytes, shardedFor,
               memoryLimit, optimizations] = options;
  const auto &[castElimination, castFusion, kernelFusion, recomputation,
               sparseGradients] = optimizations;
  json all = {target,
              precision,
              loss,
              optimizer,
              policy,
              fusedAttention,
              deterministic,
              shiftLabels,
              labelSmoothing,
              freeze,
              trainable,
              decayBiasesAndNorms,
              trainDropout,
              trainBatchNorm,
              widened,
              isolateOps,
              policyText.value_or(""),
              collectives,
              wirePrecision,
              bucketBytes,
              shardedFor,
              memoryLimit,
              castElimination,
              castFusion,
              kernelFusion,
              recomputation,
              sparseGradients};
  all.push_back(classAxis ? json(*classAxis) : json());
  all.push_back(labels ? json::array({labels->shape, labels->isFloat})
                       : json());
  for (const Variant &variant : variants)
    all.push_back(json::array({variant.inputShapes, variant.entries}));
  return all;
}

std::optional<Cache> Cache::open(const Model &model) {
  uint64_t mebibytes = defaultMebibytes;
  if (std::string text = getVariable("DEMI_CACHE_MIB"); !text.empty())
    mebibytes = parseInteger<uint32_t>("DEMI_CACHE_MIB", text, 0, UINT32_MAX);
  fs::path folder = findFolder();
  if (folder.empty() || mebibytes == 0)
    return std::nullopt;
  return Cache(model, folder, mebibytes << 20);
}

Cache::Cache(const Model &model, fs::path folder, uint64_t limit)
    : model(model), folder(std::move(folder)), limit(limit),
      // Warnings and reports name the model's file.
      context(describeBuild() + describeProcessor() + model.fingerprint() +
              model.path().string()) {}

fs::path Cache::locate(const CompileOptions &options) const {
  std::vector<uint8_t> key =
      json::to_cbor(json::array({context, describe(options)}));
  XXH128_hash_t hash = XXH3_128bits(key.data(), key.size());
  return folder /
         std::format("{:016x}{:016x}{}", hash.high64, hash.low64, entrySuffix);
}

std::optional<Compilation> Cache::find(const CompileOptions &options) const {
  fs::path path = locate(options);
  // An entry holds machine code, so another user's is not to be trusted.
  if (struct stat status;
      lstat(path.c_str(), &status) != 0 || status.st_uid != geteuid())
    return std::nullopt;
  std::optional<Compilation> result = readCacheEntry(path, model);
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return result;
}

void Cache::keep(const CompileOptions &options,
                 const Compilation &result) const {
  std::error_code ignored;
  if (fs::create_directories(folder, ignored))
    fs::permissions(folder, fs::perms::owner_all, ignored);
  fs::path path = locate(options);
  // Writing would follow a link that had the entry's name.
  fs::remove(path, ignored);
  if (writeCacheEntry(path, model, result, limit))
    trim();
}

void Cache::trim() const {
  struct Entry {
    fs::file_time_type lastUse;
    uint64_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code error, ignored;
  for (fs::directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error))
    if (uint64_t bytes = file->file_size(ignored);
        !ignored && file->path().extension() == entrySuffix)
      entries.push_back({file->last_write_time(ignored), bytes, file->path()});
  std::ranges::sort(entries, std::greater(), &Entry::lastUse);
  uint64_t total = 0;
  for (const Entry &entry : entries)
    if ((total += entry.bytes) > limit)
      fs::remove(entry.path, ignored);
}

} // namespace demi
