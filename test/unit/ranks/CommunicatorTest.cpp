//===- CommunicatorTest.cpp - Collectives, against plain loops ------------===//
//
// It runs under mpirun. Each rank can make up every rank's values.
//
//===----------------------------------------------------------------------===//

#include "runtime/format/Buffer.h"
#include "runtime/ranks/Job.h"

#include <catch2/catch_session.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <algorithm>
#include <bit>
#include <cstring>
#include <iostream>
#include <random>
#include <thread>

using namespace demi;
using format::CollectiveKind;
using format::ElementType;
using Bytes = std::vector<std::byte>;
using Floats = std::vector<float>;

static std::shared_ptr<Job> job;

static Bytes encode(ElementType type, const Floats &values) {
  size_t width = elementBytes(type);
  Bytes bytes(values.size() * width);
  for (size_t i = 0; i < values.size(); ++i) {
    auto bits = std::bit_cast<uint32_t>(values[i]);
    if (type == ElementType::F16)
      bits = std::bit_cast<uint16_t>(static_cast<_Float16>(values[i]));
    else if (type == ElementType::BF16)
      bits = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    std::memcpy(&bytes[i * width], &bits, width);
  }
  return bytes;
}

/// Every type holds them exactly, but their sums depend on the order and the
/// precision in which they are made.
static Floats valuesOf(int rank, size_t count) {
  std::minstd_rand random(rank + 1);
  Floats values(count);
  for (float &value : values) {
    int noise = random() >> 8;
    value = (noise % 511 - 255) * (noise & 1 << 20 ? 64.0f : 0x1p-14f);
  }
  return values;
}

static Bytes sumOfAll(ElementType type, size_t count) {
  Floats sums = valuesOf(0, count);
  for (int rank = 1; rank < job->size(); ++rank)
    std::ranges::transform(sums, valuesOf(rank, count), sums.begin(),
                           std::plus());
  return encode(type, sums);
}

static std::span<std::byte> partOf(Bytes &bytes, int rank = job->rank()) {
  size_t size = bytes.size() / job->size();
  return std::span(bytes).subspan(rank * size, size);
}

static void run(CollectiveKind kind, ElementType type,
                std::span<const std::byte> source,
                std::span<std::byte> destination) {
  auto transfer = job->plan(kind, type, source, destination);
  transfer->start();
  transfer->wait();
}

static ElementType eachType() {
  return GENERATE(ElementType::F32, ElementType::F16, ElementType::BF16);
}

TEST_CASE("The ranks of one machine know of each other") {
  CHECK(job->place().localRank == job->rank());
  CHECK(job->place().localSize == job->size());
  CHECK(job->place().coreSharers == job->size());
}

TEST_CASE("All-reduce adds in FP32, in the order of the ranks") {
  ElementType type = eachType();
  size_t count = GENERATE(0, 1, 255, 257, 1000, 1'600'001);
  CAPTURE(type, count);
  Bytes own = encode(type, valuesOf(job->rank(), count)), before = own;
  Bytes expected = sumOfAll(type, count), apart(own.size());
  run(CollectiveKind::AllReduce, type, own, apart);
  CHECK((apart == expected && own == before));
  run(CollectiveKind::AllReduce, type, own, own);
  CHECK((own == expected));
}

TEST_CASE("Reduce-scatter and then all-gather make an all-reduce") {
  ElementType type = eachType();
  size_t count = GENERATE(1, 13, 600'001) * job->size();
  CAPTURE(type, count);
  Bytes own = encode(type, valuesOf(job->rank(), count)), scattered = own;
  Bytes sums = sumOfAll(type, count);
  std::ranges::copy(partOf(sums), partOf(scattered).begin());
  run(CollectiveKind::ReduceScatter, type, own, partOf(own));
  CHECK((own == scattered));
  run(CollectiveKind::AllGather, type, partOf(own), own);
  CHECK((own == sums));
}

TEST_CASE("Transfers overlap, however each rank polls") {
  std::minstd_rand common, own(job->rank() + 1);
  std::vector<Bytes> buckets(12);
  std::vector<std::unique_ptr<Communicator::Transfer>> transfers;
  for (Bytes &bucket : buckets) {
    bucket.resize(4 * (common() % (size_t{1} << common() % 19)));
    transfers.push_back(
        job->plan(CollectiveKind::AllReduce, ElementType::F32, bucket, bucket));
  }
  for (int step = 0; step < 3; ++step) {
    for (size_t i = 0; i < buckets.size(); ++i) {
      Floats values = valuesOf(job->rank(), buckets[i].size() / 4);
      std::ranges::copy(encode(ElementType::F32, values), buckets[i].begin());
      transfers[i]->start();
      for (int polls = own() % 4; polls > 0; --polls) {
        std::this_thread::sleep_for(std::chrono::microseconds(own() % 500));
        transfers[own() % (i + 1)]->poll();
      }
    }
    transfers.back()->wait();
    for (size_t i = 0; i < buckets.size(); ++i) {
      CHECK(transfers[i]->poll());
      CHECK((buckets[i] == sumOfAll(ElementType::F32, buckets[i].size() / 4)));
    }
  }
}

TEST_CASE("Bytes are gathered and broadcast") {
  size_t count = GENERATE(0, 3, 1'100'000);
  auto bytesOf = [&](int rank) {
    return encode(ElementType::F32, valuesOf(rank, count));
  };
  Bytes own = bytesOf(job->rank()), all(own.size() * job->size());
  job->allGather(own, all);
  for (int rank = 0; rank < job->size(); ++rank)
    CHECK(std::ranges::equal(partOf(all, rank), bytesOf(rank)));
  job->broadcast(own, /*root=*/1);
  CHECK((own == bytesOf(1)));
}

// It takes 4 GiB for each rank, so it runs only when named, best on two.
TEST_CASE("Parts may lie beyond an int", "[.large]") {
  constexpr size_t stride = 1 << 18;
  Floats values(((size_t{1} << 29) + stride) * job->size());
  for (size_t i = 0; i < values.size(); i += stride)
    values[i] = static_cast<int>(i / stride);
  std::span bytes = std::as_writable_bytes(std::span(values));
  run(CollectiveKind::AllReduce, ElementType::F32, bytes, bytes);
  for (size_t i = 0; i < values.size(); i += stride)
    CHECK(static_cast<size_t>(values[i]) == i / stride * job->size());
}

int main(int argc, char **argv) {
  std::optional<Launcher> launcher = findLauncher();
  if (!launcher) {
    std::cerr << "error: this test needs 'mpirun -n 3'\n";
    return 1;
  }
  job = joinRanks(*launcher);
  int status = Catch::Session().run(argc, argv);
  job->leave();
  return status;
}
