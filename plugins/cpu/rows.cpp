/// Softmax, the norms and cross-entropy: each makes a few passes along every row.
#include <cmath>
#include <limits>

#include "convert.hpp"
#include "kernels.hpp"
#include "simd.hpp"
#include "thread_pool.hpp"

namespace backplane::cpu {
namespace {

using sdk::pointer;

template <class T>
class RowKernel final : public Kernel {
 public:
  RowKernel(const CPUContext& context, sdk::Op& op)
      : threads_(context.threads()),
        is_rms_(op.name() == "rms_norm"),
        id_(is_rms_ ? OpId::layer_norm : op.id()) {
    if (is_rms_ && op.scalar_count() != 1) sdk::decline("it takes only an epsilon");
    const Layout& x = op.input();
    const Layout* out = op.optional_output(id_ == OpId::softmax_cross_entropy ? 1 : 0);
    has_out_ = out != nullptr;
    if (!has_out_) out = &x;
    length_ = x.shape.back();
    rows_ = sdk::make_loop(sdk::Order::row_major, sdk::leading(x.shape), x.strides, out->strides);
    x_ = along_last_axis(x);
    out_ = along_last_axis(*out);
    if (id_ == OpId::softmax_cross_entropy) {
      labels_ = op.input(1);
      loss_ = along_last_axis(op.output(0));
    }
    for (std::size_t i = 0; id_ == OpId::layer_norm && i < (is_rms_ ? 1 : 2); ++i) {
      if (const Layout* given = op.optional_input(1 + i)) affine_[i] = along_last_axis(*given);
    }
  }

  void launch(bp_queue /*queue*/, const bp_launch& launch) override {
    parallel_for(threads_, rows_.count, 8 * length_, [&](std::int64_t begin, std::int64_t end) {
      Row row{launch};
      for (std::int64_t index = begin; index < end; ++index) {
        row.offsets = rows_.offsets(index);
        if (id_ == OpId::layer_norm) {
          layer_norm(row);
        } else {
          softmax(row, index);
        }
      }
    });
  }

 private:
  struct Row {
    explicit Row(const bp_launch& arguments) : launch(arguments) {}

    Tile<T> loaded, work, weight, bias;
    const bp_launch& launch;
    sdk::Loop<2>::Offsets offsets{};
  };

  static RunAccess<T> along_last_axis(const Layout& layout) {
    return {layout.dtype, layout.strides.back()};
  }

  /// Calls `visit(values, start, count)` for each tile of the input's row.
  template <class Visit>
  void pass(Row& row, const Visit& visit) const {
    for (std::int64_t start = 0; start < length_; start += tile_length) {
      const std::int64_t count = std::min(tile_length, length_ - start);
      visit(x_.read(pointer(row.launch.inputs[0]), row.offsets[0] + start * x_.stride(), count,
                    row.loaded),
            start, count);
    }
  }
  std::byte* output_of(const Row& row) const {
    return pointer(row.launch.outputs[id_ == OpId::softmax_cross_entropy ? 1 : 0]);
  }
  /// Where to compute a tile of the output, which `store` then puts in its place.
  T* target(Row& row, std::int64_t start) const {
    return out_.target(output_of(row), row.offsets[1] + start * out_.stride(), row.work);
  }
  void store(Row& row, std::int64_t start, std::int64_t count) const {
    out_.write(output_of(row), row.offsets[1] + start * out_.stride(), count, target(row, start));
  }

  void softmax(Row& row, std::int64_t index) const {
    T top = -std::numeric_limits<T>::infinity();
    pass(row, [&](const T* x, std::int64_t, std::int64_t count) {
      top = std::max(top, vectors_.fold(Function::max, x, count));
    });
    const bool is_loss = id_ == OpId::softmax_cross_entropy;
    const auto [label, chosen] =
        is_loss ? read_label(row, index) : std::pair<std::int64_t, T>(-1, 0);
    // The exponentials wait in the output, if that has their type, or else in a row's only tile.
    const bool waits_in_output = has_out_ && out_.is_in_place() && id_ != OpId::log_softmax;
    ExponentialSum terms;
    pass(row, [&](const T* x, std::int64_t start, std::int64_t count) {
      vectors_.exponentials(waits_in_output ? target(row, start) : row.work.data(), x, count, top,
                            terms);
    });
    // All but the largest term. A confident row's logarithm and gradient are about that small.
    const double others = terms.ones - 1 + terms.rest;
    const double sum = 1 + others;
    const auto log_sum = [&] { return others < 1e-3 ? std::log1p(others) : std::log(sum); };
    if (id_ == OpId::log_softmax) {
      return pass(row, [&, shift = static_cast<T>(log_sum())](const T* x, std::int64_t start,
                                                              std::int64_t count) {
        vectors_.normalise(target(row, start), x, nullptr, nullptr, count, top, shift, 1);
        store(row, start, count);
      });
    }
    if (is_loss) {
      const auto loss = static_cast<T>(log_sum() - (static_cast<double>(chosen) - top));
      loss_.write(pointer(row.launch.outputs[0]), index * loss_.stride(), 1, &loss);
    }
    if (!has_out_) return;
    const double scale = is_loss ? row.launch.scalars[0].value.f64 : 1;
    // The exponentials are unscaled last, unless they would overflow on the way.
    const T last_factor = std::abs(scale) < 0x1p32 ? 1 / softmax_scale<T> : 1;
    const auto factor = static_cast<T>(scale / (sum * softmax_scale<T> * last_factor));
    pass(row, [&, at = label, is_top = chosen == top](const T* x, std::int64_t start,
                                                      std::int64_t count) {
      T* result = target(row, start);
      if (!waits_in_output && length_ > tile_length)
        vectors_.exponentials(result, x, count, top, terms);
      vectors_.map(Function::scale_twice, result, result, nullptr, count, factor, last_factor);
      if (at >= start && at < start + count)
        result[at - start] =
            static_cast<T>(is_top ? -scale * others / sum : result[at - start] - scale);
      store(row, start, count);
    });
  }

  /// The row's label, and its logit.
  std::pair<std::int64_t, T> read_label(Row& row, std::int64_t index) const {
    const std::int64_t label = index_at(labels_, pointer(row.launch.inputs[1]), index);
    if (label < 0 || label >= length_) {
      throw Error(ErrorCode::invalid_argument, "softmax_cross_entropy: the label " +
                                                   std::to_string(label) + " is out of range for " +
                                                   std::to_string(length_) + " classes");
    }
    const T chosen = *x_.read(pointer(row.launch.inputs[0]), row.offsets[0] + label * x_.stride(),
                              1, row.loaded);
    return {label, chosen};
  }

  /// As `pass`, on the row times a power of two.
  template <class Visit>
  void scaled_pass(Row& row, T factor, const Visit& visit) const {
    pass(row, [&](const T* x, std::int64_t start, std::int64_t count) {
      if (factor != 1)
        vectors_.map(Function::scale_twice, row.loaded.data(), x, nullptr, count, factor, 1);
      visit(factor != 1 ? row.loaded.data() : x, start, count);
    });
  }

  struct Moments {
    T rough_mean;
    double mean_error, variance;
  };

  /// The deviations from a rough mean give its error and the variance, with no cancellation.
  [[gnu::always_inline]] Moments moments(Row& row, T factor) const {
    const double share = 1 / static_cast<double>(length_);
    double sum = 0;
    if (!is_rms_) {
      scaled_pass(row, factor, [&](const T* x, std::int64_t, std::int64_t count) {
        sum += vectors_.fold(Function::add, x, count);
      });
    }
    const auto rough = static_cast<T>(sum * share);
    double error = 0;
    double squares = 0;
    scaled_pass(row, factor, [&](const T* x, std::int64_t, std::int64_t count) {
      const auto [differences, their_squares] = vectors_.deviations(x, count, rough);
      if (!is_rms_) error += differences * share;
      squares += their_squares;
    });
    return {rough, error, std::max(squares * share - error * error, 0.0)};
  }

  /// A row whose squares overflow or underflow in `T` is scaled to where they do not.
  void layer_norm(Row& row) const {
    constexpr T step = std::is_same_v<T, float> ? 0x1p80 : 0x1p600;
    constexpr double least = std::is_same_v<T, float> ? 0x1p-100 : 0x1p-900;
    const double epsilon = row.launch.scalars[0].value.f64;
    const Moments found = moments(row, 1);
    if (std::isfinite(found.variance) && found.variance + epsilon >= least) [[likely]]
      return write_normalised(row, 1, found, 1 / std::sqrt(found.variance + epsilon));
    const bool has_room = std::abs(found.rough_mean) < 1;
    const T factor = !std::isfinite(found.variance) ? 1 / step : has_room ? step : 1;
    const Moments scaled = moments(row, factor);
    double scale = 1 / std::sqrt(scaled.variance + epsilon * factor * factor);
    if (epsilon > 0) scale = std::min<double>(scale, std::numeric_limits<T>::max());
    write_normalised(row, factor, scaled, scale);
  }

  [[gnu::always_inline]] void write_normalised(Row& row, T factor, const Moments& found,
                                               double scale) const {
    scaled_pass(row, factor, [&](const T* x, std::int64_t start, std::int64_t count) {
      const auto affine = [&](std::size_t i, Tile<T>& tile) {
        return affine_[i] ? affine_[i]->read(pointer(row.launch.inputs[1 + i]),
                                             start * affine_[i]->stride(), count, tile)
                          : nullptr;
      };
      vectors_.normalise(target(row, start), x, affine(0, row.weight), affine(1, row.bias), count,
                         found.rough_mean, static_cast<T>(found.mean_error), static_cast<T>(scale));
      store(row, start, count);
    });
  }

  const Vectors<T>& vectors_ = simd().of<T>();
  int threads_;
  bool is_rms_;  ///< `rms_norm` is a layer norm that takes the mean for 0.
  OpId id_;
  bool has_out_;
  std::int64_t length_;
  sdk::Loop<2> rows_;  ///< The input, then the output that has its shape.
  RunAccess<T> x_, out_, loss_;
  Layout labels_;
  std::array<std::optional<RunAccess<T>>, 2> affine_;  ///< The weight and the bias.
};

}  // namespace

std::unique_ptr<Kernel> prepare_rows(const CPUContext& context, sdk::Op& op) {
  return make_for<RowKernel>(op.input().dtype, context, op);
}

}  // namespace backplane::cpu
