#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>

namespace backplane {

/// A C++ type as `Stream::copy_items` needs to know it.
struct ItemType {
  template <class T>
  static constexpr ItemType of() {
    if constexpr (std::is_trivially_copyable_v<T>) {
      return {sizeof(T), alignof(T), nullptr};
    } else {
      return {sizeof(T), alignof(T), [](void* dst, const void* src, std::size_t count) {
                std::copy_n(static_cast<const T*>(src), count, static_cast<T*>(dst));
              }};
    }
  }

  std::size_t size, alignment;
  /// Assigns to objects that exist already. Null if copying the bytes will do.
  void (*assign)(void* dst, const void* src, std::size_t count);
};

}  // namespace backplane
