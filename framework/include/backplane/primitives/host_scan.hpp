#pragma once

#include <backplane/device_context.hpp>
#include <backplane/primitives/calls.hpp>
#include <backplane/primitives/elements.hpp>
#include <backplane/primitives/folds.hpp>

namespace backplane::primitives::detail {

/// Keeps its running results in `T`, which for any float is double.
template <class T>
class HostScan final : public Kernel {
 public:
  HostScan(const Processor& processor, const ScanCall& call)
      : processor_(processor),
        rows_(call.x),
        walk_(call.x.shape, rows_.axes, {call.out.strides, call.x.strides}),
        out_(processor, walk_, 0, call.out.dtype, dtype_of<T>),
        x_(processor, walk_, 1, call.x.dtype, dtype_of<T>),
        combine_(processor.step(opcode_of_fold(call.kind), dtype_of<T>)),
        scan_(with_fold<T>(call.kind,
                           []<class Function>(Function) { return &scan_rows<Function>; })) {
    if (call.kind == BP_REDUCE_SUM && call.out.dtype == DType::f32 && call.x.dtype == DType::f32 &&
        walk_.is_flat(0) && walk_.is_flat(1))
      running_sums_ = processor.running_sums();
  }

  void launch(bp_queue /*queue*/, const bp_launch& launch) override {
    std::byte* out = pointer_to(launch.outputs[0]);
    std::byte* x = pointer_to(launch.inputs[0]);
    share_out(processor_, shares_for(processor_, rows_.count, 2 * rows_.length), rows_.count,
              [&](int, std::int64_t begin, std::int64_t end) {
                rows_.go_together ? scan_across(out, x, begin, end)
                                  : scan_along(out, x, begin, end);
              });
  }

 private:
  /// `before` is the result so far, or null at the start of a row. Four results depend on it at a
  /// time, since a chain of single steps would leave the processor waiting.
  template <class Function>
  static void scan(T* __restrict out, const T* __restrict x, std::int64_t count, const T* before) {
    const Function combine{};
    T total = out[0] = before != nullptr ? combine(*before, x[0]) : x[0];
    std::int64_t i = 1;
    for (; i + 4 <= count; i += 4) {
      const T two = combine(x[i], x[i + 1]);
      const T three = combine(two, x[i + 2]);
      out[i] = combine(total, x[i]);
      out[i + 1] = combine(total, two);
      out[i + 2] = combine(total, three);
      total = out[i + 3] = combine(total, combine(three, x[i + 3]));
    }
    for (; i < count; ++i) total = out[i] = combine(total, x[i]);
  }

  /// Scans each `length` elements of `count` on their own.
  template <class Function>
  static void scan_rows(T* __restrict out, const T* __restrict x, std::int64_t count,
                        std::int64_t length, const T* before) {
    for (std::int64_t row = 0; row < count; row += length)
      scan<Function>(out + row, x + row, std::min(length, count), before);
  }

  /// Tiles are cut at the same places in each row, so a row's sums do not depend on its share.
  void scan_along(std::byte* out, std::byte* x, std::int64_t begin, std::int64_t end) const {
    const std::int64_t length = rows_.length;
    if (running_sums_ != nullptr) {
      return running_sums_(reinterpret_cast<float*>(out) + begin * length,
                           reinterpret_cast<float*>(x) + begin * length, end - begin, length);
    }
    const std::int64_t whole_rows = tile_length / length * length;
    Tile tile;
    Tile results;
    T total{};
    for (std::int64_t at = begin * length, element = 0; at < end * length;) {
      const Span span(walk_, at,
                      whole_rows > 0 ? std::min(whole_rows, end * length - at)
                                     : std::min(tile_length, length - element));
      const auto* values = static_cast<const T*>(x_.read(x, span, tile));
      scan_(results.as<T>(), values, span.count, length, element > 0 ? &total : nullptr);
      total = results.as<T>()[span.count - 1];
      out_.write(out, span, &results);
      at += span.count;
      element = whole_rows > 0 || element + span.count == length ? 0 : element + span.count;
    }
  }

  void scan_across(std::byte* out, std::byte* x, std::int64_t begin, std::int64_t end) const {
    Tile tile;
    Tile totals;
    for (std::int64_t row = begin; row < end; row += tile_length) {
      for (std::int64_t element = 0; element < rows_.length; ++element) {
        const Span span(walk_, element * rows_.count + row, std::min(end - row, tile_length));
        const void* values = x_.read(x, span, tile);
        if (element == 0) std::memcpy(&totals, values, span.count * sizeof(T));
        if (element > 0) combine_(&totals, &totals, values, {}, span.count);
        out_.write(out, span, &totals);
      }
    }
  }

  const Processor& processor_;
  Rows rows_;
  Walk walk_;
  Sink out_;
  Source x_;
  Step combine_;
  void (*scan_)(T* out, const T* x, std::int64_t count, std::int64_t length, const T* before);
  RunningSums running_sums_ = nullptr;
};

}  // namespace backplane::primitives::detail
