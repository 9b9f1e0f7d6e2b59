/// Runs a grid one block at a time. Each warp runs as far as it can before the next one starts,
/// and successive blocks take their threads in opposite orders, so a missing barrier shows.
#include <algorithm>
#include <cstring>

#include "core/fiber.hpp"
#include "core/kernel.hpp"
#include "core/machine.hpp"

namespace cuda_standin {

Position position;

namespace {

enum class State { ready, at_barrier, at_shuffle, exited };

struct Thread {
  uint3 index;
  State state;
  std::unique_ptr<Fiber> fiber;  ///< Set only while the thread waits.
  Site site;
  bool valid_shuffle;
  unsigned source_lane;
  std::uint64_t offered, received;
};

class Scheduler {
 public:
  void run_grid(const KernelCode& code, dim3 grid, dim3 block, const KernelArgument& argument) {
    code_ = &code;
    argument_ = &argument;
    position.grid_size = grid;
    position.block_size = block;
    count_ = block.x * block.y * block.z;
    for (unsigned i = 0; i < count_; ++i) {
      threads_[i].index = {i % block.x, i / block.x % block.y, i / (block.x * block.y)};
    }
    for (unsigned z = 0; z < grid.z; ++z) {
      for (unsigned y = 0; y < grid.y; ++y) {
        for (unsigned x = 0; x < grid.x; ++x) {
          position.block_index = {x, y, z};
          run_block();
        }
      }
    }
  }

  Thread& running() { return *running_; }
  unsigned running_lane() const { return (running_ - threads_) % warp_size; }

  /// Parks the running thread, which keeps its fiber.
  void wait(State state, Site site) {
    running_->state = state;
    running_->site = site;
    running_->fiber = std::move(active_);
    running_->fiber->suspend();
  }

 private:
  const KernelCode* code_ = nullptr;
  const KernelArgument* argument_ = nullptr;
  Thread threads_[max_block_threads];
  unsigned count_ = 0;
  bool descending_ = false;
  Thread* running_ = nullptr;
  Thread* warp_ = nullptr;
  unsigned lanes_ = 0;
  unsigned lanes_started_ = 0;
  std::unique_ptr<Fiber> active_;
  std::vector<std::unique_ptr<Fiber>> idle_;

  unsigned in_order(unsigned step, unsigned steps) const {
    return descending_ ? steps - 1 - step : step;
  }

  void select(Thread& thread) {
    running_ = &thread;
    thread.state = State::ready;
    position.thread_index = thread.index;
  }

  static void fiber_body();

  /// Runs on a fiber, which serves one new thread after another until one of them waits.
  void start_lanes() {
    while (lanes_started_ < lanes_) {
      Thread& thread = warp_[in_order(lanes_started_++, lanes_)];
      select(thread);
      code_->run_thread(argument_);
      thread.state = State::exited;
    }
  }

  void switch_to(std::unique_ptr<Fiber> fiber) {
    active_ = std::move(fiber);
    active_->resume();
    if (active_) idle_.push_back(std::move(active_));
  }

  std::unique_ptr<Fiber> idle_fiber() {
    if (idle_.empty()) return std::make_unique<Fiber>(fiber_body);
    auto fiber = std::move(idle_.back());
    idle_.pop_back();
    return fiber;
  }

  void resume_lanes() {
    for (unsigned step = 0; step < lanes_; ++step) {
      Thread& thread = warp_[in_order(step, lanes_)];
      if (thread.state == State::exited) continue;
      select(thread);
      switch_to(std::move(thread.fiber));
    }
  }

  [[noreturn]] void fail(const char* problem, Site site) {
    for (Thread& thread : threads_) thread.fiber.reset();
    violate(std::string("in kernel ") + code_->name + ", " + problem + " at " + site.file + ":" +
                std::to_string(site.line),
            cudaErrorLaunchFailure);
  }

  /// Whether any of the threads waits in `state`. If so, all live ones must wait at that site.
  bool all_wait(const Thread* first, unsigned count, State state, const char* problem) {
    const Thread* last = first + count;
    const Thread* one = std::find_if(first, last, [&](auto& t) { return t.state == state; });
    if (one == last) return false;
    const Site site = one->site;
    for (const Thread* thread = first; thread != last; ++thread) {
      if (thread->state == State::exited) continue;
      if (thread->state != state || thread->site.line != site.line ||
          (thread->site.file != site.file && std::strcmp(thread->site.file, site.file) != 0)) {
        fail(problem, site);
      }
    }
    return true;
  }

  void exchange() {
    for (unsigned lane = 0; lane < lanes_; ++lane) {
      Thread& thread = warp_[lane];
      if (thread.state == State::exited) continue;
      if (!thread.valid_shuffle)
        fail("a partial mask or a bad width is given to the shuffle", thread.site);
      const unsigned source = thread.source_lane;
      const bool live = source < lanes_ && warp_[source].state != State::exited;
      thread.received = live ? warp_[source].offered : ~std::uint64_t{0};
    }
  }

  /// Runs the warp until each of its threads has exited or waits at a barrier.
  void run_warp(unsigned warp, bool from_start) {
    warp_ = threads_ + warp * warp_size;
    lanes_ = std::min(warp_size, count_ - warp * warp_size);
    lanes_started_ = from_start ? 0 : lanes_;
    while (lanes_started_ < lanes_) switch_to(idle_fiber());
    if (!from_start) resume_lanes();
    while (all_wait(warp_, lanes_, State::at_shuffle, "not all live lanes reach the shuffle")) {
      exchange();
      resume_lanes();
    }
  }

  void run_block() {
    descending_ = !descending_;
    const unsigned warps = (count_ + warp_size - 1) / warp_size;
    bool from_start = true;
    do {
      for (unsigned step = 0; step < warps; ++step) run_warp(in_order(step, warps), from_start);
      from_start = false;
    } while (
        all_wait(threads_, count_, State::at_barrier, "not all live threads reach the barrier"));
  }
};

Scheduler& scheduler() {
  static Scheduler* const instance = new Scheduler;
  return *instance;
}

void Scheduler::fiber_body() { scheduler().start_lanes(); }

}  // namespace

void run_grid(const KernelCode& code, dim3 grid, dim3 block, const KernelArgument& argument) {
  scheduler().run_grid(code, grid, block, argument);
}

void wait_at_barrier(Site site) { scheduler().wait(State::at_barrier, site); }

std::uint64_t shuffle_xor(unsigned members, std::uint64_t bits, int lane_mask, int width,
                          Site site) {
  Thread& thread = scheduler().running();
  const unsigned lane = scheduler().running_lane();
  const unsigned source = (lane ^ lane_mask) % warp_size;
  const unsigned last_in_group = lane | (static_cast<unsigned>(width) - 1);
  thread.valid_shuffle = members == ~0u && width > 0 && warp_size % width == 0;
  thread.source_lane = source > last_in_group ? lane : source;
  thread.offered = bits;
  scheduler().wait(State::at_shuffle, site);
  return thread.received;
}

}  // namespace cuda_standin
