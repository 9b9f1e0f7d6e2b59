#pragma once

#include <backplane/device.hpp>
#include <cstdint>
#include <utility>

namespace backplane {

/// A device's std::mt19937, for the distributions of <random>. Any thread may use it, and all of a
/// device's draw from one sequence. Its seed is the two halves of the device's, XORed.
class HostGenerator {
 public:
  using result_type = std::uint32_t;

  explicit HostGenerator(Device device) : device_(std::move(device)) {}

  static constexpr result_type min() { return 0; }
  static constexpr result_type max() { return ~result_type{0}; }
  result_type operator()() const { return device_.draw_on_host(); }

 private:
  Device device_;
};

}  // namespace backplane
