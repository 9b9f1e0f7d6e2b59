#pragma once

#include <backplane/device_context.hpp>
#include <backplane/primitives/folds.hpp>
#include <backplane/primitives/interpreter.hpp>

namespace backplane::primitives::detail {

/// Folds a program's values of type `T`. How the work is cut depends on the shapes alone, so that
/// every thread count gives the same bits.
template <class T>
class HostReduce final : public Kernel {
 public:
  HostReduce(const Processor& processor, ReduceCall call)
      : processor_(processor),
        call_(std::move(call)),
        kind_(call_.kind == BP_REDUCE_ARGMIN   ? BP_REDUCE_MIN
              : call_.kind == BP_REDUCE_ARGMAX ? BP_REDUCE_MAX
                                               : call_.kind),
        walk_(choose_order()),
        schedule_(processor, call_, walk_, 0),
        out_walk_(call_.shape, call_.kept, {call_.outputs[0].strides}),
        out_(processor, out_walk_, 0, call_.outputs[0].dtype,
             call_.gives_position() ? DType::i64 : dtype_of<T>),
        combine_(processor.step(opcode_of_fold(kind_), dtype_of<T>)),
        fold_(processor.fold(kind_, dtype_of<T>)) {
    if (fold_ == nullptr)
      fold_ = with_fold<T>(kind_, []<class Function>(Function) -> Fold { return fold<Function>; });
    // Many outputs are shared out as they are. Few have their elements cut into parts.
    if (outputs_ <= (across_ ? 2 * tile_length : 16))
      parts_ = std::clamp<std::int64_t>(std::min(walk_.count >> 15, length_ / 64), 1, 32);
  }

  std::uint64_t scratch_bytes() const override {
    return parts_ > 1 ? parts_ * outputs_ * sizeof(Total) : 0;
  }

  void launch(bp_queue /*queue*/, const bp_launch& launch) override {
    auto* parts = reinterpret_cast<Total*>(pointer_to(launch.scratch));
    const std::int64_t items = parts_ > 1 ? parts_ : outputs_;
    const int shares = shares_for(processor_, items, walk_.count / items * schedule_.cost + 1);
    share_out(processor_, shares, items, [&](int, std::int64_t begin, std::int64_t end) {
      Interpreter interpreter(call_, walk_, schedule_, launch);
      for (std::int64_t part = begin; parts_ > 1 && part < end; ++part) {
        for (std::int64_t first = 0; first < outputs_; first += tile_length) {
          reduce(interpreter, {parts + part * outputs_ + first, batch(first, outputs_)}, first,
                 length_ / parts_ * part,
                 part + 1 < parts_ ? length_ / parts_ * (part + 1) : length_);
        }
      }
      for (std::int64_t first = begin; parts_ == 1 && first < end; first += tile_length) {
        std::array<Total, tile_length> totals;
        reduce(interpreter, {totals.data(), batch(first, end)}, first, 0, length_);
        write(launch, {totals.data(), batch(first, end)}, first);
      }
    });
    if (parts_ == 1) return;
    for (std::int64_t i = outputs_; i < parts_ * outputs_; ++i)
      merge(parts[i % outputs_], parts[i].value + parts[i].error, parts[i].position);
    for (std::int64_t first = 0; first < outputs_; first += tile_length)
      write(launch, {parts + first, batch(first, outputs_)}, first);
  }

 private:
  using Wide = std::conditional_t<std::is_floating_point_v<T>, double, T>;
  /// The result of one output over some of its elements.
  struct Total {
    Wide value;
    Wide error;             ///< What a sum of floats has lost to rounding.
    std::int64_t position;  ///< Of an extreme; -1 before the first element.
  };

  static std::size_t batch(std::int64_t first, std::int64_t end) {
    return std::min(end - first, tile_length);
  }

  /// With eight running results, which keeps the processor busy and the rounding small.
  template <class Function>
  static void fold(void* result, const void* data, std::int64_t count) {
    const auto* values = static_cast<const T*>(data);
    T total = values[0];
    std::int64_t i = 1;
    if (std::array<T, 8> lanes; count >= 16) {
      std::copy_n(values, 8, lanes.data());
      for (i = 8; i + 8 <= count; i += 8) {
        for (int k = 0; k < 8; ++k) lanes[k] = Function{}(lanes[k], values[i + k]);
      }
      total = lanes[0];
      for (int k = 1; k < 8; ++k) total = Function{}(total, lanes[k]);
    }
    for (; i < count; ++i) total = Function{}(total, values[i]);
    *static_cast<T*>(result) = total;
  }

  Walk choose_order() {
    const Dims strides = leading_strides(call_);
    call_.kept = in_memory_order(call_.kept, call_.outputs[0].strides);
    if (!call_.gives_position()) call_.folded = in_memory_order(call_.folded, strides);
    for (const std::int64_t axis : call_.kept) outputs_ *= call_.shape[axis];
    for (const std::int64_t axis : call_.folded) length_ *= call_.shape[axis];
    across_ =
        outputs_ >= 16 && (length_ < 16 || least_stride(call_.shape, strides, call_.kept) <
                                               least_stride(call_.shape, strides, call_.folded));
    return {call_.shape,
            across_ ? joined(call_.folded, call_.kept) : joined(call_.kept, call_.folded),
            walked_strides(call_, {})};
  }

  bool beats(Wide later, const Total& total) const {
    if (total.position < 0) return true;
    return !std::isnan(total.value) &&
           (kind_ == BP_REDUCE_MAX ? !(later <= total.value) : !(later >= total.value));
  }

  void merge(Total& total, Wide value, std::int64_t position) const {
    if (kind_ == BP_REDUCE_SUM) {
      const auto sum = static_cast<Wide>(static_cast<Wrapping<Wide>>(total.value) + value);
      if constexpr (std::is_same_v<T, double>) {
        const double taken = sum - total.value;
        if (std::isfinite(sum)) total.error += (total.value - (sum - taken)) + (value - taken);
      }
      total.value = sum;
    } else if (kind_ == BP_REDUCE_PROD) {
      total.value = static_cast<Wide>(static_cast<Wrapping<Wide>>(total.value) * value);
    } else if (beats(value, total)) {
      total = {value, 0, position};
    }
  }

  /// Folds the elements [from, to) of the outputs from `first` on.
  void reduce(Interpreter& interpreter, std::span<Total> totals, std::int64_t first,
              std::int64_t from, std::int64_t to) const {
    std::ranges::fill(totals, Total{static_cast<Wide>(kind_ == BP_REDUCE_PROD ? 1 : 0), 0, -1});
    if (across_) return reduce_across(interpreter, totals, first, from, to);
    // Whole rows follow each other in the walk, so short ones share a tile.
    const std::int64_t rows = to - from == length_ ? std::ssize(totals) : 1;
    for (std::int64_t row = 0; row < std::ssize(totals); row += rows) {
      const std::int64_t start = (first + row) * length_;
      reduce_along(interpreter, &totals[row], start + from, start + (rows - 1) * length_ + to,
                   from);
    }
  }

  /// Each tile has consecutive elements of one output, or of a few.
  void reduce_along(Interpreter& interpreter, Total* total, std::int64_t at, std::int64_t end,
                    std::int64_t element) const {
    while (at < end) {
      std::int64_t length = interpreter.next_length(at, end);
      // No tile takes only the start of a later row, so a row's cuts do not depend on its share.
      if (element + length > length_) length -= (element + length) % length_;
      const auto* values = static_cast<const T*>(interpreter.run(at, length));
      at += length;
      for (const T* last = values + length; values < last;) {
        const std::int64_t count = std::min(last - values, length_ - element);
        T value;
        fold_(&value, values, count);
        const auto is_it = [value](T other) { return other == value || std::isnan(other); };
        const bool searches = call_.gives_position() && beats(value, *total);
        merge(*total, value, element + (searches ? std::find_if(values, last, is_it) - values : 0));
        values += count;
        element += count;
        if (element < length_) continue;
        element = 0;
        ++total;
      }
    }
  }

  /// Each tile has one element of each output. A few at a time are folded in `T`.
  void reduce_across(Interpreter& interpreter, std::span<Total> totals, std::int64_t first,
                     std::int64_t from, std::int64_t to) const {
    const std::int64_t width = std::ssize(totals);
    const std::int64_t together = call_.gives_position() ? 1 : 16;
    for (std::int64_t element = from; element < to; element += together) {
      Tile folded;
      std::memcpy(&folded, interpreter.run(element * outputs_ + first, width), width * sizeof(T));
      for (std::int64_t next = element + 1; next < std::min(element + together, to); ++next)
        combine_(&folded, &folded, interpreter.run(next * outputs_ + first, width), {}, width);
      for (std::int64_t i = 0; i < width; ++i) merge(totals[i], folded.as<T>()[i], element);
    }
  }

  void write(const bp_launch& launch, std::span<const Total> totals, std::int64_t first) const {
    Tile results;
    for (std::size_t i = 0; i < totals.size(); ++i) {
      const Total& total = totals[i];
      if (call_.gives_position()) {
        results.as<std::int64_t>()[i] = total.position;
      } else {
        results.as<T>()[i] =
            static_cast<T>(total.error != 0 ? total.value + total.error : total.value);
      }
    }
    out_.write(pointer_to(launch.outputs[0]), Span(out_walk_, first, std::ssize(totals)), &results);
  }

  const Processor& processor_;
  ReduceCall call_;
  int kind_;  ///< Up to max.
  std::int64_t outputs_ = 1;
  std::int64_t length_ = 1;  ///< The elements of each output.
  bool across_ = false;      ///< The outputs are the walk's inner loops.
  std::int64_t parts_ = 1;
  Walk walk_;
  Schedule schedule_;
  Walk out_walk_;
  Sink out_;
  Step combine_;
  Fold fold_;
};

}  // namespace backplane::primitives::detail
