// Faults in the tables of extensions.h.
#include <backplane/extensions.h>

#include <utility>
#include <vector>

#include "flawed.hpp"

namespace flawed {
namespace {

using Capture = std::vector<Work>;
thread_local Capture* capturing = nullptr;
thread_local void* current = nullptr;

constexpr bp_captures captures{
    sizeof(bp_captures),
    [](bp_context, bp_queue, bp_error*) -> bp_code { return capturing = new Capture, BP_OK; },
    [](bp_context, bp_queue, bp_capture* capture, bp_error*) -> bp_code {
      if (has("capture_loses_its_last_call")) capturing->pop_back();
      return *capture = reinterpret_cast<bp_capture>(std::exchange(capturing, nullptr)), BP_OK;
    },
    [](bp_context, bp_queue queue, bp_capture capture, bp_error*) -> bp_code {
      for (const Work& work : *reinterpret_cast<Capture*>(capture)) {
        defer(queue, [work](bp_error* later) {
          const bp_code code = work(later);
          return has("capture_loses_failures") ? BP_OK : code;
        });
      }
      return BP_OK;
    },
    [](bp_context, bp_capture capture) { delete reinterpret_cast<Capture*>(capture); }};

constexpr bp_current currents{
    sizeof(bp_current),
    [](bp_context context, void** previous, bp_error*) -> bp_code {
      return *previous = std::exchange(current, context), BP_OK;
    },
    [](bp_context, void* previous) {
      if (previous != nullptr || !has("stays_current")) current = previous;
    },
    [](bp_context context, std::int32_t* is_current, bp_error*) -> bp_code {
      return *is_current = current == context ? 1 : 0, BP_OK;
    }};

}  // namespace

bool is_captured(const Work& work) {
  if (capturing != nullptr) capturing->push_back(work);
  return capturing != nullptr && !has("capture_runs_its_work");
}

const void* standard_extension(std::string_view name) {
  if (name == BP_CAPTURE_EXTENSION) return &captures;
  return name == BP_CURRENT_EXTENSION ? &currents : nullptr;
}

}  // namespace flawed
