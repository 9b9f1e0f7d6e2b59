/// Runs a program on host memory. Each action goes over a whole tile, so finding out what to do
/// costs little beside doing it.
#pragma once

#include <backplane/primitives/schedule.hpp>
#include <memory>

namespace backplane::primitives::detail {

/// One thread's run through some of a launch. It borrows all that it is given.
class Interpreter {
 public:
  Interpreter(const ProgramCall& call, const Walk& walk, const Schedule& schedule,
              const bp_launch& launch)
      : call_(call), walk_(walk), schedule_(schedule), launch_(launch) {
    slot_bytes_ = (std::min(walk.count, tile_length) + 15) / 16 * 16 * schedule.widest;
    const std::size_t slots = schedule.slot_count;
    if (const std::size_t bytes = slots * (slot_bytes_ + sizeof(void*));
        bytes > sizeof(on_stack_)) {
      on_heap_ = std::make_unique_for_overwrite<Tile[]>(bytes / sizeof(Tile) + 1);
      tiles_ = on_heap_[0].bytes;
    }
    values_ = reinterpret_cast<void**>(tiles_ + slots * slot_bytes_);
    if (walk.count > 0 && !schedule.once.empty())
      take(schedule.once, Span(walk, 0, std::min(walk.count, tile_length)));
  }

  /// Runs the program on up to a tile of positions. Without outputs, that gives its results.
  const void* run(std::int64_t position, std::int64_t count) {
    take(schedule_.each_tile, Span(walk_, position, count));
    return values_[schedule_.result_slot];
  }

  /// The length of the tile that starts there. It ends with a long run of the innermost loop, so
  /// that operands can be used in place.
  std::int64_t next_length(std::int64_t position, std::int64_t end) const {
    if (!schedule_.needs_tiles) return end - position;
    const std::int64_t length = std::min(end - position, tile_length);
    const std::int64_t inner = walk_.sizes.back();
    if (walk_.sizes.size() == 1 || schedule_.is_flat || inner < tile_length / 4) return length;
    return std::min(length, inner - position % inner);
  }

 private:
  void take(const std::vector<Action>& actions, const Span& span) {
    for (const Action& action : actions) {
      void* result = tiles_ + action.slot * slot_bytes_;
      const std::size_t* arguments = action.arguments.data();
      switch (action.kind) {
        case Action::compute:
          result = place_of(action, result, span);
          action.step(result, values_[arguments[0]], values_[arguments[1]], values_[arguments[2]],
                      span.count);
          break;
        case Action::linked: result = place_of(action, result, span); break;
        case Action::chain: schedule_.chain(action.links, values_, span.count); continue;
        case Action::absorbed: continue;
        case Action::read: result = read(action, result, span); break;
        case Action::count:
          write_offsets(static_cast<std::int64_t*>(result), span, action.walked);
          break;
        case Action::load:
          result = place_of(action, result, span);
          with_bits(action.dtype, [&]<class T>(T) { load(action, static_cast<T*>(result), span); });
          break;
        case Action::scalar:
          fill(result, action.dtype, bits_of(launch_.scalars[action.number], action.dtype),
               span.count);
          break;
        case Action::constant: fill(result, action.dtype, action.number, span.count); break;
        case Action::write: write(action, span); continue;
        case Action::prefetch_in: action.memory.prefetch(input(action), span); continue;
        case Action::prefetch_out: action.memory.prefetch(output(action), span); continue;
      }
      values_[action.slot] = result;
    }
  }

  std::byte* input(const Action& action) const { return pointer_to(launch_.inputs[action.number]); }
  std::byte* output(const Action& action) const {
    return pointer_to(launch_.outputs[action.output]);
  }

  void* place_of(const Action& action, void* tile, const Span& span) const {
    void* place = action.is_direct ? action.memory.in_place(output(action), span) : nullptr;
    return place != nullptr ? place : tile;
  }

  void* read(const Action& action, void* tile, const Span& span) const {
    std::byte* data = input(action);
    if (std::byte* place = action.is_direct ? action.memory.in_place(data, span) : nullptr)
      return place;
    action.memory.gather(tile, data, span);
    return tile;
  }

  void write(const Action& action, const Span& span) const {
    const void* value = values_[action.arguments[0]];
    std::byte* place = action.memory.in_place(output(action), span);
    if (place == nullptr) return action.memory.spread(output(action), value, span);
    if (place != value) std::memcpy(place, value, span.count * size_of(action.dtype));
  }

  template <class T>
  void load(const Action& action, T* out, const Span& span) const {
    const Layout& table = call_.inputs[action.number];
    const Dims& axes = action.axes;
    if (axes.size() == 1 && table.strides[axes[0]] == 1 && span.inner_stride(action.walked) == 0)
      load_runs<T, true>(action, out, span);
    else
      load_runs<T, false>(action, out, span);
    for (std::int64_t i = 0; table.dtype == DType::boolean && i < span.count; ++i)
      out[i] = out[i] != 0;
  }

  /// With `FromRow`, each run of the walk picks from one contiguous row of the table.
  template <class T, bool FromRow>
  [[gnu::noinline]] void load_runs(const Action& action, T* out, const Span& span) const {
    const Layout& table = call_.inputs[action.number];
    const auto* elements = reinterpret_cast<const T*>(input(action));
    const std::size_t rank = FromRow ? 1 : action.axes.size();
    const std::int64_t step = FromRow ? 0 : span.inner_stride(action.walked);
    std::array<const std::uint64_t*, max_rank> along;
    std::array<std::uint64_t, max_rank> sizes, strides;
    for (std::size_t k = 0; k < rank; ++k) {
      along[k] = static_cast<const std::uint64_t*>(values_[action.arguments[k]]);
      sizes[k] = table.shape[action.axes[k]];
      strides[k] = FromRow ? 1 : table.strides[action.axes[k]];
    }
    span.for_each_run(
        action.walked, [&](std::int64_t start, std::int64_t done, std::int64_t length) {
          const auto load_one = [&](std::int64_t i) __attribute__((always_inline)) {
            std::uint64_t offset = start + (i - done) * step;
            std::size_t k = 0;
            for (; k < rank && along[k][i] < sizes[k]; ++k) offset += along[k][i] * strides[k];
            out[i] = __builtin_expect(k == rank, 1) ? elements[offset] : missing<T>(action, i, k);
          };
          std::int64_t i = done;
          for (; FromRow && i + 8 <= done + length; i += 8) {
            // Short rows usually follow each other, but are read in an order that hides it.
            __builtin_prefetch(elements + start + (i - done) + 2 * tile_length);
            __builtin_prefetch(along[0] + i + tile_length);
            __builtin_prefetch(out + i + 2 * tile_length);
#pragma GCC unroll 8
            for (std::int64_t k = 0; k < 8; ++k) load_one(i + k);
          }
          for (; i < done + length; ++i) load_one(i);
        });
  }

  /// The value at a position whose index number `k` is out of range.
  template <class T>
  T missing(const Action& action, std::int64_t i, std::size_t k) const {
    if (action.arguments.size() > action.axes.size())
      return static_cast<const T*>(values_[action.arguments.back()])[i];
    throw out_of_range(call_.origin,
                       static_cast<const std::int64_t*>(values_[action.arguments[k]])[i],
                       call_.inputs[action.number].shape[action.axes[k]]);
  }

  const ProgramCall& call_;
  const Walk& walk_;
  const Schedule& schedule_;
  const bp_launch& launch_;
  alignas(64) std::byte on_stack_[24 << 10];
  std::unique_ptr<Tile[]> on_heap_;
  std::byte* tiles_ = on_stack_;
  std::size_t slot_bytes_;
  void** values_;  ///< Where each slot's values are: in its tile, or in an operand.
};

}  // namespace backplane::primitives::detail
