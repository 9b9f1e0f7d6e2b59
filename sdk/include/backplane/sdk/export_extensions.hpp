/// Turns the overrides of a `Context` class into the tables of extensions.h.
#pragma once

#include <backplane/sdk/context.hpp>
#include <backplane/sdk/guarded.hpp>
#include <string_view>
#include <type_traits>

/// Whether `T` overrides a member: if it does not, the pointer is one to a member of the base.
#define BACKPLANE_DETAIL_OVERRIDES(member) \
  (!std::is_same_v<decltype(&T::member), decltype(&::backplane::sdk::Context::member)>)

namespace backplane::sdk::detail {

template <class T>
class Extensions {
 public:
  /// Null if `T` lacks that group.
  static const void* find(std::string_view name) {
    if (has_modules && name == BP_MODULES_EXTENSION) return &modules;
    if (has_captures && name == BP_CAPTURE_EXTENSION) return &captures;
    if (BACKPLANE_DETAIL_OVERRIDES(parallel_for) && name == BP_PARALLEL_EXTENSION) return &parallel;
    return has_current && name == BP_CURRENT_EXTENSION ? &current : nullptr;
  }

 private:
  static T& self(bp_context context) { return *reinterpret_cast<T*>(context); }

  static constexpr bool has_modules = BACKPLANE_DETAIL_OVERRIDES(module_load);
  static_assert(has_modules == BACKPLANE_DETAIL_OVERRIDES(module_unload) &&
                    has_modules == BACKPLANE_DETAIL_OVERRIDES(function_find) &&
                    has_modules == BACKPLANE_DETAIL_OVERRIDES(function_check) &&
                    has_modules == BACKPLANE_DETAIL_OVERRIDES(function_launch),
                "override all five calls of modules, or none");
  static constexpr bp_modules modules{
      sizeof(bp_modules),
      [](bp_context context, const bp_module_code* code, bp_module* module, bp_error* error) {
        return guarded(error, [&] { *module = self(context).module_load(*code); });
      },
      [](bp_context context, bp_module module) { self(context).module_unload(module); },
      [](bp_context context, bp_module module, const char* name, bp_function* function,
         bp_error* error) {
        return guarded(error, [&] { *function = self(context).function_find(module, name); });
      },
      [](bp_context context, bp_function function, const bp_function_call* call, bp_error* error) {
        return guarded(error, [&] { self(context).function_check(function, *call); });
      },
      [](bp_context context, bp_queue queue, bp_function function, const bp_function_call* call,
         bp_error* error) {
        return guarded(error, [&] { self(context).function_launch(queue, function, *call); });
      }};

  static constexpr bool has_captures = BACKPLANE_DETAIL_OVERRIDES(capture_begin);
  static_assert(has_captures == BACKPLANE_DETAIL_OVERRIDES(capture_end) &&
                    has_captures == BACKPLANE_DETAIL_OVERRIDES(capture_launch) &&
                    has_captures == BACKPLANE_DETAIL_OVERRIDES(capture_release),
                "override all four calls of capture, or none");
  static constexpr bp_captures captures{
      sizeof(bp_captures),
      [](bp_context context, bp_queue queue, bp_error* error) {
        return guarded(error, [&] { self(context).capture_begin(queue); });
      },
      [](bp_context context, bp_queue queue, bp_capture* capture, bp_error* error) {
        return guarded(error, [&] { *capture = self(context).capture_end(queue); });
      },
      [](bp_context context, bp_queue queue, bp_capture capture, bp_error* error) {
        return guarded(error, [&] { self(context).capture_launch(queue, capture); });
      },
      [](bp_context context, bp_capture capture) { self(context).capture_release(capture); }};

  static constexpr bp_parallel parallel{
      sizeof(bp_parallel),
      [](bp_context context, std::int64_t count, bp_range_body body, void* user, bp_error* error) {
        return guarded(error, [&] { self(context).parallel_for(count, body, user); });
      }};

  static constexpr bool has_current = BACKPLANE_DETAIL_OVERRIDES(current_enter);
  static_assert(has_current == BACKPLANE_DETAIL_OVERRIDES(current_leave) &&
                    has_current == BACKPLANE_DETAIL_OVERRIDES(is_current),
                "override all three calls of the current device, or none");
  static constexpr bp_current current{
      sizeof(bp_current),
      [](bp_context context, void** previous, bp_error* error) {
        return guarded(error, [&] { *previous = self(context).current_enter(); });
      },
      [](bp_context context, void* previous) { self(context).current_leave(previous); },
      [](bp_context context, std::int32_t* is_current, bp_error* error) {
        return guarded(error, [&] { *is_current = self(context).is_current() ? 1 : 0; });
      }};
};

}  // namespace backplane::sdk::detail
