#pragma once

#include <backplane/device_context.hpp>
#include <backplane/primitives/calls.hpp>
#include <backplane/primitives/elements.hpp>
#include <numeric>

namespace backplane::primitives::detail {

/// Sorts items that have an element's key in their high half and its index in the low one. A key is
/// an unsigned integer that is ordered as the element is, so no two items tie.
template <class Key, class Item>
class HostSort final : public Kernel {
 public:
  HostSort(const Processor& processor, const SortCall& call)
      : processor_(processor),
        call_(call),
        length_(call.x.shape.back()),
        rows_(call.x.shape, first_axes(call.x.rank() - 1),
              {call.x.strides, call.values.value_or(call.x).strides,
               call.indices.value_or(call.x).strides}),
        row_({length_}, {0}, {{call.x.strides.back()}}),
        x_(processor, row_, 0, call.x.dtype, compared_as(call.x.dtype)),
        shares_(shares_for(processor, rows_.count, 8 * length_)),
        selects_(call.kept <= length_ / 4),
        room_(selects_ ? std::min(length_, 2 * call.kept + 16) : length_) {}

  std::uint64_t scratch_bytes() const override { return shares_ * 2 * room_ * sizeof(Item); }

  void launch(bp_queue /*queue*/, const bp_launch& launch) override {
    share_out(
        processor_, shares_, rows_.count, [&](int share, std::int64_t begin, std::int64_t end) {
          Item* items = reinterpret_cast<Item*>(pointer_to(launch.scratch)) + share * 2 * room_;
          for (std::int64_t row = begin; row < end; ++row) {
            const Span at(rows_, row, 1);
            std::byte* x = pointer_to(launch.inputs[0]) + at.offset(0) * size_of(call_.x.dtype);
            write(launch, at, x, sorted(items, collect(items, x), items + room_));
          }
        });
  }

 private:
  static constexpr int key_bits = sizeof(Key) * 8;
  static constexpr Key sign = Key{1} << (key_bits - 1);

  static DType compared_as(DType dtype) {
    return sizeof(Key) == 4 ? computed_in(dtype) : accumulator_of(dtype, DType::f64);
  }

  void make_keys(Key* keys, const void* elements, std::int64_t count) const {
    const DType dtype = compared_as(call_.x.dtype);
    const Key flip = call_.descending ? ~Key{0} : 0;
    constexpr auto infinity = static_cast<Key>(sizeof(Key) == 4 ? 0x7f800000 : 0x7ffULL << 52);
    std::memmove(keys, elements, count * sizeof(Key));
    if (!is_floating(dtype)) {
      const Key change = is_signed_integer(dtype) ? flip ^ sign : flip;
      for (std::int64_t i = 0; i < count; ++i) keys[i] ^= change;
      return;
    }
    for (std::int64_t i = 0; i < count; ++i) {
      const Key magnitude = keys[i] & ~sign;
      const Key key = keys[i] >= sign ? sign - magnitude : sign + magnitude;
      keys[i] = (magnitude > infinity ? ~Key{0} : key) ^ flip;
    }
  }

  /// Gives how many items it has kept: all, or for a short output just as many as that has.
  std::int64_t collect(Item* items, std::byte* x) const {
    std::int64_t count = 0;
    Item limit = ~Item{0};
    const auto keep_the_best = [&] {
      std::nth_element(items, items + call_.kept - 1, items + count);
      count = call_.kept;
      limit = items[count - 1];
    };
    for (std::int64_t first = 0; first < length_; first += tile_length) {
      const Span span(row_, first, std::min(length_ - first, tile_length));
      Tile keys;
      make_keys(keys.as<Key>(), x_.read(x, span, keys), span.count);
      for (std::int64_t i = 0; i < span.count; ++i) {
        const Item item = Item{keys.as<Key>()[i]} << key_bits | static_cast<Key>(first + i);
        items[count] = item;
        count += item < limit ? 1 : 0;
        if (count == room_ && selects_) keep_the_best();
      }
    }
    if (selects_ && count > call_.kept) keep_the_best();
    return count;
  }

  /// The result is in `items` or in `spare`.
  const Item* sorted(Item* items, std::int64_t count, Item* spare) const {
    // A radix sort takes the keys alone, so it needs the items in the order of their indices.
    if (selects_ || count < 16 * static_cast<std::int64_t>(sizeof(Key))) {
      std::sort(items, items + count);
      return items;
    }
    std::array<std::array<std::int64_t, 256>, sizeof(Key)> starts{};
    const auto digit = [](Item item, std::size_t place) {
      return static_cast<std::uint8_t>(item >> (key_bits + 8 * place));
    };
    for (std::int64_t i = 0; i < count; ++i) {
      for (std::size_t place = 0; place < sizeof(Key); ++place)
        ++starts[place][digit(items[i], place)];
    }
    for (std::size_t place = 0; place < sizeof(Key); ++place) {
      auto& next = starts[place];
      if (next[digit(items[0], place)] == count) continue;
      std::exclusive_scan(next.begin(), next.end(), next.begin(), std::int64_t{0});
      for (std::int64_t i = 0; i < count; ++i) spare[next[digit(items[i], place)]++] = items[i];
      std::swap(items, spare);
    }
    return items;
  }

  void write(const bp_launch& launch, const Span& row, const std::byte* x,
             const Item* items) const {
    const auto index = [items](std::int64_t i) {
      return static_cast<std::int64_t>(static_cast<Key>(items[i]));
    };
    const std::int64_t kept = call_.kept;
    if (call_.indices) {
      auto* out = reinterpret_cast<std::int64_t*>(pointer_to(launch.outputs[1])) + row.offset(2);
      const std::int64_t stride = call_.indices->strides.back();
      for (std::int64_t i = 0; i < kept; ++i) out[i * stride] = index(i);
    }
    if (!call_.values) return;
    with_bits(call_.x.dtype, [&]<class T>(T) {
      T* out = reinterpret_cast<T*>(pointer_to(launch.outputs[0])) + row.offset(1);
      const std::int64_t stride = call_.values->strides.back();
      const std::int64_t x_stride = call_.x.strides.back();
      for (std::int64_t i = 0; i < kept; ++i)
        out[i * stride] = reinterpret_cast<const T*>(x)[index(i) * x_stride];
    });
  }

  const Processor& processor_;
  SortCall call_;
  std::int64_t length_;
  Walk rows_;  ///< The starts of the rows of x, the values and the indices.
  Walk row_;
  Source x_;
  int shares_;
  bool selects_;       ///< Few items are wanted, so the others are dropped as they are met.
  std::int64_t room_;  ///< For items.
};

}  // namespace backplane::primitives::detail
