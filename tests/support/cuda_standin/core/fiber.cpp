#include "core/fiber.hpp"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>

// Null unless the process runs under ASan.
#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber

namespace cuda_standin {
namespace {

namespace context = boost::context::detail;

constexpr std::size_t stack_bytes = 256 << 10;
constexpr std::size_t guard_bytes = 64 << 10;

void leave_stack(void** fake_stack, const void* next, std::size_t next_bytes) {
  if (__sanitizer_start_switch_fiber) __sanitizer_start_switch_fiber(fake_stack, next, next_bytes);
}

void enter_stack(void* fake_stack, const void** previous, std::size_t* previous_bytes) {
  if (__sanitizer_finish_switch_fiber) {
    __sanitizer_finish_switch_fiber(fake_stack, previous, previous_bytes);
  }
}

std::byte* map_stack() {
  void* stack = mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED || mprotect(stack, guard_bytes, PROT_NONE) != 0) {
    std::perror("CUDA stand-in: cannot map a stack for a kernel thread");
    std::abort();
  }
  return static_cast<std::byte*>(stack);
}

}  // namespace

Fiber::Fiber(void (*body)())
    : body_(body),
      stack_(map_stack()),
      own_context_(context::make_fcontext(stack_ + stack_bytes, stack_bytes - guard_bytes, start)) {
}

Fiber::~Fiber() {
  ASAN_UNPOISON_MEMORY_REGION(stack_, stack_bytes);
  munmap(stack_, stack_bytes);
}

void Fiber::resume() {
  void* fake_stack = nullptr;
  leave_stack(&fake_stack, stack_, stack_bytes);
  own_context_ = context::jump_fcontext(own_context_, this).fctx;
  enter_stack(fake_stack, nullptr, nullptr);
}

void Fiber::suspend() {
  void* fake_stack = nullptr;
  leave_stack(&fake_stack, caller_stack_, caller_stack_bytes_);
  caller_context_ = context::jump_fcontext(caller_context_, nullptr).fctx;
  enter_stack(fake_stack, &caller_stack_, &caller_stack_bytes_);
}

void Fiber::start(context::transfer_t from) {
  Fiber& self = *static_cast<Fiber*>(from.data);
  enter_stack(nullptr, &self.caller_stack_, &self.caller_stack_bytes_);
  self.caller_context_ = from.fctx;
  for (;;) {
    self.body_();
    self.suspend();
  }
}

}  // namespace cuda_standin
