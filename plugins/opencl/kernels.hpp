/// The device's kernels, by family. All but the data ops are for f32.
#pragma once

#include <backplane/device_context.hpp>
#include <backplane/sdk/kernel_setup.hpp>
#include <backplane/sdk/loop.hpp>
#include <bit>

#include "devices.hpp"
#include "queue.hpp"

namespace backplane::opencl {

std::unique_ptr<Kernel> prepare_fill(SharedDevice& device, sdk::Op& op);
std::unique_ptr<Kernel> prepare_copy(SharedDevice& device, sdk::Op& op);
std::unique_ptr<Kernel> prepare_gather_rows(SharedDevice& device, sdk::Op& op);
std::unique_ptr<Kernel> prepare_random(SharedDevice& device, sdk::Op& op);
std::unique_ptr<Kernel> prepare_elementwise(SharedDevice& device, sdk::Op& op);
std::unique_ptr<Kernel> prepare_reduction(SharedDevice& device, sdk::Op& op);
std::unique_ptr<Kernel> prepare_matmul(SharedDevice& device, sdk::Op& op);
std::unique_ptr<Kernel> prepare_softmax(SharedDevice& device, sdk::Op& op);
std::unique_ptr<Kernel> prepare_layer_norm(SharedDevice& device, sdk::Op& op);
std::unique_ptr<Kernel> prepare_cross_entropy(SharedDevice& device, sdk::Op& op);

/// Nested loops over up to three operands, innermost first, as kernels/common.cl has them.
struct Walk {
  template <std::size_t N>
  explicit Walk(const sdk::Loop<N>& loop)
      : count(loop.count), rank(static_cast<cl_long>(loop.rank)) {
    static_assert(N <= 3);
    for (std::size_t i = 0; i < loop.rank; ++i) {
      const auto& axis = loop.axes[loop.rank - 1 - i];
      sizes[i] = axis.size;
      for (std::size_t operand = 0; operand < N; ++operand)
        strides[operand][i] = axis.strides[operand];
    }
  }

  cl_long count, rank;
  std::array<cl_long, max_rank> sizes{};
  std::array<std::array<cl_long, max_rank>, 3> strides{};
};

/// A dtype as the kernels take it.
inline cl_int code_of(DType dtype) { return static_cast<cl_int>(dtype); }

/// One of the plugin's own kernels.
class OwnFunction {
 public:
  OwnFunction(SharedDevice& device, Module module, const char* name)
      : function_(device.modules.program(module), name),
        group_size_(std::bit_floor(
            std::min({largest_group, function_.group_limit(), function_.axis_limits()[0]}))) {}

  /// A power of two. It is the same for every launch: PoCL compiles a kernel anew for each size.
  std::int64_t group_size() const { return static_cast<std::int64_t>(group_size_); }

  /// Runs at least `items` work-items. An `Address` is two arguments, the buffer and the offset.
  template <class... Values>
  void operator()(Queue& queue, std::int64_t items, const Values&... values) const {
    std::array<Argument, 2 * sizeof...(Values)> arguments{};
    Argument* end = arguments.data();
    (append(end, values), ...);
    const std::size_t global = (items + group_size_ - 1) / group_size_ * group_size_;
    function_.launch(queue, {&global, 1}, {&group_size_, 1}, {arguments.data(), end});
  }

 private:
  template <class Value>
  static void append(Argument*& end, const Value& value) {
    *end++ = {sizeof(Value), &value};  // NOLINT(bugprone-sizeof-expression): it may be a cl_mem.
  }
  static void append(Argument*& end, const Address& address) {
    append(end, address.memory);
    append(end, address.offset);
  }

  Function function_;
  std::size_t group_size_;
};

}  // namespace backplane::opencl
