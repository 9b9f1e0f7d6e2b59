/// What the Python package calls, as ops under `torch.ops.torch_backplane`.
#include <ATen/detail/PrivateUse1HooksInterface.h>

#include "fallback.hpp"
#include "generator.hpp"
#include "kernel.hpp"
#include "memory.hpp"

namespace torch_backplane {
namespace {

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  c10::DeviceIndex deviceCount() const override { return device_count(); }
  c10::DeviceIndex getCurrentDevice() const override { return resolved(); }
  bool hasPrimaryContext(c10::DeviceIndex index) const override { return is_open(index); }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return default_generator(index);
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return new_generator(index);
  }
  bool isPinnedPtr(const void* address) const override { return is_pinned(address); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }
  void resizePrivateUse1Bytes(const c10::Storage& storage, std::size_t bytes) const override {
    resize_storage(storage, bytes);
  }
};

void start(std::vector<std::string> selectors, const std::vector<std::string>& plugin_folders) {
  list_devices(std::move(selectors), {plugin_folders.begin(), plugin_folders.end()});
  c10::SetAllocator(device_type, device_allocator());
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  (new torch::Library(torch::Library::IMPL, "_", c10::DispatchKey::PrivateUse1, __FILE__, __LINE__))
      ->fallback(torch::CppFunction::makeFromBoxedFunction<fall_back>());
  for (const auto define_family :
       {define_views, define_copies, define_pointwise_ops, define_reductions, define_indexing,
        define_products, define_convolution, define_norms, define_attention, define_random,
        define_optimizers, define_autocast, define_collectives})
    define_family();
}

c10::DeviceIndex index_of(std::int64_t index) {
  TORCH_CHECK(index < 128, "there is no device backplane:", index);
  return static_cast<c10::DeviceIndex>(std::max<std::int64_t>(index, -1));
}

}  // namespace

TORCH_LIBRARY(torch_backplane, library) {
  library.def("start", start);
  library.def("device_count", [] { return std::int64_t{device_count()}; });
  library.def("fallbacks", fallback_counts);
  library.def("reset_fallbacks", reset_fallback_counts);
  library.def("generator", [](std::int64_t index) { return default_generator(index_of(index)); });
  library.def("device_name", [](std::int64_t index) {
    const bp::Device& device = device_at(index_of(index));
    return device.id() + ", " + device.info().name;
  });
  library.def("plugin_fallbacks", [](std::int64_t index) {
    return is_open(index_of(index))
               ? static_cast<std::int64_t>(device_at(index_of(index)).fallback_count())
               : 0;
  });
  library.def("memory_info", [](std::int64_t index) {
    const bp::MemoryInfo memory = guarded([&] { return device_at(index_of(index)).memory_info(); });
    return std::tuple<std::int64_t, std::int64_t>(memory.free, memory.total);
  });
}

}  // namespace torch_backplane
