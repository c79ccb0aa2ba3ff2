//===- Error.h - The one exception of demi's public interfaces --*- C++ -*-===//

#ifndef DEMI_RUNTIME_FORMAT_ERROR_H
#define DEMI_RUNTIME_FORMAT_ERROR_H

#include <stdexcept>

namespace demi {

/// Bad input or a failed run. The message names the file, the node or tensor,
/// and the cause; lines after the first start with "note: " and give the way
/// out. Tools print it after "error: ".
class Error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

} // namespace demi

#endif // DEMI_RUNTIME_FORMAT_ERROR_H
