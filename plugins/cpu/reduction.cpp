/// Reductions. How the work is cut depends on the shapes alone, so that every thread count gives
/// the same bits.
#include <cmath>

#include "convert.hpp"
#include "kernels.hpp"
#include "simd.hpp"
#include "thread_pool.hpp"

namespace backplane::cpu {
namespace {

using sdk::pointer;

/// The result of one output over some of its elements.
struct Partial {
  double value;
  std::int64_t position;  ///< Of an extreme; -1 before the first element.
};

template <class T>
class ReductionKernel final : public Kernel {
 public:
  ReductionKernel(const CPUContext& context, sdk::Op& op)
      : threads_(context.threads()), id_(op.id()) {
    const Layout& out = op.output();
    const Layout& x = op.input();
    function_ = id_ == OpId::sum || id_ == OpId::mean ? Function::add
                : id_ == OpId::reduce_min             ? Function::min
                                                      : Function::max;
    kept_ = sdk::make_loop(sdk::Order::memory, out.shape, x.strides, out.strides);
    reduced_ = sdk::make_loop(id_ == OpId::argmax ? sdk::Order::row_major : sdk::Order::memory,
                              sdk::reduced_shape(out, x), x.strides);
    by_columns_ = id_ != OpId::argmax && kept_.inner().size >= 4 &&
                  kept_.inner().strides[0] < reduced_.inner().strides[0];
    access_ = {x.dtype, by_columns_ ? kept_.inner().strides[0] : reduced_.inner().strides[0]};
    store_ = converter(out.dtype, id_ == OpId::argmax ? DType::i64 : DType::f64);
    out_size_ = static_cast<std::int64_t>(size_of(out.dtype));
    // Many outputs can be shared out as they are, unless that cuts each row of the input short.
    if (kept_.count <= (by_columns_ ? 8 * max_columns : 16))
      parts_ =
          std::clamp<std::int64_t>(kept_.count * reduced_.count >> 15, 1, by_columns_ ? 16 : 64);
    parts_ = std::max<std::int64_t>(std::min(parts_, reduced_.count / (by_columns_ ? 64 : 1)), 1);
    writes_in_place_ = out.dtype == dtype_of<T>;
  }

  std::uint64_t scratch_bytes() const override {
    return parts_ > 1 ? parts_ * kept_.count * sizeof(Partial) : 0;
  }

  void launch(bp_queue /*queue*/, const bp_launch& launch) override {
    const std::byte* x = pointer(launch.inputs[0]);
    const auto finish = [&](std::int64_t output, Partial result) {
      if (id_ == OpId::mean) result.value /= static_cast<double>(reduced_.count);
      if (writes_in_place_) {
        pointer<T>(launch.outputs[0])[kept_.offsets(output)[1]] = static_cast<T>(result.value);
        return;
      }
      store_(pointer(launch.outputs[0]) + kept_.offsets(output)[1] * out_size_, 1,
             id_ == OpId::argmax ? static_cast<void*>(&result.position) : &result.value, 1, 1);
    };
    if (parts_ == 1) {
      return parallel_for(threads_, kept_.count, reduced_.count + 1,
                          [&](std::int64_t begin, std::int64_t end) {
                            reduce(x, begin, end, 0, reduced_.count, finish);
                          });
    }
    auto* partials = pointer<Partial>(launch.scratch);
    parallel_for(threads_, parts_, kept_.count * reduced_.count / parts_,
                 [&](std::int64_t begin, std::int64_t end) {
                   for (std::int64_t part = begin; part < end; ++part) {
                     reduce(x, 0, kept_.count, reduced_.count * part / parts_,
                            reduced_.count * (part + 1) / parts_,
                            [&](std::int64_t output, Partial result) {
                              partials[part * kept_.count + output] = result;
                            });
                   }
                 });
    for (std::int64_t output = 0; output < kept_.count; ++output) {
      Partial total = nothing;
      for (std::int64_t part = 0; part < parts_; ++part)
        merge(total, partials[part * kept_.count + output]);
      finish(output, total);
    }
  }

 private:
  static constexpr std::int64_t max_columns = tile_length;
  static constexpr Partial nothing{0, -1};

  bool beats(double later, const Partial& total) const {
    if (total.position < 0) return true;
    return !std::isnan(total.value) &&
           (function_ == Function::max ? !(later <= total.value) : !(later >= total.value));
  }
  void merge(Partial& total, const Partial& later) const {
    if (function_ == Function::add) {
      total.value += later.value;
    } else if (beats(later.value, total)) {
      total = later;
    }
  }

  /// Reduces positions [from, to) for the outputs [begin, end), and gives each result to `take`.
  template <class Take>
  void reduce(const std::byte* x, std::int64_t begin, std::int64_t end, std::int64_t from,
              std::int64_t to, const Take& take) const {
    if (!by_columns_ && id_ != OpId::argmax && access_.is_in_place() && reduced_.rank == 1 &&
        from < to && to - from <= tile_length) {
      for (std::int64_t output = begin; output < end; ++output) {
        const T* values = reinterpret_cast<const T*>(x) + kept_.offsets(output)[0] + from;
        take(output, {vectors_.fold(function_, values, to - from), from});
      }
      return;
    }
    kept_.for_each_run(
        begin, end, by_columns_ ? max_columns : 1,
        [&](const auto& offsets, std::int64_t output, std::int64_t width) {
          if (!by_columns_) return take(output, along(x, offsets[0], from, to));
          std::array<Partial, max_columns> totals;
          across(x, offsets[0], from, to, {totals.data(), static_cast<std::size_t>(width)});
          for (std::int64_t i = 0; i < width; ++i) take(output + i, totals[i]);
        });
  }

  /// One output, with vectors along its elements.
  Partial along(const std::byte* x, std::int64_t start, std::int64_t from, std::int64_t to) const {
    Partial total = nothing;
    Tile<T> tile;
    reduced_.for_each_run(
        from, to, access_.is_in_place() ? 8 * tile_length : tile_length,
        [&](const auto& offsets, std::int64_t position, std::int64_t length) {
          const T* values = access_.read(x, start + offsets[0], length, tile);
          const T result = vectors_.fold(function_, values, length);
          if (id_ == OpId::argmax && beats(result, total)) {
            position +=
                std::find_if(values, values + length,
                             [&](T value) { return value == result || std::isnan(value); }) -
                values;
          }
          merge(total, {result, position});
        });
    return total;
  }

  /// Neighbouring outputs, with vectors across them. A few rows at a time are folded in `T`.
  void across(const std::byte* x, std::int64_t start, std::int64_t from, std::int64_t to,
              std::span<Partial> totals) const {
    std::fill(totals.begin(), totals.end(), nothing);
    const auto width = static_cast<std::int64_t>(totals.size());
    Tile<T> tile;
    Tile<T> folded;
    reduced_.for_each_run(
        from, to, 129, [&](const auto& offsets, std::int64_t position, std::int64_t rows) {
          std::copy_n(access_.read(x, start + offsets[0], width, tile), width, folded.data());
          const std::int64_t stride = reduced_.inner().strides[0];
          std::int64_t row = 1;
          for (; access_.is_in_place() && row + 4 <= rows; row += 4) {
            vectors_.fold_four_rows(
                function_, folded.data(),
                reinterpret_cast<const T*>(x) + start + offsets[0] + row * stride, stride, width);
          }
          for (; row < rows; ++row) {
            const T* values = access_.read(x, start + offsets[0] + row * stride, width, tile);
            vectors_.map(function_, folded.data(), folded.data(), values, width, 0, 0);
          }
          for (std::int64_t i = 0; i < width; ++i) merge(totals[i], {folded[i], position});
        });
  }

  const Vectors<T>& vectors_ = simd().of<T>();
  int threads_;
  OpId id_;
  Function function_;
  sdk::Loop<2> kept_;  ///< The input, then the output.
  sdk::Loop<1> reduced_;
  bool by_columns_;
  bool writes_in_place_;
  RunAccess<T> access_;
  Convert store_;
  std::int64_t out_size_;
  std::int64_t parts_ = 1;  ///< Few outputs have their elements cut into parts, to share them out.
};

}  // namespace

std::unique_ptr<Kernel> prepare_reduction(const CPUContext& context, sdk::Op& op) {
  return make_for<ReductionKernel>(op.input().dtype, context, op);
}

}  // namespace backplane::cpu
