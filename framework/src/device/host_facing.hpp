/// What a device keeps only for its host to read back. The framework itself needs none of it.
#pragma once

#include <backplane/explanation.hpp>
#include <map>
#include <mutex>
#include <string>

namespace backplane::detail {

/// Any thread may use it.
class HostFacing {
 public:
  explicit HostFacing(std::string label) : label_(std::move(label)) {}

  std::string label() {
    const std::lock_guard lock(mutex_);
    return label_;
  }
  void set_label(std::string_view label) {
    const std::lock_guard lock(mutex_);
    label_ = label;
  }

  /// The mutex of `Stream::native_mutex`, for the stream of that ordinal.
  std::mutex& native_mutex(int stream) {
    const std::lock_guard lock(mutex_);
    return native_mutexes_[stream];
  }

  Explanation explanation;  ///< Set before any handle is given out.

 private:
  std::mutex mutex_;  ///< Guards all below. Nothing is called under it.
  std::string label_;
  std::map<int, std::mutex> native_mutexes_;
};

}  // namespace backplane::detail
