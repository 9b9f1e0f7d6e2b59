/// What a backend gives the portable kernels: a way to compile, and a way to launch.
#pragma once

#include <backplane/sdk/op.hpp>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <span>

namespace backplane::sdk::portable {

/// The one kernel of a source, which is named `kernel_name`. It is destroyed after its launches
/// have ended.
class CompiledKernel {
 public:
  virtual ~CompiledKernel() = default;

  /// Runs at least `threads` threads, in groups of any size. The first argument is a struct with
  /// `words` in it, and each further one is a `memory` handle, which may be null. Any thread may
  /// call it.
  virtual void launch(bp_queue queue, std::int64_t threads, std::span<const std::int64_t> words,
                      std::span<void* const> memory) const = 0;
};

inline constexpr const char* kernel_name = "backplane_kernel";

/// The sources are in the common subset of CUDA C++ and OpenCL C, and use no header, half type,
/// atomic, barrier or shared memory. The backend puts a prelude before them that defines:
///
///     BP_KERNEL    what comes before a kernel's `void`
///     BP_FUNCTION  what comes before the type of a function that kernels call
///     BP_GLOBAL    the qualifier of a pointer to device memory
///     BP_THREAD    the thread's number in its launch
///
/// `long` has 64 bits, and the functions of <math.h> and `rsqrt` are overloaded for float. The
/// compiler must not fuse a multiplication with an addition.
///
/// It keeps the kernels that were used last. Any thread may use it.
class Compiler {
 public:
  virtual ~Compiler() = default;

  /// Throws `unsupported`, with the compiler's log, if the source does not compile. May block.
  virtual std::unique_ptr<CompiledKernel> compile(const std::string& source) = 0;
  /// The zeroed `sdk::Fault` in which the work that is being queued reports an index out of range.
  /// The backend passes it to `check_fault` at the queue's next fence.
  virtual bp_address fault_record(bp_queue queue) = 0;
  virtual bool has_f64() const { return true; }

  /// The kernel for `key`, which is all that `write_source` depends on. A source that does not
  /// compile is tried once.
  std::shared_ptr<const CompiledKernel> kernel(const std::vector<std::int64_t>& key,
                                               const std::function<std::string()>& write_source) {
    const std::shared_ptr<Entry> entry = entry_for(key);
    const std::lock_guard lock(entry->mutex);
    try {
      if (!entry->kernel && entry->refusal.empty()) entry->kernel = compile(write_source());
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported) throw;
      entry->refusal = error.what();
    }
    if (!entry->kernel) decline(entry->refusal);
    return entry->kernel;
  }

 private:
  static constexpr std::size_t capacity = 1024;

  struct Entry {
    std::mutex mutex;  ///< Guards the next two, and is held while they are compiled.
    std::shared_ptr<const CompiledKernel> kernel;
    std::string refusal;
  };
  using Entries = std::list<std::pair<std::vector<std::int64_t>, std::shared_ptr<Entry>>>;

  std::shared_ptr<Entry> entry_for(const std::vector<std::int64_t>& key) {
    Entries evicted;  // Released outside the lock.
    const std::lock_guard lock(mutex_);
    if (const auto found = places_.find(key); found != places_.end()) {
      by_use_.splice(by_use_.end(), by_use_, found->second);
    } else {
      places_[key] = by_use_.emplace(by_use_.end(), key, std::make_shared<Entry>());
    }
    if (by_use_.size() > capacity) {
      places_.erase(by_use_.front().first);
      evicted.splice(evicted.end(), by_use_, by_use_.begin());
    }
    return by_use_.back().second;
  }

  std::mutex mutex_;  ///< Guards the next two. Nothing is called under it.
  Entries by_use_;    ///< Oldest first.
  std::map<std::vector<std::int64_t>, Entries::iterator> places_;
};

}  // namespace backplane::sdk::portable
