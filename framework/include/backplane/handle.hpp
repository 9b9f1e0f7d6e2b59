#pragma once

#include <backplane/export.hpp>
#include <utility>

namespace backplane::detail {

class Object;
struct Access;

BACKPLANE_API void retain(Object* object) noexcept;
BACKPLANE_API void release(Object* object) noexcept;

/// The base of every handle: one counted pointer. Handles are cheap to copy, may be used from any
/// thread, and keep alive what they need. Using an empty one throws `invalid_argument`.
template <class Derived>
class Handle {
 public:
  Handle() = default;
  Handle(const Handle& other) noexcept : object_(other.object_) {
    if (object_ != nullptr) retain(object_);
  }
  Handle(Handle&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Handle& operator=(Handle other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Handle() {
    if (object_ != nullptr) release(object_);
  }

  /// False for a handle that was default-constructed or moved from.
  explicit operator bool() const noexcept { return object_ != nullptr; }
  /// Whether both are handles to one thing.
  bool operator==(const Handle&) const = default;

 private:
  friend struct Access;
  Object* object_ = nullptr;
};

}  // namespace backplane::detail
