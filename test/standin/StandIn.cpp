//===- StandIn.cpp - Reports, counts, switches and half floats ------------===//

#include "test/standin/StandIn.h"

#include "test/standin/Probe.h"

#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include <immintrin.h>

namespace demi::standin {

namespace {
struct Record {
  std::mutex mutex;
  std::map<std::string, int64_t, std::less<>> counts = {{"violations", 0}};
  std::string violations;
};
} // namespace

/// Never destroyed, since the caller's own destructors may run later.
static Record &record = *new Record;

void count(std::string_view event) {
  std::lock_guard lock(record.mutex);
  ++record.counts[std::string(event)];
}

int64_t countOf(std::string_view event) {
  std::lock_guard lock(record.mutex);
  auto found = record.counts.find(event);
  return found == record.counts.end() ? 0 : found->second;
}

[[gnu::destructor]] static void writeCounts() {
  const char *path = std::getenv("DEMI_STAND_IN_COUNTS");
  if (!path)
    return;
  FILE *file = std::fopen(path, "w");
  if (!file)
    return std::perror(path);
  const char *separator = "{";
  for (const auto &[event, times] : record.counts)
    std::fprintf(file, "%s\n\"%s\": %ld", std::exchange(separator, ","),
                 event.c_str(), times);
  std::fputs("\n}\n", file);
  std::fclose(file);
}

void report(std::string_view function, const Violation &violation) {
  if (!*violation.what())
    return;
  std::string line = describe("{}: {}\n", function, violation.what());
  std::fprintf(stderr, "stand-in: %s", line.c_str());
  std::lock_guard lock(record.mutex);
  record.violations += line;
  ++record.counts["violations"];
}

std::string takeViolations() {
  std::lock_guard lock(record.mutex);
  return std::exchange(record.violations, {});
}

int64_t setting(const char *name, int64_t otherwise) {
  const char *text = std::getenv(name);
  return text && *text ? std::atoll(text) : otherwise;
}

size_t sizeOf(cudaDataType type) {
  if (type == CUDA_R_32F)
    return 4;
  require(type == CUDA_R_16F || type == CUDA_R_16BF,
          "the data type {} is none of FP32, FP16 and BF16", type);
  return 2;
}

static float widen(cudaDataType type, uint16_t bits) {
  return type == CUDA_R_16F ? _cvtsh_ss(bits)
                            : std::bit_cast<float>(uint32_t(bits) << 16);
}

static uint16_t narrow(cudaDataType type, float value) {
  if (type == CUDA_R_16F)
    return _cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT);
  auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

std::vector<float> loadFloats(Range range, cudaDataType type) {
  std::vector<float> values(range.bytes / sizeOf(type));
  const std::byte *bytes = hostView(range);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = type == CUDA_R_32F
                    ? reinterpret_cast<const float *>(bytes)[i]
                    : widen(type, reinterpret_cast<const uint16_t *>(bytes)[i]);
  return values;
}

void storeFloats(CUdeviceptr address, cudaDataType type, const float *values,
                 size_t count) {
  std::byte *bytes = hostView({address, count * sizeOf(type)});
  for (size_t i = 0; i < count; ++i)
    if (type == CUDA_R_32F)
      reinterpret_cast<float *>(bytes)[i] = values[i];
    else
      reinterpret_cast<uint16_t *>(bytes)[i] = narrow(type, values[i]);
}

float roundTo(cudaDataType type, float value) {
  return type == CUDA_R_32F ? value : widen(type, narrow(type, value));
}

void poison(Range range) {
  if (range.bytes)
    std::memset(hostView(range), 0xff, range.bytes);
}

} // namespace demi::standin
