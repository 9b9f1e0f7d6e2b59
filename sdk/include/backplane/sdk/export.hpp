/// Turns a `Context` class into the C table of abi.h.
#pragma once

#include <backplane/sdk/export_extensions.hpp>

namespace backplane::sdk {
namespace detail {

inline void send(const DeviceInfo& info, bp_device_sink sink, void* user) {
  std::vector<bp_property> properties;
  properties.reserve(info.properties.size());
  for (const auto& entry : info.properties)
    properties.push_back({entry.first.c_str(), entry.second.c_str()});
  const int flags = (info.simulated ? BP_DEVICE_SIMULATED : 0) |
                    (info.splits_blocks ? BP_DEVICE_SPLITS_BLOCKS : 0) |
                    (info.has_pointers ? BP_DEVICE_HAS_POINTERS : 0) |
                    (info.host_addressable ? BP_DEVICE_HOST_ADDRESSABLE : 0) |
                    (info.thread_safe ? BP_DEVICE_THREAD_SAFE : 0);
  const bp_device_info raw{sizeof(raw),
                           info.name.c_str(),
                           info.uuid.c_str(),
                           static_cast<std::int32_t>(info.type),
                           static_cast<std::int32_t>(info.kind),
                           static_cast<std::uint32_t>(flags),
                           info.queue_count,
                           info.memory_total,
                           info.alignment,
                           info.max_allocation,
                           properties.data(),
                           properties.size()};
  sink(user, &raw);
}

template <class T>
class Table {
 public:
  static const bp_backend& get(const char* name) {
    static const Table* const instance = new Table(name);  // It must outlive every static object.
    return instance->table_;
  }

 private:
  static T& self(bp_context context) { return *reinterpret_cast<T*>(context); }
  static const std::vector<Option>& options() {
    static const auto* const declared = new std::vector<Option>(T::options());
    return *declared;
  }

  explicit Table(const char* name) {
    specs_.reserve(options().size());
    for (const Option& option : options()) {
      specs_.push_back({sizeof(bp_option_spec), option.name.c_str(),
                        static_cast<std::int32_t>(option.type), option.default_value.c_str(),
                        option.help.c_str(), option.min, option.max});
      spec_list_.push_back(&specs_.back());
    }
    table_.struct_size = sizeof(table_);
    table_.abi_major = BP_ABI_MAJOR;
    table_.abi_minor = BP_ABI_MINOR;
    table_.name = name;
    table_.options = spec_list_.data();
    table_.option_count = spec_list_.size();
    add_required();
    add_queues();
    add_memory();
    add_ops();
  }

  void add_required() {
    table_.list_devices = [](const bp_settings* settings, bp_device_sink sink, void* user,
                             bp_error* error) {
      return guarded(error, [&] {
        for (const DeviceInfo& info : T::devices(Settings(*settings, options())))
          send(info, sink, user);
      });
    };
    table_.open = [](std::int32_t index, const bp_settings* settings, bp_context* context,
                     bp_error* error) {
      return guarded(error, [&] {
        *context = reinterpret_cast<bp_context>(new T(index, Settings(*settings, options())));
      });
    };
    table_.close = [](bp_context context) { delete &self(context); };
    table_.allocate = [](bp_context context, std::uint64_t bytes, void** memory, bp_error* error) {
      return guarded(error, [&] { *memory = self(context).allocate(bytes); });
    };
    table_.deallocate = [](bp_context context, void* memory) { self(context).deallocate(memory); };
    table_.copy = [](bp_context context, bp_queue queue, std::int32_t direction, bp_address dst,
                     bp_address src, std::uint64_t bytes, bp_error* error) {
      return guarded(error, [&] {
        if (direction < BP_COPY_TO_DEVICE || direction > BP_COPY_ON_DEVICE)
          decline("it does not know that kind of copy");
        self(context).copy(queue, static_cast<CopyDirection>(direction), dst, src, bytes);
      });
    };
  }

  void add_queues() {
    if constexpr (BACKPLANE_DETAIL_OVERRIDES(queue_create)) {
      table_.queue_create = [](bp_context context, bp_queue* queue, bp_error* error) {
        return guarded(error, [&] { *queue = self(context).queue_create(); });
      };
    }
    if constexpr (BACKPLANE_DETAIL_OVERRIDES(queue_destroy)) {
      table_.queue_destroy = [](bp_context context, bp_queue queue) {
        self(context).queue_destroy(queue);
      };
    }
    if constexpr (BACKPLANE_DETAIL_OVERRIDES(queue_wait)) {
      table_.queue_wait = [](bp_context context, bp_queue queue, bp_fence fence, bp_error* error) {
        return guarded(error, [&] { self(context).queue_wait(queue, fence); });
      };
    }
    if constexpr (BACKPLANE_DETAIL_OVERRIDES(queue_import)) {
      table_.queue_import = [](bp_context context, void* native, bp_queue* queue, bp_error* error) {
        return guarded(error, [&] { *queue = self(context).queue_import(native); });
      };
    }
    if constexpr (BACKPLANE_DETAIL_OVERRIDES(fence_create)) {
      table_.fence_create = [](bp_context context, std::int32_t timed, bp_fence* fence,
                               bp_error* error) {
        return guarded(error, [&] { *fence = self(context).fence_create(timed != 0); });
      };
    }
    if constexpr (BACKPLANE_DETAIL_OVERRIDES(fence_destroy)) {
      table_.fence_destroy = [](bp_context context, bp_fence fence) {
        self(context).fence_destroy(fence);
      };
    }
    if constexpr (BACKPLANE_DETAIL_OVERRIDES(fence_record)) {
      table_.fence_record = [](bp_context context, bp_queue queue, bp_fence fence,
                               bp_error* error) {
        return guarded(error, [&] { self(context).fence_record(queue, fence); });
      };
    }
    if constexpr (BACKPLANE_DETAIL_OVERRIDES(fence_query)) {
      table_.fence_query = [](bp_context context, bp_fence fence, std::int32_t* passed,
                              bp_error* error) {
        return guarded(error, [&] { *passed = self(context).fence_query(fence) ? 1 : 0; });
      };
    }
    if constexpr (BACKPLANE_DETAIL_OVERRIDES(fence_wait)) {
      table_.fence_wait = [](bp_context context, bp_fence fence, bp_error* error) {
        return guarded(error, [&] { self(context).fence_wait(fence); });
      };
    }
    if constexpr (BACKPLANE_DETAIL_OVERRIDES(fence_elapsed)) {
      table_.fence_elapsed = [](bp_context context, bp_fence from, bp_fence to, double* seconds,
                                bp_error* error) {
        return guarded(error, [&] { *seconds = self(context).fence_elapsed(from, to); });
      };
    }
  }

  void add_memory() {
    if constexpr (BACKPLANE_DETAIL_OVERRIDES(memset)) {
      table_.memset = [](bp_context context, bp_queue queue, bp_address dst, std::uint8_t value,
                         std::uint64_t bytes, bp_error* error) {
        return guarded(error, [&] { self(context).memset(queue, dst, value, bytes); });
      };
    }
    if constexpr (BACKPLANE_DETAIL_OVERRIDES(host_allocate)) {
      table_.host_allocate = [](bp_context context, std::uint64_t bytes, void** memory,
                                bp_error* error) {
        return guarded(error, [&] { *memory = self(context).host_allocate(bytes); });
      };
    }
    if constexpr (BACKPLANE_DETAIL_OVERRIDES(host_deallocate)) {
      table_.host_deallocate = [](bp_context context, void* memory) {
        self(context).host_deallocate(memory);
      };
    }
    if constexpr (BACKPLANE_DETAIL_OVERRIDES(memory_info)) {
      table_.memory_info = [](bp_context context, std::uint64_t* free_bytes,
                              std::uint64_t* total_bytes, bp_error* error) {
        return guarded(error, [&] {
          const MemoryInfo info = self(context).memory_info();
          *free_bytes = info.free;
          *total_bytes = info.total;
        });
      };
    }
    if constexpr (BACKPLANE_DETAIL_OVERRIDES(copy_peer)) {
      table_.copy_peer = [](bp_context context, bp_queue queue, bp_context dst_context,
                            bp_address dst, bp_context src_context, bp_address src,
                            std::uint64_t bytes, bp_error* error) {
        return guarded(error, [&] {
          self(context).copy_peer(queue, self(dst_context), dst, self(src_context), src, bytes);
        });
      };
    }
    if constexpr (BACKPLANE_DETAIL_OVERRIDES(peer_enable)) {
      table_.peer_enable = [](bp_context context, bp_context peer, std::int32_t* enabled,
                              bp_error* error) {
        return guarded(error, [&] { *enabled = self(context).peer_enable(self(peer)) ? 1 : 0; });
      };
    }
    if constexpr (BACKPLANE_DETAIL_OVERRIDES(memory_import)) {
      table_.memory_import = [](bp_context context, void* native, std::uint64_t bytes,
                                bp_address* address, bp_error* error) {
        return guarded(error, [&] { *address = self(context).memory_import(native, bytes); });
      };
    }
  }

  void add_ops() {
    if constexpr (BACKPLANE_DETAIL_OVERRIDES(prepare)) {
      table_.prepare = [](bp_context context, const bp_op* op, bp_kernel* kernel,
                          std::uint64_t* scratch_bytes, bp_error* error) {
        return guarded(error, [&] {
          std::unique_ptr<Kernel> made = self(context).prepare_kernel(*op);
          *scratch_bytes = made->scratch_bytes();
          *kernel = reinterpret_cast<bp_kernel>(made.release());
        });
      };
      table_.launch = [](bp_context, bp_queue queue, bp_kernel kernel, const bp_launch* launch,
                         bp_error* error) {
        return guarded(error, [&] { reinterpret_cast<Kernel*>(kernel)->launch(queue, *launch); });
      };
      table_.release = [](bp_context, bp_kernel kernel) {
        delete reinterpret_cast<Kernel*>(kernel);
      };
      table_.packed_bytes = [](bp_context, bp_kernel kernel, std::size_t input) {
        return reinterpret_cast<Kernel*>(kernel)->packed_bytes(input);
      };
      table_.packed_format = [](bp_context, bp_kernel kernel, std::size_t input) {
        return reinterpret_cast<Kernel*>(kernel)->packed_format(input);
      };
      table_.pack = [](bp_context, bp_queue queue, bp_kernel kernel, std::size_t input,
                       bp_address dst, bp_address src, bp_error* error) {
        return guarded(error,
                       [&] { reinterpret_cast<Kernel*>(kernel)->pack(queue, input, dst, src); });
      };
    }
    table_.extension = [](bp_context context, const char* name) {
      const void* standard = Extensions<T>::find(name);
      return standard != nullptr ? standard : self(context).extension(name);
    };
    if constexpr (BACKPLANE_DETAIL_OVERRIDES(thread_idle)) {
      table_.thread_idle = [](bp_context context) { self(context).thread_idle(); };
    }
  }

  bp_backend table_{};
  std::vector<bp_option_spec> specs_;
  std::vector<const bp_option_spec*> spec_list_;
};

}  // namespace detail

/// The table of the backend class `T`, for `Registry::add`. It has the name of the first call,
/// which must be a string that lives as long as the process.
template <class T>
const bp_backend& backend_table(const char* name) {
  static_assert(std::is_base_of_v<Context, T>, "a backend derives from backplane::sdk::Context");
  return detail::Table<T>::get(name);
}

}  // namespace backplane::sdk

/// Exports a backend class from libbackplane_<name>.so. Use it once, outside any namespace.
#define BACKPLANE_PLUGIN(name, ...)                                                  \
  extern "C" const bp_backend* backplane_plugin_entry(std::int32_t /*host_major*/,   \
                                                      std::int32_t /*host_minor*/) { \
    try {                                                                            \
      return &::backplane::sdk::backend_table<__VA_ARGS__>(#name);                   \
    } catch (...) {                                                                  \
      return nullptr;                                                                \
    }                                                                                \
  }
