#pragma once

#include <ggml.h>

#include <backplane/backplane.hpp>
#include <mutex>

#include "recordings.hpp"

namespace backplane::ggml {

/// Writes an error to standard error, since some of llama.cpp's programs drop ggml's log.
void report(const char* doing, const std::exception& error);

/// The one opened device. Any thread may use it. Calls take turns on stream 0, and each waits for
/// its own work, since ggml takes no error from a later wait.
class Adapter {
 public:
  /// The first call opens the configured device. It is never destroyed, since ggml frees its
  /// buffers during exit.
  static Adapter& get();

  ggml_status compute(std::span<ggml_tensor* const> graph) noexcept;
  /// ggml takes no error from a transfer, so a failure is kept, and the next `compute` fails.
  bool transfer(const char* doing, const std::function<void(const Stream&)>& work) noexcept;
  /// Gives a buffer's memory back to the backend.
  void free(Buffer buffer) noexcept;

  const Device device = open();

 private:
  ggml_status run(const char* doing, const std::function<void(const Stream&)>& work) noexcept;

  std::mutex mutex_;  ///< Guards the stream, and the rest.
  const Stream stream_ = device.stream();
  Recordings recordings_;
  ggml_status failure_ = GGML_STATUS_SUCCESS;
};

}  // namespace backplane::ggml
