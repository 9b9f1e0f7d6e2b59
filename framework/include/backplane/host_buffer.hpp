#pragma once

#include <backplane/handle.hpp>
#include <cstddef>
#include <cstdint>
#include <span>

namespace backplane {

/// Host memory that its device's streams copy asynchronously: pinned, where the backend can pin.
/// It stays alive until those copies are done.
class BACKPLANE_API HostBuffer : public detail::Handle<HostBuffer> {
 public:
  std::byte* data() const;
  std::uint64_t size() const;
  /// A part of this buffer, which shares its memory and keeps it alive.
  HostBuffer slice(std::uint64_t offset, std::uint64_t bytes) const;

  /// The whole elements that it holds. Throws `invalid_argument` if a slice is misaligned for `T`.
  template <class T>
  std::span<T> as() const {
    return {static_cast<T*>(aligned_data(alignof(T))), size() / sizeof(T)};
  }

 private:
  void* aligned_data(std::size_t alignment) const;
};

}  // namespace backplane
