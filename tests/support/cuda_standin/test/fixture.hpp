#pragma once

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "cuda_standin.hpp"

#define EXPECT_OK(call) EXPECT_EQ(static_cast<int>(call), 0)

namespace cuda_standin {

using Floats = std::vector<float>;

/// Starts on device 1 with one stream. Fails a test that leaks or has an unclaimed violation.
class Standin : public testing::Test {
 protected:
  cudaStream_t stream = nullptr;

  void SetUp() override {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    reset();
    EXPECT_OK(cudaSetDevice(1));
    stream = new_stream();
  }

  void TearDown() override {
    EXPECT_EQ(violations().size(), claimed_);
    reset();
    for (void* pointer : on_device_) EXPECT_OK(cudaFree(pointer));
    for (void* pointer : pinned_) EXPECT_OK(cudaFreeHost(pointer));
    for (cudaStream_t made : streams_) EXPECT_OK(cudaStreamDestroy(made));
    for (cudaEvent_t made : events_) EXPECT_OK(cudaEventDestroy(made));
    EXPECT_EQ(live(), LiveCounts{});
  }

  /// Whether the call failed with exactly one new violation, which mentions `text`.
  testing::AssertionResult refused(int status, std::string_view text) {
    const auto all = violations();
    const bool one = all.size() == claimed_ + 1;
    claimed_ = all.size();
    if (status != 0 && one && all.back().find(text) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure()
           << "status " << status << ", " << testing::PrintToString(all);
  }

  cudaStream_t new_stream() {
    EXPECT_OK(cudaStreamCreateWithFlags(&streams_.emplace_back(), cudaStreamNonBlocking));
    return streams_.back();
  }

  cudaEvent_t new_event(unsigned flags = cudaEventDisableTiming) {
    EXPECT_OK(cudaEventCreateWithFlags(&events_.emplace_back(), flags));
    return events_.back();
  }

  template <class T = float>
  T* on_device(std::size_t count) {
    EXPECT_OK(cudaMalloc(&on_device_.emplace_back(), count * sizeof(T)));
    return static_cast<T*>(on_device_.back());
  }

  template <class T = float>
  T* pinned(std::size_t count) {
    EXPECT_OK(cudaHostAlloc(&pinned_.emplace_back(), count * sizeof(T),
                            cudaHostAllocPortable | cudaHostAllocMapped));
    return static_cast<T*>(pinned_.back());
  }

  /// Queues the copy on `stream`, and does not wait.
  template <class T = float>
  T* upload(const std::vector<T>& values) {
    T* staged = pinned<T>(values.size());
    T* result = on_device<T>(values.size());
    std::copy(values.begin(), values.end(), staged);
    EXPECT_OK(
        cudaMemcpyAsync(result, staged, values.size() * sizeof(T), cudaMemcpyHostToDevice, stream));
    return result;
  }

  template <class T>
  std::vector<T> download(const T* data, std::size_t count) {
    return download(data, count, stream);
  }

  template <class T>
  std::vector<T> download(const T* data, std::size_t count, cudaStream_t on) {
    T* staged = pinned<T>(count);
    EXPECT_OK(cudaMemcpyAsync(staged, data, count * sizeof(T), cudaMemcpyDefault, on));
    EXPECT_OK(cudaStreamSynchronize(on));
    return {staged, staged + count};
  }

 private:
  std::size_t claimed_ = 0;
  std::vector<void*> on_device_, pinned_;
  std::vector<cudaStream_t> streams_;
  std::vector<cudaEvent_t> events_;
};

}  // namespace cuda_standin
