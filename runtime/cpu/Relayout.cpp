//===- Relayout.cpp - Copies between strided tensors ----------------------===//

#include "runtime/cpu/Relayout.h"

#include "runtime/cpu/Lanes.h"
#include "runtime/cpu/Loop.h"

#include <algorithm>

using namespace demi::format;

namespace demi::cpu {

using MoveRun = void (*)(const void *source, void *destination, int64_t count);

template <ElementType From, ElementType To>
DEMI_AVX2 static void moveRun(const void *source, void *destination,
                              int64_t count) {
  if constexpr (From == To) {
    std::memcpy(destination, source, count * elementBytes(From));
  } else {
    int64_t i = 0;
    for (; i + laneCount <= count; i += laneCount)
      Lanes<To>::store(Lanes<From>::load(source, i, laneCount), destination, i,
                       laneCount);
    if (i < count)
      Lanes<To>::store(Lanes<From>::load(source, i, count - i), destination, i,
                       count - i);
  }
}

/// Returns `choose.operator()<from, to>()`.
template <typename Choose>
static auto withTypes(ElementType from, ElementType to, Choose choose) {
  using enum ElementType;
  auto withHalf = [&]<ElementType Half>() {
    if (from == to)
      return choose.template operator()<Half, Half>();
    return to == F32 ? choose.template operator()<Half, F32>()
                     : choose.template operator()<F32, Half>();
  };
  if (from == F16 || to == F16)
    return withHalf.template operator()<F16>();
  if (from == BF16 || to == BF16)
    return withHalf.template operator()<BF16>();
  return choose.template operator()<F32, F32>();
}

namespace {
/// Cuts the tensors into runs, which are contiguous in both.
class Relayout final : public Operator {
public:
  Relayout(const StridedTensor &from, const StridedTensor &to);

  void run(void *const *buffers, std::byte *) override {
    parallelFor(count, fromBytes + toBytes, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end;) {
        int64_t length = std::min(end - i, runLength - i % runLength);
        moveFrom(i, length, buffers);
        i += length;
      }
    });
  }

  std::string implementation() const override {
    if (fromBytes == toBytes)
      return "relayout";
    return fromBytes < toBytes ? "widen" : "round";
  }

private:
  void moveFrom(int64_t index, int64_t length, void *const *buffers) const;

  struct Axis {
    int64_t extent, fromStride, toStride;
  };

  MoveRun move;
  int64_t fromBytes, toBytes, count, runLength = 1;
  /// Those that count the runs, innermost first.
  std::vector<Axis> axes;
};
} // namespace

Relayout::Relayout(const StridedTensor &from, const StridedTensor &to)
    : move(withTypes(from.type, to.type,
                     []<ElementType From, ElementType To>() {
                       return MoveRun{moveRun<From, To>};
                     })),
      fromBytes(elementBytes(from.type)), toBytes(elementBytes(to.type)),
      count(elementCount(from.dims)) {
  for (size_t i = 0; i < from.dims.size(); ++i)
    if (from.dims[i] > 1)
      axes.push_back({from.dims[i], from.strides[i], to.strides[i]});
  std::ranges::sort(axes, {}, &Axis::toStride);
  while (!axes.empty() && axes.front().fromStride == runLength &&
         axes.front().toStride == runLength) {
    runLength *= axes.front().extent;
    axes.erase(axes.begin());
  }
}

void Relayout::moveFrom(int64_t index, int64_t length,
                        void *const *buffers) const {
  int64_t from = index % runLength, to = from;
  index /= runLength;
  for (const Axis &axis : axes) {
    from += index % axis.extent * axis.fromStride;
    to += index % axis.extent * axis.toStride;
    index /= axis.extent;
  }
  move(static_cast<const std::byte *>(buffers[0]) + from * fromBytes,
       static_cast<std::byte *>(buffers[1]) + to * toBytes, length);
}

std::unique_ptr<Operator> createRelayout(const StridedTensor &from,
                                         const StridedTensor &to) {
  return std::make_unique<Relayout>(from, to);
}

namespace {
/// An item of work is `laneCount` columns.
template <ElementType From, ElementType To>
struct Transposition {
  std::vector<int64_t> rowStarts;
  int64_t columns;

  DEMI_AVX2 void operator()(void *const *buffers, int64_t begin,
                            int64_t end) const {
    int64_t rows = std::ssize(rowStarts);
    for (int64_t item = begin; item < end; ++item) {
      int64_t column = item * laneCount, row = 0;
      int64_t width = std::min(laneCount, columns - column);
      if (width == laneCount)
        for (; row + laneCount <= rows; row += laneCount)
          moveTile(buffers, row, column, laneCount, laneCount);
      for (; row < rows; row += laneCount)
        moveTile(buffers, row, column, std::min(laneCount, rows - row), width);
    }
  }

  [[gnu::always_inline]] DEMI_AVX2 void moveTile(void *const *buffers,
                                                 int64_t row, int64_t column,
                                                 int64_t height,
                                                 int64_t width) const {
    void *source = buffers[0], *destination = buffers[1];
    int64_t rows = std::ssize(rowStarts);
    __m256 tile[laneCount] = {};
    for (int64_t i = 0; i < height; ++i)
      tile[i] = Lanes<From>::load(source, rowStarts[row + i] + column, width);
    transposeLanes(tile);
    for (int64_t i = 0; i < width; ++i)
      Lanes<To>::store(tile[i], destination, (column + i) * rows + row, height);
  }
};
} // namespace

std::unique_ptr<Operator>
createTransposition(ElementType from, ElementType to,
                    const std::vector<int64_t> &rowStarts, int64_t columns) {
  return withTypes(from, to, [&]<ElementType From, ElementType To>() {
    return createLoop("transpose", (columns + laneCount - 1) / laneCount,
                      rowStarts.size() * laneCount * sizeof(float),
                      Transposition<From, To>{rowStarts, columns});
  });
}

} // namespace demi::cpu
