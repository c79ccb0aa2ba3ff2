//===- Boundary.cpp - Where exceptions become status codes ----------------===//

#include "runtime/c/Boundary.h"

static thread_local std::string message;
static thread_local const char *lastError = "";

demi_status demi::c::reportException(const char *function) noexcept {
  // Composing a message may run out of memory too.
  try {
    demi_status status = DEMI_FAILED;
    try {
      throw;
    } catch (const std::bad_alloc &) {
      throw;
    } catch (const InvalidArgument &error) {
      message = std::string(function) + ": " + error.what();
      status = DEMI_INVALID_ARGUMENT;
    } catch (const std::exception &error) {
      message = error.what();
    } catch (...) {
      message = std::string(function) + ": an unknown failure";
    }
    lastError = message.c_str();
    return status;
  } catch (const std::bad_alloc &) {
    lastError = "out of memory";
    return DEMI_OUT_OF_MEMORY;
  }
}

const char *demi_last_error(void) { return lastError; }

const char *demi_version(void) { return DEMI_VERSION; }
