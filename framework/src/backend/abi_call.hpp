/// The framework's side of one call across the C boundary.
#pragma once

#include <backplane/abi.h>

#include <algorithm>
#include <backplane/error.hpp>
#include <cstring>
#include <string>
#include <vector>

namespace backplane::detail {

/// The bytes of a growable struct that both sides know, and zeros for the rest.
template <class T>
T read_struct(const T& given) {
  T copy{};
  std::memcpy(&copy, &given, std::min(given.struct_size, sizeof(T)) / 4 * 4);
  return copy;
}

/// The error struct of one call. Its text is left uninitialised, since most calls succeed.
class CallError {
 public:
  CallError() {
    raw_.struct_size = sizeof(raw_);
    raw_.message[0] = '\0';
  }

  bp_error* get() { return &raw_; }
  /// What the plugin meant by a code that is not BP_OK.
  Error to_error(bp_code code, const std::string& prefix = {}, bool keeps_lines = false);

 private:
  bp_error raw_;
};

/// A backend's option values, with the host's services. It borrows `values`.
class CallSettings {
 public:
  explicit CallSettings(const std::vector<std::string>& values);
  CallSettings(const CallSettings&) = delete;
  CallSettings& operator=(const CallSettings&) = delete;
  ~CallSettings() = default;

  const bp_settings* get() const { return &raw_; }

 private:
  std::vector<const char*> pointers_;
  bp_settings raw_{};
};

}  // namespace backplane::detail
