/// The library's entry point, and the one device that it lists.
#include "adapter.hpp"
#include "buffer.hpp"
#include "layout_check.hpp"
#include "translator.hpp"

namespace backplane::ggml {
namespace {

/// Zeros, which ggml takes for "unknown", if the backend cannot tell.
MemoryInfo memory_now() noexcept {
  const Device& device = Adapter::get().device;
  try {
    MemoryInfo memory = device.memory_info();
    if (const auto& limit = device.option().memory_limit) {
      memory.total = std::min(memory.total, *limit);
      memory.free =
          std::min(memory.free, *limit - std::min(*limit, device.memory_stats().reserved));
    }
    return memory;
  } catch (const std::exception&) {
    return {};
  }
}

/// What ggml calls a backend is its handle for running graphs.
ggml_backend_t make_backend(ggml_backend_dev_t device, const char* /*parameters*/) {
  static ggml_guid guid = {'b', 'a', 'c', 'k', 'p', 'l', 'a', 'n', 'e'};
  ggml_backend_i calls{};
  calls.get_name = [](ggml_backend_t backend) { return ggml_backend_dev_name(backend->device); };
  calls.free = [](ggml_backend_t backend) { delete backend; };
  calls.graph_compute = [](ggml_backend_t, ggml_cgraph* graph) {
    return Adapter::get().compute(
        {ggml_graph_nodes(graph), static_cast<std::size_t>(ggml_graph_n_nodes(graph))});
  };
  return new (std::nothrow) ggml_backend{&guid, calls, device, nullptr};
}

/// What ggml holds pointers to.
struct Listing {
  Listing() {
    registration.api_version = GGML_BACKEND_API_VERSION;
    registration.iface.get_name = [](ggml_backend_reg_t) { return "Backplane"; };
    registration.iface.get_device_count = [](ggml_backend_reg_t) { return std::size_t{1}; };
    registration.iface.get_device = [](ggml_backend_reg_t, std::size_t) { return &get().device; };

    device.reg = &registration;
    ggml_backend_device_i& calls = device.iface;
    calls.get_name = [](ggml_backend_dev_t) { return "BP0"; };
    calls.get_description = [](ggml_backend_dev_t) { return get().description.c_str(); };
    calls.get_memory = [](ggml_backend_dev_t, std::size_t* free, std::size_t* total) {
      const MemoryInfo memory = memory_now();
      *free = memory.free;
      *total = memory.total;
    };
    // llama.cpp gives layers to no other type.
    calls.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
    calls.get_props = describe;
    calls.init_backend = make_backend;
    calls.get_buffer_type = [](ggml_backend_dev_t) { return &get().buffer_type; };
    calls.buffer_from_host_ptr = [](ggml_backend_dev_t, void* memory, std::size_t bytes,
                                    std::size_t) {
      return wrap_host_memory(&get().buffer_type, memory, bytes);
    };
    calls.supports_op = [](ggml_backend_dev_t, const ggml_tensor* node) { return is_taken(node); };
    calls.supports_buft = [](ggml_backend_dev_t, ggml_backend_buffer_type_t type) {
      return type == &get().buffer_type;
    };
  }

  static Listing& get() {
    static auto* const listing = new Listing;
    return *listing;
  }

  static void describe(ggml_backend_dev_t self, ggml_backend_dev_props* properties) {
    *properties = {};
    properties->name = self->iface.get_name(self);
    properties->description = self->iface.get_description(self);
    self->iface.get_memory(self, &properties->memory_free, &properties->memory_total);
    properties->type = self->iface.get_type(self);
    properties->caps.buffer_from_host_ptr = get().opened.info().type == DeviceType::CPU;
  }

  const Device& opened = Adapter::get().device;
  std::string description = opened.id() + ", " + opened.info().name;
  ggml_backend_reg registration{};
  ggml_backend_device device{};
  ggml_backend_buffer_type buffer_type = make_buffer_type(&device);
};

}  // namespace
}  // namespace backplane::ggml

extern "C" [[gnu::visibility("default")]] ggml_backend_reg_t ggml_backend_init() {
  try {
    backplane::ggml::check_ggml_layout();
    return &backplane::ggml::Listing::get().registration;
  } catch (const std::exception& error) {
    backplane::ggml::report("start", error);
    return nullptr;
  }
}
