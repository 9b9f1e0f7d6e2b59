#include "stream/thread_mode.hpp"

#include <utility>

#include "core/text.hpp"

namespace backplane::detail {
namespace {

thread_local const ThreadMode* innermost_mode = nullptr;

}  // namespace

ThreadMode::ThreadMode(const StreamState* stream, Recording* recording)
    : stream_(stream), recording_(recording), outer_(std::exchange(innermost_mode, this)) {
  ++alive;
}

ThreadMode::~ThreadMode() {
  --alive;
  innermost_mode = outer_;
}

Recording* ThreadMode::recording(const StreamState& stream) {
  for (const ThreadMode* mode = innermost_mode; mode != nullptr; mode = mode->outer_) {
    if (mode->stream_ == nullptr) refuse("the body of a parallel_for cannot queue work or wait");
    if (mode->stream_ == &stream) return mode->recording_;
  }
  return nullptr;
}

}  // namespace backplane::detail
