#pragma once

#include <backplane/device_context.hpp>
#include <backplane/primitives/calls.hpp>
#include <backplane/primitives/elements.hpp>
#include <backplane/primitives/folds.hpp>

namespace backplane::primitives::detail {

/// Each row is one thread's, which takes its elements in order.
class HostScatter final : public Kernel {
 public:
  HostScatter(const Processor& processor, ScatterCall call)
      : processor_(processor),
        call_(std::move(call)),
        rows_(call_.values),
        walk_(call_.values.shape, rows_.axes,
              {starts_of_rows(call_.out), call_.indices.strides, call_.values.strides}),
        indices_(processor, walk_, 1, call_.indices.dtype, DType::i64),
        values_(processor, walk_, 2, call_.values.dtype, call_.out.dtype),
        put_(choose(call_.out.dtype, call_.combine)) {}

  void launch(bp_queue /*queue*/, const bp_launch& launch) override {
    const auto scatter = [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t at = begin; at < end; at += tile_length) {
        const Span span(walk_, at, std::min(end - at, tile_length));
        Tile indices;
        Tile values;
        const void* places = indices_.read(pointer_to(launch.inputs[0]), span, indices);
        put_(call_, span, pointer_to(launch.outputs[0]), places,
             values_.read(pointer_to(launch.inputs[1]), span, values));
      }
    };
    share_out(processor_, shares_for(processor_, rows_.count, 4 * rows_.length), rows_.count,
              [&](int, std::int64_t begin, std::int64_t end) {
                if (!rows_.go_together) return scatter(begin * rows_.length, end * rows_.length);
                for (std::int64_t element = 0; element < rows_.length; ++element)
                  scatter(element * rows_.count + begin, element * rows_.count + end);
              });
  }

 private:
  using Put = void (*)(const ScatterCall& call, const Span& span, std::byte* out,
                       const void* indices, const void* values);

  static Dims starts_of_rows(Layout out) {
    out.strides[out.rank() - 1] = 0;
    return out.strides;
  }

  /// `Function` combines two values in `Computed`.
  template <class T, class Computed, class Function>
  static void put(const ScatterCall& call, const Span& span, std::byte* out, const void* indices,
                  const void* values) {
    const std::int64_t size = call.out.shape.back();
    const std::int64_t stride = call.out.strides.back();
    const std::int64_t row_stride = span.inner_stride(0);
    const auto* places = static_cast<const std::int64_t*>(indices);
    auto* elements = reinterpret_cast<Stored<T>*>(out);
    span.for_each_run(0, [=, &call](std::int64_t row, std::int64_t done, std::int64_t length) {
      const auto put_one = [&](std::int64_t i, std::int64_t start, std::int64_t step)
          __attribute__((always_inline)) {
        if (static_cast<std::uint64_t>(places[i]) >= static_cast<std::uint64_t>(size)) [[unlikely]]
          return miss(call, places[i]);
        Stored<T>& element = elements[start + places[i] * step];
        element = cast<T>(Function{}(cast<Computed>(element),
                                     cast<Computed>(static_cast<const Stored<T>*>(values)[i])));
      };
      std::int64_t i = done;
      if (sizeof(T) >= 4 && row_stride == 0 && stride == 1) {
        for (; i + 8 <= done + length; i += 8) {
          __builtin_prefetch(places + i + tile_length);
#pragma GCC unroll 8
          for (std::int64_t k = 0; k < 8; ++k) put_one(i + k, row, 1);
        }
      }
      for (; i < done + length; ++i, row += row_stride) put_one(i, row, stride);
    });
  }

  [[gnu::cold, gnu::noinline]] static void miss(const ScatterCall& call, std::int64_t index) {
    if (!call.drop) throw out_of_range(call.origin, index, call.out.shape.back());
  }

  static Put choose(DType dtype, int combine) {
    if (combine == BP_COMBINE_REPLACE) {
      return with_bits(dtype, []<class T>(T) -> Put {
        return put<T, T, decltype([](T /*old*/, T value) { return value; })>;
      });
    }
    static_assert(BP_COMBINE_MAX - BP_COMBINE_ADD == BP_REDUCE_MAX - BP_REDUCE_SUM);
    return with_type(dtype, [&]<class T>(T) {
      using Computed = std::conditional_t<(sizeof(T) >= 4), T,
                                          std::conditional_t<std::is_class_v<T>, float, int>>;
      return with_fold<Computed>(combine - BP_COMBINE_ADD, []<class Function>(Function) -> Put {
        return put<T, Computed, Function>;
      });
    });
  }

  const Processor& processor_;
  ScatterCall call_;
  Rows rows_;
  Walk walk_;  ///< The start of a row of the output, the indices, and the values.
  Source indices_, values_;
  Put put_;
};

}  // namespace backplane::primitives::detail
