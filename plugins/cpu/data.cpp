/// Fill, copy, gather and random numbers.
#include <backplane/sdk/numbers.hpp>

#include "convert.hpp"
#include "kernels.hpp"
#include "simd.hpp"
#include "thread_pool.hpp"

namespace backplane::cpu {
namespace {

using sdk::pointer;

/// A fill is a copy of the scalar, broadcast.
Layout scalar_like(const Layout& out) {
  Layout scalar{is_floating(out.dtype) ? DType::f64 : DType::i64, out.shape, {}};
  for (std::size_t i = 0; i < out.rank(); ++i) scalar.strides.push_back(0);
  return scalar;
}

class CopyKernel final : public Kernel {
 public:
  CopyKernel(const CPUContext& context, sdk::Op& op)
      : threads_(context.threads()),
        fills_(op.id() == OpId::fill),
        copier_(op.output(), fills_ ? scalar_like(op.output()) : Layout(op.input())) {}

  void launch(bp_queue /*queue*/, const bp_launch& launch) override {
    copier_(threads_, pointer(launch.outputs[0]),
            fills_ ? &launch.scalars[0].value : pointer<const void>(launch.inputs[0]));
  }

 private:
  int threads_;
  bool fills_;
  Copier copier_;
};

class GatherKernel final : public Kernel {
 public:
  GatherKernel(const CPUContext& context, sdk::Op& op)
      : threads_(context.threads()),
        out_(op.output()),
        x_(op.input(0)),
        indices_(op.input(1)),
        copier_(one_row(out_), one_row(x_)) {}

  void launch(bp_queue /*queue*/, const bp_launch& launch) override {
    const std::int64_t length = one_row(out_).count();
    const std::int64_t rows = x_.shape[0];
    const auto size = static_cast<std::int64_t>(size_of(x_.dtype));
    parallel_for(threads_, out_.shape[0], length, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        const std::int64_t index = index_at(indices_, pointer(launch.inputs[1]), i);
        if (index < -rows || index >= rows) {
          throw Error(ErrorCode::invalid_argument,
                      "gather_rows: the index " + std::to_string(index) + " is out of range for " +
                          std::to_string(rows) + " rows");
        }
        copier_.copy_part(
            pointer(launch.outputs[0]) + i * out_.strides[0] * size,
            pointer(launch.inputs[0]) + (index < 0 ? index + rows : index) * x_.strides[0] * size,
            0, length);
      }
    });
  }

 private:
  static Layout one_row(Layout layout) {
    layout.shape[0] = 1;
    return layout;
  }

  int threads_;
  Layout out_, x_, indices_;
  Copier copier_;
};

template <class T>
class RandomKernel final : public Kernel {
 public:
  RandomKernel(const CPUContext& context, sdk::Op& op)
      : threads_(context.threads()),
        is_normal_(op.id() == OpId::random_normal),
        loop_(sdk::make_loop(sdk::Order::row_major, op.output().shape, op.output().strides)) {}

  void launch(bp_queue /*queue*/, const bp_launch& launch) override {
    parallel_for(
        threads_, (loop_.count + size - 1) / size, 64, [&](std::int64_t begin, std::int64_t end) {
          alignas(64) std::array<T, (most_blocks + 8) * size> values;
          const std::int64_t stride = loop_.inner().strides[0];
          for (std::int64_t block = begin; block < end; block += most_blocks) {
            const std::int64_t blocks = std::min(most_blocks, end - block);
            draw(values.data(), launch.scalars, launch.scalars[3].value.u64 + block, blocks);
            loop_.for_each_run(
                block * size, std::min((block + blocks) * size, loop_.count), loop_.count,
                [&](const auto& offsets, std::int64_t position, std::int64_t length) {
                  T* out = pointer<T>(launch.outputs[0]) + offsets[0];
                  for (std::int64_t i = 0; i < length; ++i)
                    out[i * stride] = values[position - block * size + i];
                });
          }
        });
  }

 private:
  static constexpr int size = sdk::RandomBlock<T>::size;
  static constexpr std::int64_t most_blocks = 128;

  void draw(T* values, const bp_scalar* scalars, std::uint64_t start, std::int64_t blocks) const {
    const double first = scalars[0].value.f64;
    const double second = scalars[1].value.f64;
    const std::uint64_t seed = scalars[2].value.u64;
    if constexpr (std::is_same_v<T, float>) {
      (is_normal_ ? simd().draw_normal : simd().draw_uniform)(values, seed, start, blocks, first,
                                                              second);
    } else {
      for (std::int64_t number = 0; number < blocks; ++number, values += size) {
        const sdk::RandomBlock<T> block(seed, start + number);
        for (int i = 0; i < size && !is_normal_; ++i) values[i] = block.uniform(i, first, second);
        for (int i = 0; i < size && is_normal_; i += 2)
          block.normals(i / 2, first, second, values[i], values[i + 1]);
      }
    }
  }

  int threads_;
  bool is_normal_;
  sdk::Loop<1> loop_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_copy(const CPUContext& context, sdk::Op& op) {
  return std::make_unique<CopyKernel>(context, op);
}

std::unique_ptr<Kernel> prepare_gather_rows(const CPUContext& context, sdk::Op& op) {
  return std::make_unique<GatherKernel>(context, op);
}

std::unique_ptr<Kernel> prepare_random(const CPUContext& context, sdk::Op& op) {
  return with_type(op.output().dtype, [&]<class T>(T) -> std::unique_ptr<Kernel> {
    return std::make_unique<RandomKernel<T>>(context, op);
  });
}

}  // namespace backplane::cpu
