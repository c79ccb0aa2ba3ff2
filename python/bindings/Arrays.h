//===- Arrays.h - Between Python's tensors and demi's arrays ----*- C++ -*-===//

#ifndef DEMI_PYTHON_BINDINGS_ARRAYS_H
#define DEMI_PYTHON_BINDINGS_ARRAYS_H

#include "runtime/data/Array.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <optional>

namespace demi::python {

namespace nb = nanobind;

inline nb::dlpack::dtype dtypeOf(ScalarType type) {
  using Code = nb::dlpack::dtype_code;
  Code code = type == ScalarType::Bool   ? Code::Bool
              : type == ScalarType::BF16 ? Code::Bfloat
              : isFloat(type)            ? Code::Float
              : type >= ScalarType::U8   ? Code::UInt
                                         : Code::Int;
  return {static_cast<uint8_t>(code),
          static_cast<uint8_t>(8 * infoOf(type).bytes), /*lanes=*/1};
}

inline std::optional<ScalarType> findType(nb::dlpack::dtype dtype) {
  for (int i = 0; i <= static_cast<int>(ScalarType::F64); ++i)
    if (auto type = static_cast<ScalarType>(i); dtypeOf(type) == dtype)
      return type;
  return std::nullopt;
}

/// Keeps tensors alive while arrays point into them. It must be made and
/// destroyed with the GIL held.
class Loan {
public:
  /// Views of dense tensors in this processor's memory.
  std::vector<Array> borrow(const nb::dict &tensors) {
    std::vector<Array> arrays;
    arrays.reserve(tensors.size());
    for (auto [name, value] : tensors)
      arrays.push_back(borrow(nb::cast<std::string>(name), value));
    return arrays;
  }

private:
  using Tensor = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

  Array borrow(std::string name, nb::handle value) {
    Array array;
    array.origin.name = std::move(name);
    Tensor &tensor = held.emplace_back();
    if (!nb::try_cast(value, tensor, /*convert=*/false))
      array.origin.refuse("is not a dense tensor in the CPU's memory\nnote: "
                          "make it a contiguous one, or a NumPy array");
    std::optional<ScalarType> type = findType(tensor.dtype());
    if (!type)
      array.origin.refuse("holds neither booleans, integers nor floats of 16 "
                          "to 64 bits");
    array.type = *type;
    array.shape.assign(tensor.shape_ptr(), tensor.shape_ptr() + tensor.ndim());
    array.bytes = {static_cast<const std::byte *>(tensor.data()),
                   tensor.nbytes()};
    return array;
  }

  std::vector<Tensor> held;
};

/// NumPy arrays by name. One with no `owner` is a read-only view.
inline nb::dict toNumpy(const std::vector<Array> &arrays) {
  using Owner = std::shared_ptr<const void>;
  nb::dict result;
  for (const Array &array : arrays) {
    std::vector<size_t> shape(array.shape.begin(), array.shape.end());
    nb::capsule owner(new Owner(array.owner), [](void *kept) noexcept {
      delete static_cast<Owner *>(kept);
    });
    // An empty array may have no memory, and a null pointer is not taken.
    static std::max_align_t nothing;
    void *data = array.bytes.empty()
                     ? static_cast<void *>(&nothing)
                     : const_cast<std::byte *>(array.bytes.data());
    auto wrap = [&]<typename... Traits>() -> nb::object {
      return nb::ndarray<nb::numpy, Traits...>(data, shape.size(), shape.data(),
                                               owner, /*strides=*/nullptr,
                                               dtypeOf(array.type))
          .cast();
    };
    result[nb::cast(array.origin.name)] =
        array.owner ? wrap.operator()<>() : wrap.operator()<nb::ro>();
  }
  return result;
}

} // namespace demi::python

#endif // DEMI_PYTHON_BINDINGS_ARRAYS_H
