//===- Conversion.h - Between arrays and a program's memory -----*- C++ -*-===//

#ifndef DEMI_RUNTIME_DATA_CONVERSION_H
#define DEMI_RUNTIME_DATA_CONVERSION_H

#include "runtime/data/Array.h"
#include "runtime/format/Program_generated.h"

namespace demi {

/// The input that the compiler adds for a loss.
inline const std::string labelsName = "labels";

/// Refuses the array, naming the row, if it holds a value that the port's type
/// cannot hold or that its range leaves out. Inf and NaN fit every float type.
void checkValues(const Array &array, const format::PortT &port);

/// As above, for any value of that type.
void checkValues(const Array &array, ScalarType type);

/// Stores the rows, in row-major order, as `type`. The array has passed
/// `checkValues`. Nothing is allocated.
void copyRows(const Array &array, std::span<const int64_t> rows,
              format::ElementType type, std::byte *destination);
/// As `copyRows`, for every row.
void copyArray(const Array &array, format::ElementType type,
               std::byte *destination);

/// Whether the elements are free of inf and NaN.
bool allFinite(std::span<const std::byte> elements, format::ElementType type);

/// The type that the model gives the port, which may not be its buffer's.
ScalarType declaredTypeOf(const format::PortT &port);

/// A view of a program's memory.
Array arrayOver(std::string name, const format::BufferT &buffer,
                std::span<const std::byte> memory);

/// The array in another type. It is a copy, unless it has that type already.
Array convertedTo(ScalarType type, const Array &array);
/// As `convertedTo`, and row-major, aligned and in this processor's byte order.
Array packedAs(ScalarType type, const Array &array);

} // namespace demi

#endif // DEMI_RUNTIME_DATA_CONVERSION_H
