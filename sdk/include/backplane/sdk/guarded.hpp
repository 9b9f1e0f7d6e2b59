/// Keeps exceptions from crossing the C boundary.
#pragma once

#include <backplane/abi.h>

#include <algorithm>
#include <backplane/error.hpp>
#include <cstring>
#include <new>

namespace backplane::sdk {
namespace detail {

inline bp_code report(bp_error* error, bp_code code, const char* message) noexcept {
  constexpr std::size_t start = offsetof(bp_error, message);
  if (error->struct_size <= start) return code;
  const std::size_t room = std::min(error->struct_size - start, sizeof(error->message));
  std::size_t length = strnlen(message, room - 1);
  while (length > 0 && (message[length] & 0xc0) == 0x80) --length;  // Whole UTF-8 characters only.
  std::memcpy(error->message, message, length);
  error->message[length] = '\0';
  return code;
}

}  // namespace detail

/// Runs `body`, and turns what it throws into a code and a message. An extension's calls use it
/// too.
template <class Body>
bp_code guarded(bp_error* error, const Body& body) noexcept {
  try {
    body();
    return BP_OK;
  } catch (const Error& thrown) {
    const auto code = static_cast<bp_code>(thrown.code());
    return detail::report(error, code > BP_OK && code <= BP_DEVICE_LOST ? code : BP_FAILED,
                          thrown.what());
  } catch (const std::bad_alloc&) {
    return detail::report(error, BP_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& thrown) {
    return detail::report(error, BP_FAILED, thrown.what());
  } catch (...) {
    return detail::report(error, BP_FAILED,
                          "the backend threw something that is not a std::exception");
  }
}

}  // namespace backplane::sdk
