//===- Boundary.h - Where exceptions become status codes --------*- C++ -*-===//

#ifndef DEMI_RUNTIME_C_BOUNDARY_H
#define DEMI_RUNTIME_C_BOUNDARY_H

#include "runtime/session/Session.h"

#include <demi/demi.h>

struct demi_options {
  demi::SessionOptions values;
};

namespace demi::c {

class InvalidArgument : public Error {
public:
  using Error::Error;
};

/// Keeps the message of the exception that is being handled.
demi_status reportException(const char *function) noexcept;

/// Runs the body of a function of the C interface.
template <typename Body>
demi_status guard(const char *function, const Body &body) noexcept {
  try {
    body();
    return DEMI_OK;
  } catch (...) {
    return reportException(function);
  }
}

/// Refuses a null pointer, by the name of its parameter.
template <typename T>
T *require(T *pointer, const char *name) {
  if (!pointer)
    throw InvalidArgument(std::string("'") + name + "' is null");
  return pointer;
}

} // namespace demi::c

#endif // DEMI_RUNTIME_C_BOUNDARY_H
