/// The pool has no lock: each helper has a mailbox, which changes by compare-and-swap.
#include "thread_pool.hpp"

#include <hwy/cache_control.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <climits>
#include <exception>
#include <thread>
#include <vector>

#include "openmp.hpp"

namespace backplane::cpu {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// A helper without work spins, then yields its core to whoever wants it, then sleeps, then ends.
constexpr auto helper_spin = 4us;
constexpr auto helper_yield = 1ms;
constexpr timespec helper_lifetime{2, 0};
/// After the system has refused a thread, jobs do without one for this long.
constexpr auto start_retry = 100ms;

/// Lets threads sleep until a condition holds. Unlike a condition variable, it costs the waker one
/// load while nobody sleeps, and has no lock that a fork could leave taken.
class Wakeup {
 public:
  /// May return early. False if `limit` ran out.
  template <class Condition>
  bool sleep_unless(const Condition& holds, const timespec* limit = nullptr) {
    ++sleepers_;
    const std::uint32_t seen = version_.load();
    const bool timed_out = !holds() &&
                           syscall(SYS_futex, &version_, FUTEX_WAIT_PRIVATE, seen, limit) != 0 &&
                           errno == ETIMEDOUT;
    --sleepers_;
    return !timed_out;
  }

  /// Call it after making the condition hold.
  void notify() {
    if (sleepers_.load() == 0) return;
    ++version_;
    syscall(SYS_futex, &version_, FUTEX_WAKE_PRIVATE, INT_MAX);
  }

 private:
  std::atomic<std::uint32_t> version_{0};
  std::atomic<int> sleepers_{0};
};

struct Job;
struct Helper;

struct Share {
  Job* job = nullptr;
  std::int64_t begin = 0, end = 0;
  Helper* offered_to = nullptr;
  std::exception_ptr failure{};
};

/// What a mailbox points to while it holds no offer.
Share idle, busy;

struct alignas(64) Helper {
  /// Null without a thread; else `idle`, `busy`, or a share that is on offer.
  std::atomic<Share*> mailbox{nullptr};
  Wakeup wakeup;
};

struct Pool {
  std::array<Helper, max_threads - 1> helpers;
  std::atomic<Clock::time_point> next_start{};
  Wakeup job_ended;
};
constinit Pool pool;

/// A forked child has none of the helpers.
[[gnu::constructor]] void forget_helpers_at_fork() {
  pthread_atfork(nullptr, nullptr, [] { new (&pool) Pool; });
}

struct Job {
  void run(Share& share) const noexcept {
    try {
      body(state, share.begin, share.end);
    } catch (...) {
      share.failure = std::current_exception();
    }
  }

  void (*body)(const void*, std::int64_t, std::int64_t);
  const void* state;
  alignas(64) std::atomic<int> unfinished;
};

/// Null if the helper has been idle for its lifetime, and has given up its mailbox.
Share* accept_offer(Helper& helper) {
  for (auto start = Clock::now();;) {
    Share* offer = helper.mailbox.load();
    if (offer != &idle) {
      if (helper.mailbox.compare_exchange_strong(offer, &busy)) return offer;
    } else if (const auto waited = Clock::now() - start; waited < helper_spin) {
      hwy::Pause();
    } else if (waited < helper_yield) {
      std::this_thread::yield();
    } else if (helper.wakeup.sleep_unless([&] { return helper.mailbox.load() != &idle; },
                                          &helper_lifetime)) {
      start = Clock::now();
    } else if (helper.mailbox.compare_exchange_strong(offer, nullptr)) {
      return nullptr;
    }
  }
}

void help(Helper& helper, const CpuSet& cpus) {
  // A new thread inherits all of this from whichever host thread started it.
  pthread_setname_np(pthread_self(), "bp-compute");
  std::fesetenv(FE_DFL_ENV);
  unbind_from_openmp(cpus);
  while (Share* share = accept_offer(helper)) {
    Job& job = *share->job;
    job.run(*share);
    helper.mailbox = &idle;
    if (--job.unfinished == 0) pool.job_ended.notify();
  }
}

/// Gives the share to a helper that is idle, or that can be started. It does not block.
bool offer(Share& share, Helper& helper) {
  Share* seen = helper.mailbox.load();
  const bool can_start = seen == nullptr && Clock::now() >= pool.next_start.load();
  if ((seen != &idle && !can_start) || !helper.mailbox.compare_exchange_strong(seen, &share))
    return false;
  try {
    if (can_start) std::thread(help, std::ref(helper), process_cpus()).detach();
  } catch (const std::exception&) {
    pool.next_start = Clock::now() + start_retry;
    helper.mailbox = nullptr;
    return false;
  }
  helper.wakeup.notify();
  share.offered_to = &helper;
  return true;
}

/// False if the helper has started on it.
bool withdraw(Share& share) {
  Share* offered = &share;
  return share.offered_to != nullptr && share.offered_to->mailbox.load() == offered &&
         share.offered_to->mailbox.compare_exchange_strong(offered, &idle);
}

/// A helper that has a core ends at about the time that the caller does. One that is much later
/// has lost its core, and the caller's is better spent on it.
void wait_for_helpers(const Job& job, Clock::time_point started) {
  const auto has_ended = [&] { return job.unfinished.load() == 0; };
  const auto now = Clock::now();
  const auto deadline = now + std::clamp<Clock::duration>(now - started, 20us, 500us);
  while (!has_ended() && Clock::now() < deadline) hwy::Pause();
  while (!has_ended()) pool.job_ended.sleep_unless(has_ended);
}

}  // namespace

void run_shares(int shares, std::int64_t count,
                void (*body)(const void*, std::int64_t, std::int64_t), const void* state) {
  Job job{body, state, shares};
  std::vector<Share> all(shares);
  const auto boundary = [&](std::int64_t i) {
    return count / shares * i + std::min(i, count % shares);
  };
  for (int i = 0; i < shares; ++i) all[i] = {&job, boundary(i), boundary(i + 1)};
  // Jobs that run at once spread over the process's CPUs, and start no threads beyond that.
  static const int cpus = process_cpus().count();
  const auto helpers_end = pool.helpers.begin() + std::min(std::max(shares, cpus), max_threads) - 1;

  // Share i goes to the same thread at each op where it can, since that core has its data.
  const auto started = Clock::now();
  for (auto next = all.begin(); next != all.end();) {
    Share& own = *next++;
    for (auto helper = pool.helpers.begin(); helper != helpers_end && next != all.end(); ++helper) {
      if (offer(*next, *helper)) ++next;
    }
    job.run(own);
    --job.unfinished;
  }
  for (Share& share : all) {
    if (!withdraw(share)) continue;
    job.run(share);
    --job.unfinished;
  }
  wait_for_helpers(job, started);
  for (const Share& share : all) {
    if (share.failure) std::rethrow_exception(share.failure);
  }
}

}  // namespace backplane::cpu
