#include "stream/thread_mode.hpp"

#include <utility>

#include "core/text.hpp"

namespace backplane::detail {
namespace {

thread_local const ThreadMode* innermost_mode = nullptr;

}  // namespace

ThreadMode::ThreadMode(Kind kind, const StreamState* stream, Recording* recording)
    : kind_(kind),
      stream_(stream),
      recording_(recording),
      outer_(std::exchange(innermost_mode, this)) {
  ++alive;
}

ThreadMode::~ThreadMode() {
  --alive;
  innermost_mode = outer_;
}

void ThreadMode::note_submission_here() {
  for (const ThreadMode* mode = innermost_mode; mode != nullptr; mode = mode->outer_)
    mode->has_submitted_ = true;
}

Recording* ThreadMode::find_recording(const StreamState& stream) {
  const ThreadMode* mode = innermost_mode;
  while (mode != nullptr && mode->stream_ != &stream) mode = mode->outer_;
  return mode != nullptr ? mode->recording_ : nullptr;
}

Recording* ThreadMode::recording(const StreamState& stream) {
  for (const ThreadMode* mode = innermost_mode; mode != nullptr; mode = mode->outer_) {
    if (mode->kind_ == parallel_for) refuse("the body of a parallel_for cannot queue work or wait");
    if (mode->stream_ == &stream) return mode->recording_;
  }
  return nullptr;
}

}  // namespace backplane::detail
