#include "adapter.hpp"

#include <cstdio>

namespace backplane::ggml {

void report(const char* doing, const std::exception& error) {
  std::fprintf(stderr, "ggml-backplane: cannot %s: %s\n", doing, error.what());
}

Adapter& Adapter::get() {
  static auto* const adapter = new Adapter;
  return *adapter;
}

ggml_status Adapter::run(const char* doing,
                         const std::function<void(const Stream&)>& work) noexcept {
  ggml_status status = GGML_STATUS_SUCCESS;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const std::exception& error) {
      if (status != GGML_STATUS_SUCCESS) return;
      report(doing, error);
      const auto* own = dynamic_cast<const Error*>(&error);
      const bool is_shortage = own != nullptr && own->code() == ErrorCode::out_of_memory;
      status = is_shortage ? GGML_STATUS_ALLOC_FAILED : GGML_STATUS_FAILED;
    }
  };
  attempt([&] { work(stream_); });
  // What was queued before a failure ends too.
  attempt([&] { stream_.synchronize(); });
  return status;
}

ggml_status Adapter::compute(std::span<ggml_tensor* const> graph) noexcept {
  const std::lock_guard lock(mutex_);
  if (failure_ != GGML_STATUS_SUCCESS) return std::exchange(failure_, GGML_STATUS_SUCCESS);
  return run("compute a graph", [&](const Stream& stream) { recordings_.queue(stream, graph); });
}

bool Adapter::transfer(const char* doing, const std::function<void(const Stream&)>& work) noexcept {
  const std::lock_guard lock(mutex_);
  const ggml_status status = run(doing, work);
  if (status != GGML_STATUS_SUCCESS) failure_ = status;
  return status == GGML_STATUS_SUCCESS;
}

void Adapter::free(Buffer buffer) noexcept {
  const std::lock_guard lock(mutex_);
  recordings_ = {};  // They keep their buffers alive.
  buffer = {};
  run("give memory back", [&](const Stream&) { device.trim(); });
}

}  // namespace backplane::ggml
