#pragma once

#include <atomic>
#include <backplane/handle.hpp>
#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <cstdint>

#include "core/process.hpp"

namespace backplane::detail {

template <class T>
using Ref = boost::intrusive_ptr<T>;

/// What a handle points to. A part of something larger, such as a device's stream, counts its
/// references on that owner, so each keeps the other alive without a cycle.
class Object {
 public:
  Object() = default;
  explicit Object(Object& owner) : counted_(&owner) {}
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  /// Whether it was made before a `fork` that led to this process.
  bool is_inherited() const noexcept {
    return generation_ != fork_generation.load(std::memory_order_relaxed);
  }

  /// Adds `change` to the count, unless the count is `unless`.
  bool try_count(int change, std::int64_t unless) noexcept {
    std::int64_t seen = counted_->references_.load();
    while (seen != unless) {
      if (counted_->references_.compare_exchange_weak(seen, seen + change)) return true;
    }
    return false;
  }

  friend void intrusive_ptr_add_ref(Object* object) noexcept {
    object->counted_->references_.fetch_add(1, std::memory_order_relaxed);
  }
  /// An inherited object is left as it is: its locks and threads are the parent's.
  friend void intrusive_ptr_release(Object* object) noexcept {
    if (object->is_inherited()) return;
    Object* counted = object->counted_;
    if (counted->references_.fetch_sub(1, std::memory_order_acq_rel) == 1) counted->dispose();
  }

 protected:
  /// The last reference is gone.
  virtual void dispose() noexcept { delete this; }

 private:
  Object* counted_ = this;
  std::atomic<std::int64_t> references_{0};
  std::uint32_t generation_ = fork_generation.load(std::memory_order_relaxed);
};

[[noreturn]] void refuse_handle(const Object* object);

/// Goes between handles and their objects.
struct Access {
  template <class T, class H>
  [[gnu::always_inline]] static T& get(const Handle<H>& handle) {
    if (handle.object_ == nullptr || handle.object_->is_inherited()) refuse_handle(handle.object_);
    return *static_cast<T*>(handle.object_);
  }

  /// The handle is not empty.
  template <class T, class H>
  static T& get_unchecked(const Handle<H>& handle) noexcept {
    return *static_cast<T*>(handle.object_);
  }

  template <class H>
  static H handle(Object& object) {
    H result;
    attach<H>(result, object);
    return result;
  }
  /// The handle is empty.
  template <class H>
  static void attach(Handle<H>& handle, Object& object) noexcept {
    intrusive_ptr_add_ref(&object);
    handle.object_ = &object;
  }
};

}  // namespace backplane::detail
