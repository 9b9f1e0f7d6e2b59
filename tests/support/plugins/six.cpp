/// A backend with the six required calls and the six primitives, and nothing else. Its memory has
/// no pointers, and it lacks the rarer instructions.
#include <backplane/primitives/host.hpp>
#include <backplane/sdk.hpp>
#include <backplane/sdk/expand.hpp>
#include <backplane/sdk/product.hpp>
#include <cstdlib>
#include <cstring>

namespace {

using namespace backplane;

/// Row by row, in `T`.
template <class T>
class Matmul final : public Kernel {
 public:
  explicit Matmul(sdk::Op& op) : op_(op) {}

  void launch(bp_queue /*queue*/, const bp_launch& launch) override {
    const auto alpha = sdk::scalar<T>(launch, 0);
    const auto beta = sdk::scalar<T>(launch, 1);
    const std::size_t rows = op_.out.rank() - 2;
    const Layout& bias = op_.bias ? *op_.bias : op_.out;
    const auto batch = sdk::make_loop(sdk::Order::row_major, sdk::leading(op_.out.shape, 2),
                                      op_.out.strides, op_.a.strides, op_.b.strides, bias.strides);
    std::vector<T> a(op_.k), b(op_.k * op_.n), sums(op_.n), old(op_.n), addends(op_.n);
    for (std::int64_t matrix = 0; matrix < batch.count; ++matrix) {
      const auto at = batch.offsets(matrix);
      for (std::int64_t k = 0; k < op_.k; ++k)
        read(&b[k * op_.n], op_.b, launch.inputs[op_.b_input], at[2] + k * op_.b.strides[rows]);
      for (std::int64_t row = 0; row < op_.m; ++row) {
        const std::int64_t start = at[0] + row * op_.out.strides[rows];
        read(a.data(), op_.a, launch.inputs[op_.a_input], at[1] + row * op_.a.strides[rows]);
        if (beta != 0) read(old.data(), op_.out, launch.outputs[0], start);
        if (op_.bias)
          read(addends.data(), bias, launch.inputs[2], at[3] + row * bias.strides[rows]);
        std::ranges::fill(sums, 0);
        for (std::int64_t k = 0; k < op_.k && alpha != 0; ++k) {
          for (std::int64_t j = 0; j < op_.n; ++j) sums[j] += a[k] * b[k * op_.n + j];
        }
        with_float(op_.out.dtype, [&]<class Out>(Out) {
          for (std::int64_t j = 0; j < op_.n; ++j) {
            sdk::pointer<Out>(launch.outputs[0])[start + j * op_.out.strides.back()] =
                sdk::cast<Out>(activated(alpha * sums[j] + beta * old[j] + addends[j]));
          }
        });
      }
    }
  }

 private:
  template <class Visit>
  static void with_float(DType dtype, const Visit& visit) {
    if (dtype == DType::f16) return visit(Half{});
    return dtype == DType::bf16 ? visit(BFloat16{}) : visit(T{});
  }

  static void read(T* row, const Layout& layout, const Address& data, std::int64_t start) {
    with_float(layout.dtype, [&]<class From>(From) {
      for (std::int64_t i = 0; i < layout.shape.back(); ++i)
        row[i] = sdk::cast<T>(sdk::pointer<From>(data)[start + i * layout.strides.back()]);
    });
  }

  double activated(double x) const {
    switch (op_.activation) {
      case Activation::relu: return x <= 0 ? 0 : x;
      case Activation::tanh: return std::tanh(x);
      case Activation::sigmoid: return 1 / (1 + std::exp(-x));
      case Activation::gelu: return x * std::erfc(-x / std::numbers::sqrt2) / 2;
      case Activation::gelu_tanh:
        return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) /
               2;
      case Activation::none: break;
    }
    return x;
  }

  sdk::Product op_;
};

class SixContext final : public sdk::Context {
 public:
  static constexpr std::uint64_t memory = std::uint64_t{4} << 30;

  static std::vector<DeviceInfo> devices(const sdk::Settings& /*settings*/) {
    return {{.name = "Six primitives", .memory_total = memory, .simulated = true}};
  }
  SixContext(int /*index*/, const sdk::Settings& /*settings*/) {}

  void* allocate(std::uint64_t bytes) override {
    if (bytes > memory) return nullptr;
    return std::aligned_alloc(256, (bytes + 255) / 256 * 256);
  }
  void deallocate(void* block) noexcept override { std::free(block); }
  void copy(bp_queue /*queue*/, CopyDirection /*direction*/, Address dst, Address src,
            std::uint64_t bytes) override {
    std::memcpy(sdk::pointer(dst), sdk::pointer(src), bytes);
  }

  std::unique_ptr<Kernel> prepare(sdk::Op& op) override {
    if (op.name() == "map") {
      primitives::MapCall call(op.take_whole());
      call.code = sdk::expand(call.code);
      return host_kernel(processor_, call);
    }
    if (op.name() != "matmul") return host_kernel(processor_, op.take_whole());
    op.is_mixed();
    if (op.output().dtype == DType::f64) return std::make_unique<Matmul<double>>(op);
    return std::make_unique<Matmul<float>>(op);
  }

 private:
  primitives::Processor processor_;
};

}  // namespace

BACKPLANE_PLUGIN(six, SixContext)
