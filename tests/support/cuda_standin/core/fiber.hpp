#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <cstddef>

namespace cuda_standin {

/// A stack on which `body` runs again each time the fiber is resumed after `body` has returned.
/// It uses Boost's bare contexts because `boost::context::fiber` cannot tell ASan of a switch
/// unless Boost itself is rebuilt.
class Fiber {
 public:
  explicit Fiber(void (*body)());
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  /// Abandons whatever is on the stack, without unwinding.
  ~Fiber();

  /// Runs until `body` returns or suspends. Any thread may call it, one at a time.
  void resume();
  /// Returns control to the caller of `resume`. Only for code on this fiber.
  void suspend();

 private:
  void (*body_)();
  std::byte* stack_;
  boost::context::detail::fcontext_t own_context_;
  boost::context::detail::fcontext_t caller_context_ = nullptr;
  const void* caller_stack_ = nullptr;
  std::size_t caller_stack_bytes_ = 0;

  static void start(boost::context::detail::transfer_t from);
};

}  // namespace cuda_standin
