#include "saboteur.hpp"

#include <backplane/extensions.h>

#include <condition_variable>
#include <cstdio>
#include <list>
#include <mutex>
#include <string_view>
#include <tuple>

namespace backplane::test::saboteur {
namespace {

struct Tables {
  bp_backend main{};
  bp_modules modules{};
  bp_captures captures{};
  bp_parallel parallel{};
  bp_current current{};
};

/// Held round every call, so that a loss falls between two of them.
std::recursive_mutex mutex;
using Guard = std::lock_guard<std::recursive_mutex>;
std::condition_variable_any closed;
Tables inner, outer;
std::size_t inner_devices = 1;

int generation = 0;
int countdown = -1;
Fault planned = Fault::fails_once;
bool lasts = false;
std::string awaited_call, failed_call;
std::set<std::string> failable, have_failed, have_come;
std::map<std::string_view, int> successes;

std::set<bp_context> victims;
std::map<bp_queue, bp_context> queues;
std::map<bp_fence, bp_code> failed_fences;

bp_code report(bp_code code, bp_error* error) {
  std::snprintf(error->message, sizeof(error->message), "sabotage of %s", failed_call.c_str());
  return code;
}

bp_code pass(bp_context context, bp_fence fence, bp_error* error) {
  bp_code code = BP_OK;
  for (std::int32_t passed = 0; code == BP_OK && passed == 0;)
    code = inner.main.fence_query(context, fence, &passed, error);
  return code;
}

/// A lost device has no work under way, so what it holds may be given back at once.
void drain() {
  bp_error ignored{sizeof(ignored), {}};
  for (const auto& [queue, context] : queues) {
    if (!victims.contains(context)) continue;
    bp_fence fence = nullptr;
    inner.main.fence_create(context, 0, &fence, &ignored);
    inner.main.fence_record(context, queue, fence, &ignored);
    pass(context, fence, &ignored);
    inner.main.fence_destroy(context, fence);
  }
}

/// What a call on device 0 fails with; BP_OK if it goes through.
bp_code strike(std::string_view call, bp_error* error) {
  have_come.emplace(call);
  const bool counts = (awaited_call.empty() || call == awaited_call) && countdown >= 0;
  if (counts && countdown-- == 0) {
    have_failed.insert(failed_call = call);
    lasts = planned != Fault::fails_once;
    if (!lasts) return report(BP_FAILED, error);
  }
  // Fences run out altogether: a spare one that another thread gives back is no way round that.
  const bool is_out =
      call == failed_call || (call == "fence_record" && failed_call == "fence_create");
  if (!lasts || (planned == Fault::runs_out && !is_out)) return BP_OK;
  // The framework gives up a device on which it can get no fence.
  if (planned == Fault::loses_device || call == "fence_create" || call == "fence_record") drain();
  return report(planned == Fault::runs_out ? BP_OUT_OF_MEMORY : BP_DEVICE_LOST, error);
}

template <class Call, class... Arguments>
bp_code attempt(std::string_view name, Call call, bp_context context, Arguments... arguments) {
  const Guard guard(mutex);
  bp_error* error = std::get<sizeof...(Arguments) - 1>(std::tie(arguments...));
  bp_code code = victims.contains(context) ? strike(name, error) : BP_OK;
  if (code == BP_OK) code = call(context, arguments...);
  if (code == BP_OK) ++successes[name];
  return code;
}

#define MAY_FAIL(table, slot)                                    \
  if (inner.table.slot != nullptr) {                             \
    failable.insert(#slot);                                      \
    outer.table.slot = [](bp_context on, auto... arguments) {    \
      return attempt(#slot, inner.table.slot, on, arguments...); \
    };                                                           \
  }
#define GIVES_BACK(table, slot, made_by)               \
  if (inner.table.slot != nullptr) {                   \
    outer.table.slot = [](bp_context on, auto thing) { \
      const Guard held(mutex);                         \
      inner.table.slot(on, thing);                     \
      --successes[#made_by];                           \
    };                                                 \
  }

bp_code list_devices(const bp_settings* settings, bp_device_sink sink, void* user,
                     bp_error* error) {
  const Guard guard(mutex);
  if (const bp_code code = strike("list_devices", error)) return code;
  inner_devices = 0;
  std::pair target(sink, user);
  const auto list_twice = [](void* state, const bp_device_info* given) {
    if (inner_devices++ > 0) return;
    const auto& [to, its_user] = *static_cast<decltype(target)*>(state);
    bp_device_info info = *given;
    for (const std::string& uuid : {std::to_string(generation), std::string("spare")}) {
      info.uuid = uuid.c_str();
      to(its_user, &info);
    }
  };
  return inner.main.list_devices(settings, list_twice, &target, error);
}

bp_code open(std::int32_t index, const bp_settings* settings, bp_context* context,
             bp_error* error) {
  const Guard guard(mutex);
  bp_code code = index == 0 ? strike("open", error) : BP_OK;
  if (code == BP_OK) code = inner.main.open(index % inner_devices, settings, context, error);
  if (code != BP_OK) return code;
  ++successes["open"];
  if (index == 0) victims.insert(*context);
  return BP_OK;
}

void close(bp_context context) {
  const Guard guard(mutex);
  inner.main.close(context);
  victims.erase(context);
  --successes["open"];
  closed.notify_all();
}

bp_code make_queue(std::string_view name, bp_context context, bp_queue* queue, bp_error* error) {
  const Guard guard(mutex);
  bp_code code = victims.contains(context) ? strike(name, error) : BP_OK;
  if (code == BP_OK) code = inner.main.queue_create(context, queue, error);
  if (code == BP_OK) queues[*queue] = context;
  return code;
}

/// As abi.h has it, a fence fails only when its work has ended, and then every time.
bp_code ask_fence(std::string_view name, bp_context context, bp_fence fence, bp_error* error) {
  const Guard guard(mutex);
  if (const bp_code code = pass(context, fence, error)) return code;
  bp_code& failure = failed_fences[fence];
  if (failure == BP_OK && victims.contains(context)) failure = strike(name, error);
  return failure == BP_OK ? BP_OK : report(failure, error);
}

void wrap_queues() {
  failable.insert({"queue_create", "queue_import", "fence_record", "fence_query", "fence_wait"});
  outer.main.queue_create = [](bp_context context, bp_queue* queue, bp_error* error) {
    return make_queue("queue_create", context, queue, error);
  };
  outer.main.queue_import = [](bp_context context, void*, bp_queue* queue, bp_error* error) {
    return make_queue("queue_import", context, queue, error);
  };
  outer.main.queue_destroy = [](bp_context context, bp_queue queue) {
    const Guard guard(mutex);
    queues.erase(queue);
    inner.main.queue_destroy(context, queue);
  };
  outer.main.fence_record = [](bp_context context, bp_queue queue, bp_fence fence,
                               bp_error* error) {
    const Guard guard(mutex);
    failed_fences.erase(fence);
    return attempt("fence_record", inner.main.fence_record, context, queue, fence, error);
  };
  outer.main.fence_query = [](bp_context context, bp_fence fence, std::int32_t* passed,
                              bp_error* error) {
    const Guard guard(mutex);
    std::int32_t has_passed = 0;
    bp_code code = inner.main.fence_query(context, fence, &has_passed, error);
    if (code == BP_OK && has_passed != 0) code = ask_fence("fence_query", context, fence, error);
    if (code == BP_OK) *passed = has_passed;
    return code;
  };
  outer.main.fence_wait = [](bp_context context, bp_fence fence, bp_error* error) {
    return ask_fence("fence_wait", context, fence, error);
  };
  MAY_FAIL(main, queue_wait)
  MAY_FAIL(main, fence_create)
  MAY_FAIL(main, fence_elapsed)
  GIVES_BACK(main, fence_destroy, fence_create)
}

/// A queue leaves capture even if that fails.
bp_code end_capture(bp_context context, bp_queue queue, bp_capture* capture, bp_error* error) {
  const Guard guard(mutex);
  --successes["capture_begin"];
  bp_capture made = nullptr;
  if (const bp_code code = inner.captures.capture_end(context, queue, &made, error)) return code;
  if (const bp_code code = victims.contains(context) ? strike("capture_end", error) : BP_OK) {
    inner.captures.capture_release(context, made);
    return code;
  }
  ++successes["capture_end"];
  *capture = made;
  return BP_OK;
}

constexpr bp_modules copying_modules{
    sizeof(bp_modules),
    [](bp_context, const bp_module_code*, bp_module* module, bp_error*) -> bp_code {
      return *module = reinterpret_cast<bp_module>(new char), BP_OK;
    },
    [](bp_context, bp_module module) { delete reinterpret_cast<char*>(module); },
    [](bp_context, bp_module module, const char*, bp_function* function, bp_error*) -> bp_code {
      return *function = reinterpret_cast<bp_function>(module), BP_OK;
    },
    [](bp_context, bp_function, const bp_function_call*, bp_error*) -> bp_code { return BP_OK; },
    [](bp_context context, bp_queue queue, bp_function, const bp_function_call* call,
       bp_error* error) {
      return inner.main.copy(context, queue, BP_COPY_ON_DEVICE, call->arguments[0]->address,
                             call->arguments[1]->address, call->groups[0], error);
    }};

const void* extension(bp_context context, const char* name) {
  const Guard guard(mutex);
  const std::string_view wanted = name;
  if (wanted == BP_MODULES_EXTENSION) {
    outer.modules = inner.modules = copying_modules;
    MAY_FAIL(modules, module_load)
    MAY_FAIL(modules, function_find)
    MAY_FAIL(modules, function_check)
    MAY_FAIL(modules, function_launch)
    GIVES_BACK(modules, module_unload, module_load)
    return &outer.modules;
  }
  const void* given = inner.main.extension ? inner.main.extension(context, name) : nullptr;
  if (given == nullptr) return nullptr;
  if (wanted == BP_CAPTURE_EXTENSION) {
    outer.captures = inner.captures = *static_cast<const bp_captures*>(given);
    MAY_FAIL(captures, capture_begin)
    MAY_FAIL(captures, capture_launch)
    GIVES_BACK(captures, capture_release, capture_end)
    failable.insert("capture_end");
    outer.captures.capture_end = end_capture;
    return &outer.captures;
  }
  if (wanted == BP_PARALLEL_EXTENSION) {
    outer.parallel = inner.parallel = *static_cast<const bp_parallel*>(given);
    MAY_FAIL(parallel, parallel_for)
    return &outer.parallel;
  }
  if (wanted != BP_CURRENT_EXTENSION) return nullptr;
  outer.current = inner.current = *static_cast<const bp_current*>(given);
  MAY_FAIL(current, current_enter)
  MAY_FAIL(current, is_current)
  GIVES_BACK(current, current_leave, current_enter)
  return &outer.current;
}

}  // namespace

const bp_backend& wrap(const bp_backend& table) {
  const Guard guard(mutex);
  countdown = -1;
  lasts = false;
  have_failed.clear();
  failable = {"list_devices", "open"};
  inner.main = table;
  inner.main.peer_enable = [](bp_context, bp_context, std::int32_t* enabled, bp_error*) -> bp_code {
    return *enabled = 1, BP_OK;
  };
  outer.main = table;
  outer.main.name = "victim";
  outer.main.list_devices = list_devices;
  outer.main.open = open;
  outer.main.close = close;
  outer.main.extension = extension;
  MAY_FAIL(main, allocate)
  MAY_FAIL(main, copy)
  MAY_FAIL(main, memset)
  MAY_FAIL(main, host_allocate)
  MAY_FAIL(main, memory_info)
  MAY_FAIL(main, copy_peer)
  MAY_FAIL(main, memory_import)
  MAY_FAIL(main, peer_enable)
  MAY_FAIL(main, prepare)
  MAY_FAIL(main, launch)
  MAY_FAIL(main, pack)
  GIVES_BACK(main, deallocate, allocate)
  GIVES_BACK(main, host_deallocate, host_allocate)
  GIVES_BACK(main, release, prepare)
  if (table.queue_create != nullptr) wrap_queues();
  static auto* const kept = new std::list<bp_backend>;
  return kept->emplace_back(outer.main);
}

void arm(Fault fault, const std::string& call, int passes) {
  const Guard guard(mutex);
  ++generation;
  planned = fault;
  awaited_call = call;
  countdown = passes;
  have_come.clear();
  lasts = false;
  failed_call.clear();
}

std::set<std::string> calls_made() {
  const Guard guard(mutex);
  return have_come;
}

void heal() {
  const Guard guard(mutex);
  countdown = -1;
  lasts = lasts && planned == Fault::loses_device;
}

std::string struck() {
  const Guard guard(mutex);
  return failed_call;
}

std::set<std::string> spared() {
  const Guard guard(mutex);
  std::set<std::string> rest = failable;
  for (const std::string& call : have_failed) rest.erase(call);
  return rest;
}

std::map<std::string, int> leaks() {
  std::unique_lock lock(mutex);
  // A stream's thread closes the device if it holds the last reference. The limit only ends a test
  // that has failed.
  closed.wait_for(lock, std::chrono::seconds(30), [] { return successes["open"] == 0; });
  lasts = false;
  countdown = -1;
  std::map<std::string, int> left;
  for (const char* call : {"open", "allocate", "host_allocate", "fence_create", "prepare",
                           "module_load", "capture_begin", "capture_end", "current_enter"}) {
    if (successes[call] != 0) left[call] = successes[call];
  }
  if (!queues.empty()) left["queue_create"] = static_cast<int>(queues.size());
  successes.clear();
  return left;
}

}  // namespace backplane::test::saboteur
