#include "onednn_call.hpp"

#include <pthread.h>

#include <atomic>
#include <unordered_map>

#include "openmp.hpp"
#include "static_destructors.hpp"
#include "system.hpp"

namespace backplane::cpu::onednn {
namespace {

/// Each call holds it for reading. `fork` and `exit` take it for writing, and so wait for those
/// calls. A reader takes no other lock of the plugin's or the framework's, and waits for nobody.
const pthread_rwlock_t unlocked = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t calls = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
std::atomic<bool> is_exiting{false};
std::atomic<bool> was_limited{false};  ///< In its address space, when a kernel was last prepared.
thread_local bool is_in_call = false;

struct Reader {
  Reader() {
    pthread_rwlock_rdlock(&calls);
    is_in_call = true;
  }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() {
    is_in_call = false;
    pthread_rwlock_unlock(&calls);
  }
};

/// A forked child would otherwise inherit one of oneDNN's own locks taken.
[[gnu::constructor]] void pause_calls_at_fork() {
  pthread_atfork([] { pthread_rwlock_wrlock(&calls); }, [] { pthread_rwlock_unlock(&calls); },
                 [] { calls = unlocked; });
}

void end_calls() {
  if (is_exiting.exchange(true)) return;
  // A signal handler has called exit, and the call that it interrupted will not go on.
  if (is_in_call) pthread_rwlock_unlock(&calls);
  pthread_rwlock_wrlock(&calls);
  pthread_rwlock_unlock(&calls);
}

[[gnu::constructor]] void end_calls_at_exit() {
  run_before_static_destructors(reinterpret_cast<const void*>(dnnl_engine_create), end_calls);
}

}  // namespace

std::string version() {
  const dnnl::version_t& found = *dnnl::version();
  return std::to_string(found.major) + "." + std::to_string(found.minor) + "." +
         std::to_string(found.patch);
}

bool is_usable() {
  // A build for thread pools has no threads unless it is handed a pool.
  const unsigned runtime = dnnl::version()->cpu_runtime;
  return runtime == DNNL_RUNTIME_OMP || runtime == DNNL_RUNTIME_SEQ ||
         runtime == DNNL_RUNTIME_THREADPOOL;
}

bool call(Needs needs, const std::function<void()>& work) {
  const Reader reader;
  if (!is_usable() || (needs == Needs::static_objects && is_exiting)) return false;
  try {
    run_without_openmp_threads(work);
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_out_of_memory) throw std::bad_alloc();
    throw;
  }
  return true;
}

bool has_room_for_lazy_code() {
  // A thread that cannot map a malloc arena of its own takes a page for each small allocation.
  constexpr std::uint64_t arena_and_code = 192 << 20;
  return !was_limited.load(std::memory_order_relaxed) || has_address_space(arena_and_code);
}

void check_room_for_code() {
  was_limited = has_address_limit();
  if (!has_address_space(address_space_headroom / 2))
    throw Error(ErrorCode::out_of_memory, "the process has no address space left for a kernel");
}

bool call_to_create(const std::function<void()>& work) {
  check_room_for_code();
  return call(Needs::static_objects, work);
}

/// Never destroyed, since kernels may be released during exit.
const dnnl::engine& engine() {
  static const auto* const instance = [] {
    // The framework caches kernels. At its default size oneDNN's own cache takes hundreds of MB.
    if (dnnl::get_primitive_cache_capacity() == 1024) dnnl::set_primitive_cache_capacity(32);
    return new dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  return *instance;
}

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr result;
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  result.set_fpmath_mode(dnnl::fpmath_mode::strict);  // Whatever the environment asks for.
  return result;
}

void Sequence::add(const dnnl::primitive_desc_base& description, Arguments arguments) {
  if (description.scratchpad_desc().get_size() > 0)
    arguments.emplace_back(DNNL_ARG_SCRATCHPAD, temporary(description.scratchpad_desc()));
  steps_.emplace_back(dnnl::primitive(description.get()), std::move(arguments));
}

void Sequence::reorder(const Memory& to, const Memory& from) {
  add(dnnl::reorder::primitive_desc(engine(), from.description, engine(), to.description,
                                    attributes()),
      {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
}

bool Sequence::run(Needs needs, const Primitive::Pointers& operands, std::byte* scratch) const {
  return call(needs, [&] {
    static std::atomic<std::size_t> threads{0};
    thread_local const std::size_t thread = threads++;
    std::atomic<Binding*>& slot = (*bindings_)[thread % bindings_->size()].binding;
    std::unique_ptr<Binding> binding(slot.exchange(nullptr));
    if (!binding) binding = std::make_unique<Binding>(steps_.size());
    auto bound = binding->arguments.begin();
    for (const auto& [primitive, arguments] : steps_) {
      for (const auto& [id, memory] : arguments) {
        std::byte* start =
            memory.offset +
            (memory.operand == Memory::in_scratch ? scratch : operands[memory.operand]);
        const auto [place, is_new] = bound->try_emplace(id, memory.description, engine(), start);
        if (!is_new) place->second.set_data_handle(start);
      }
      primitive.execute(binding->stream, *bound++);
    }
    binding->stream.wait();
    binding.reset(slot.exchange(binding.release()));
  });
}

}  // namespace backplane::cpu::onednn
