//===- Batches.cpp - Sample data, cut to fit a model ----------------------===//

#include "compiler/calibrate/Batches.h"

#include "runtime/format/Text.h"

#include "llvm/ADT/StringExtras.h"

using namespace demi;
using namespace demi::calibration;
using llvm::ArrayRef;

static bool fits(ArrayRef<int64_t> shape, ArrayRef<Dimension> dims) {
  return llvm::equal(shape, dims, [](int64_t size, const Dimension &dim) {
    return dim.size.value_or(size) == size;
  });
}

static std::string describe(ArrayRef<Dimension> dims) {
  auto spell = [](const Dimension &dim) {
    if (dim.size)
      return std::to_string(*dim.size);
    return dim.name.empty() ? "?" : escaped(dim.name);
  };
  return "[" + llvm::join(llvm::map_to_vector(dims, spell), ", ") + "]";
}

/// Null if the input has no axis, or does not say.
static const Dimension *getFirstAxis(const Signature &input) {
  return input.shape && !input.shape->empty() ? &input.shape->front() : nullptr;
}

Batches::Source Batches::fit(const Signature &input, const Sample &array) {
  ArrayRef<int64_t> shape = array.shape;
  if (!input.shape || fits(shape, *input.shape))
    return {&input, &array};
  ArrayRef<Dimension> dims = *input.shape;
  if (!shape.empty() && shape[0] > 0) {
    if (fits(shape.drop_front(), dims))
      return {&input, &array, 1, /*isStacked=*/true};
    int64_t rows = dims.empty() ? 0 : dims[0].size.value_or(0);
    if (rows > 0 && rows < shape[0] &&
        fits(shape.drop_front(), dims.drop_front()))
      return {&input, &array, rows};
  }
  throw Error("array " + quoted(input.name) + " has the shape " +
              formatShape(array.shape) + ", but the input takes " +
              describe(dims) +
              "\nnote: give it that shape, or more such batches along the "
              "first axis");
}

Batches::Batches(const std::vector<Signature> &inputs, const Feeds &arrays) {
  for (const Signature &input : inputs) {
    auto array = arrays.find(input.name);
    if (array == arrays.end())
      throw Error("there is no array for the input " + quoted(input.name));
    sources.push_back(fit(input, array->second));
  }
  auto isEmpty = [](const Source &each) { return each.array->bytes.empty(); };
  if (!sources.empty() && llvm::all_of(sources, isEmpty))
    throw Error("array " + quoted(inputs.front().name) +
                " is empty\nnote: calibration needs at least one sample");

  auto mismatch = [](const Source &a, const Source &b) {
    return Error(llvm::formatv("arrays {0} and {1} hold "
                               "different numbers of samples: {2} and {3}",
                               quoted(a.input->name), quoted(b.input->name),
                               a.array->shape[0], b.array->shape[0]));
  };
  auto split = llvm::find_if(sources, [](Source &each) { return each.rows; });
  if (split != sources.end())
    count = llvm::divideCeilSigned(split->array->shape[0], split->rows);
  std::map<std::string, const Source *> byAxisName;
  for (Source &source : sources) {
    const Dimension *axis = getFirstAxis(*source.input);
    if (!source.rows && !axis)
      continue;
    int64_t length = source.array->shape[0];
    // An array that fits whole goes with the split ones if it is as long as
    // they are. Otherwise every batch gets all of it, as suits a table or a
    // mask.
    if (!source.rows && split != sources.end() && !split->isStacked &&
        !axis->size && length == split->array->shape[0])
      source.rows = split->rows;
    if (source.rows) {
      if (source.rows == split->rows
              ? length != split->array->shape[0]
              : llvm::divideCeilSigned(length, source.rows) != count)
        throw mismatch(*split, source);
    } else if (!axis->size && !axis->name.empty()) {
      const Source *peer =
          byAxisName.emplace(axis->name, &source).first->second;
      if (peer->array->shape[0] != length)
        throw mismatch(*peer, source);
    }
  }
}

Feeds Batches::operator[](int64_t index) const {
  Feeds feeds;
  for (const Source &source : sources) {
    Sample &feed = feeds[source.input->name] = *source.array;
    if (!source.rows)
      continue;
    int64_t length = feed.shape[0];
    size_t rowBytes = feed.bytes.size() / length;
    int64_t first = std::min(index * source.rows, length - source.rows);
    feed.bytes = feed.bytes.subspan(first * rowBytes, source.rows * rowBytes);
    feed.shape[0] = source.rows;
    if (source.isStacked)
      feed.shape.erase(feed.shape.begin());
  }
  return feeds;
}
