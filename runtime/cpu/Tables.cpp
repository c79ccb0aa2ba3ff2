//===- Tables.cpp - Looking rows up, and adding to them -------------------===//

#include "runtime/cpu/Lanes.h"
#include "runtime/cpu/Loop.h"

#include <algorithm>

using namespace demi::format;

namespace demi::cpu {

static int64_t resolveIndex(int64_t index, int64_t extent) {
  if (static_cast<uint64_t>(index) < static_cast<uint64_t>(extent)) [[likely]]
    return index;
  return std::clamp<int64_t>(index < 0 ? index + extent : index, 0, extent - 1);
}

namespace {

/// Sees the result as `[outer, extent, inner]`, and the updates as
/// `[outer, indexCount, inner]`. A thread owns some rows of the result, and
/// picks out the indices that name them: so no two threads add to one element,
/// and every sum is in the order of the indices.
struct ScatterRows {
  static constexpr int64_t leastCleared = 4096;
  int64_t extent, inner, indexCount;

  /// Fills the rows `first` to `last - 1` of one `[extent, inner]` matrix.
  template <bool IsScalar>
  DEMI_AVX2 void
  fill(const float *__restrict updates, const int64_t *__restrict indices,
       float *__restrict result, int64_t first, int64_t last) const {
    int64_t width = IsScalar ? 1 : inner;
    // Rows are cleared only as the indices get to them. Those of a stack of
    // tables rise from table to table, and so find their rows in the cache.
    int64_t cleared = first;
    auto clearUpTo = [&](int64_t end) {
      std::fill(result + cleared * width, result + end * width, 0.0F);
      cleared = end;
    };
    for (int64_t i = 0; i < indexCount; ++i) {
      int64_t row = resolveIndex(indices[i], extent);
      if (row < first || row >= cleared) [[unlikely]] {
        if (row < first || row >= last)
          continue;
        clearUpTo(std::min(last, row + 1 + leastCleared / width));
      }
      for (int64_t j = 0; j < width; ++j)
        result[row * width + j] += updates[i * width + j];
    }
    clearUpTo(last);
  }

  void operator()(void *const *buffers, int64_t begin, int64_t end) const {
    auto fillRows =
        inner == 1 ? &ScatterRows::fill<true> : &ScatterRows::fill<false>;
    for (int64_t outer = begin / extent; outer * extent < end; ++outer) {
      int64_t above = outer * extent;
      (this->*fillRows)(
          static_cast<const float *>(buffers[0]) + outer * indexCount * inner,
          static_cast<const int64_t *>(buffers[1]),
          static_cast<float *>(buffers[2]) + above * inner,
          std::max<int64_t>(begin - above, 0), std::min(end - above, extent));
    }
  }
};

/// An item is an index. `To` is the type of the result.
template <ElementType To>
struct LookUpRows {
  using Element = std::conditional_t<To == ElementType::I64, int64_t, float>;

  std::vector<int64_t> extents;
  int64_t indexCount, width;

  DEMI_AVX2 void copy(const Element *row, void *result, int64_t start) const {
    if constexpr (To == ElementType::I64) {
      for (int64_t j = 0; j < width; ++j)
        static_cast<int64_t *>(result)[start + j] = row[j];
    } else {
      for (int64_t j = 0; j < width; j += laneCount) {
        int64_t count = std::min(laneCount, width - j);
        Lanes<To>::store(Lanes<ElementType::F32>::load(row, j, count), result,
                         start + j, count);
      }
    }
  }

  /// The processor cannot guess where a row is. It finds the rest of a long one
  /// by itself.
  void prefetch(const Element *row) const {
    constexpr int64_t line = 64 / sizeof(Element);
    for (int64_t j = 0; j < std::min(width, 4 * line); j += line)
      __builtin_prefetch(row + j);
  }

  DEMI_AVX2 void operator()(void *const *buffers, int64_t begin,
                            int64_t end) const {
    constexpr int64_t rowsAhead = 16;
    const auto *indices = static_cast<const int64_t *>(buffers[extents.size()]);
    void *result = buffers[extents.size() + 1];
    for (int64_t table = begin / indexCount, i = begin; i < end; ++table) {
      const auto *rows = static_cast<const Element *>(buffers[table]);
      int64_t extent = extents[table];
      for (int64_t last = std::min(end, (table + 1) * indexCount); i < last;
           ++i) {
        if (i + rowsAhead < last)
          prefetch(rows + resolveIndex(indices[i + rowsAhead], extent) * width);
        copy(rows + resolveIndex(indices[i], extent) * width, result,
             i * width);
      }
    }
  }
};

/// An item is a table. Its numbers rise with its rows, so that a walk down the
/// table is a walk down the compact rows too, which the processor can foresee.
struct NumberRows {
  std::vector<int64_t> extents;
  int64_t indexCount;

  void operator()(void *const *buffers, int64_t begin, int64_t end) const {
    for (int64_t table = begin; table < end; ++table) {
      std::span numbers(static_cast<int64_t *>(buffers[1 + table]),
                        extents[table]);
      int64_t last = table * indexCount;
      std::ranges::fill(numbers, 0);
      for (int64_t index : std::span(
               static_cast<const int64_t *>(buffers[0]) + last, indexCount))
        numbers[resolveIndex(index, std::ssize(numbers))] = -1;
      // With no branch, which would often be guessed wrong.
      for (int64_t &number : numbers) {
        last -= number;
        number &= last;
      }
    }
  }
};

} // namespace

static std::vector<int64_t>
countRows(std::span<const std::unique_ptr<BufferT>> tables) {
  std::vector<int64_t> extents;
  for (const auto &table : tables)
    extents.push_back(table->shape[0]);
  return extents;
}

std::unique_ptr<Operator> createScatterAdd(const ScatterAddT &op,
                                           const LaunchT &launch) {
  std::span<const int64_t> shape = launch.outputs[0]->shape;
  ScatterRows body = {.extent = shape[op.axis],
                      .inner = elementCount(shape.subspan(op.axis + 1)),
                      .indexCount = elementCount(launch.inputs[1]->shape)};
  int64_t rows = elementCount(shape.first(op.axis + 1));
  int64_t bytes = byteCount(*launch.inputs[0]) + byteCount(*launch.outputs[0]);
  return createLoop("rows", rows, bytes / rows, body);
}

template <ElementType To>
static std::unique_ptr<Operator> createLookupOf(const LaunchT &launch) {
  std::span<const int64_t> shape = launch.outputs[0]->shape;
  LookUpRows<To> body = {
      .extents = countRows(std::span(launch.inputs).first(shape[0])),
      .indexCount = shape[1],
      .width = elementCount(shape.subspan(2))};
  return createLoop("rows", shape[0] * shape[1], body.width * sizeof(float),
                    body);
}

std::unique_ptr<Operator> createLookup(const LaunchT &launch) {
  using enum ElementType;
  ElementType type = launch.outputs[0]->type;
  return type == F32    ? createLookupOf<F32>(launch)
         : type == F16  ? createLookupOf<F16>(launch)
         : type == BF16 ? createLookupOf<BF16>(launch)
                        : createLookupOf<I64>(launch);
}

std::unique_ptr<Operator> createNumberRows(const LaunchT &launch) {
  NumberRows body = {countRows(launch.outputs), launch.inputs[0]->shape[1]};
  int64_t tables = std::ssize(body.extents);
  int64_t rows = std::reduce(body.extents.begin(), body.extents.end());
  return createLoop("scan", tables,
                    (rows / tables + body.indexCount) * sizeof(int64_t), body);
}

} // namespace demi::cpu
