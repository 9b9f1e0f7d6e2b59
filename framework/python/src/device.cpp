/// Devices, groups and arenas.
#include <nanobind/make_iterator.h>

#include "interpreter.hpp"
#include "plain_values.hpp"
#include "values.hpp"

namespace backplane::python {
namespace {

void bind_figures(nb::module_& module) {
  nb::class_<DeviceInfo> info(module, "DeviceInfo", "What a device says of itself.");
  bind_plain_value(info, &DeviceInfo::name, &DeviceInfo::uuid, &DeviceInfo::type, &DeviceInfo::kind,
                   &DeviceInfo::memory_total, &DeviceInfo::alignment, &DeviceInfo::max_allocation,
                   &DeviceInfo::simulated, &DeviceInfo::has_pointers, &DeviceInfo::host_addressable,
                   &DeviceInfo::properties);
  info.def_prop_ro("name", text_of(&DeviceInfo::name))
      .def_prop_ro("uuid", text_of(&DeviceInfo::uuid))
      .def_prop_ro("type", [](const DeviceInfo& self) { return to_string(self.type); })
      .def_prop_ro("kind", [](const DeviceInfo& self) { return to_string(self.kind); })
      .def_ro("memory_total", &DeviceInfo::memory_total)
      .def_ro("alignment", &DeviceInfo::alignment)
      .def_ro("max_allocation", &DeviceInfo::max_allocation)
      .def_ro("simulated", &DeviceInfo::simulated)
      .def_ro("has_pointers", &DeviceInfo::has_pointers)
      .def_ro("host_addressable", &DeviceInfo::host_addressable)
      .def_prop_ro("properties", [](const DeviceInfo& self) {
        nb::typed<nb::dict, nb::str, nb::str> all;
        for (const auto& [key, value] : self.properties) all[to_str(key)] = to_str(value);
        return all;
      });
  nb::class_<MemoryInfo> memory(module, "MemoryInfo", "Bytes, as the backend sees them.");
  bind_plain_value(memory, &MemoryInfo::free, &MemoryInfo::total);
  memory.def_ro("free", &MemoryInfo::free).def_ro("total", &MemoryInfo::total);
  nb::class_<MemoryStats> stats(module, "MemoryStats", "The allocator's figures. Sizes are bytes.");
  bind_plain_value(stats, &MemoryStats::live, &MemoryStats::reserved, &MemoryStats::peak_live,
                   &MemoryStats::peak_reserved, &MemoryStats::allocations,
                   &MemoryStats::backend_allocations);
  stats.def_ro("live", &MemoryStats::live)
      .def_ro("reserved", &MemoryStats::reserved)
      .def_ro("peak_live", &MemoryStats::peak_live)
      .def_ro("peak_reserved", &MemoryStats::peak_reserved)
      .def_ro("allocations", &MemoryStats::allocations)
      .def_ro("backend_allocations", &MemoryStats::backend_allocations);
}

void bind_arena(nb::module_& module) {
  nb::class_<Arena> arena(module, "Arena", "A named bump pool of device memory.");
  const nb::class_<Arena::Mark> mark(arena, "Mark", "A position to come back to.");
  arena.def_prop_ro("device", &Arena::device)
      .def_prop_ro("name", &Arena::name)
      .def(
          "empty",
          [](const Arena& self, const Numbers& shape, const AnyDType& dtype) {
            return View{unlocking(&Arena::empty)(self, to_dims(shape), to_dtype(dtype))};
          },
          "shape"_a, "dtype"_a = "f32", "A tensor that is valid until a revert to before it.")
      .def("mark", unlocking(&Arena::mark))
      .def("revert", unlocking(&Arena::revert), "mark"_a,
           "Takes back all that was allocated since `mark`.")
      .def("reset", unlocking(&Arena::reset), "Takes back everything.")
      .def_prop_ro("used", unlocking(&Arena::used))
      .def_prop_ro("reserved", unlocking(&Arena::reserved));
}

void bind_group(nb::module_& module) {
  nb::class_<DeviceGroup>(module, "DeviceGroup", "Devices that share one job, with peer access.")
      .def(nb::init<std::vector<Device>>(), "members"_a)
      .def("__len__", &DeviceGroup::size)
      .def(
          "__getitem__",
          [](const DeviceGroup& self, std::int64_t position) {
            const auto size = static_cast<std::int64_t>(self.size());
            if (position < -size || position >= size) throw nb::index_error("no such member");
            return self[static_cast<std::size_t>((position + size) % size)];
          },
          "position"_a)
      .def(
          "__iter__",
          [](const DeviceGroup& self) {
            return nb::make_iterator<nb::rv_policy::copy>(nb::type<DeviceGroup>(), "_Iterator",
                                                          self.begin(), self.end());
          },
          nb::keep_alive<0, 1>())
      .def("set_active", &DeviceGroup::set_active, "position"_a,
           "Makes that member current on this thread, for other libraries' calls.")
      .def_prop_ro("active", &DeviceGroup::active)
      .def_prop_rw("tensor_cores", &DeviceGroup::tensor_cores, &DeviceGroup::set_tensor_cores);
}

}  // namespace

void bind_device(nb::module_& module) {
  bind_figures(module);
  bind_arena(module);
  bind_group(module);
  nb::class_<Device> device(module, "Device", "An opened device, with its own streams and seed.");
  device.def_prop_ro("id", &Device::id)
      .def_prop_rw("label", &Device::label, &Device::set_label)
      .def_prop_ro("info", &Device::info)
      .def_prop_ro("option", &Device::option)
      .def_prop_ro("explanation", &Device::explanation)
      .def_prop_rw("seed", &Device::seed, &Device::set_seed, "Setting it restarts the random ops.")
      .def_prop_rw(
          "random_state",
          [](const Device& self) {
            const RandomState state = self.random_state();
            return std::pair(state.seed, state.offset);
          },
          [](const Device& self, std::pair<std::uint64_t, std::uint64_t> state) {
            self.set_random_state({state.first, state.second});
          },
          "The seed and the offset from which the random ops go on.")
      .def_prop_rw("tensor_cores", &Device::tensor_cores, &Device::set_tensor_cores)
      .def_prop_ro("fallback_count", &Device::fallback_count)
      .def("stream", unlocking(&Device::stream), "index"_a = 0, "It is made on first use.")
      .def(
          "wrap_stream",
          [](const Device& self, std::uintptr_t native) {
            // NOLINTNEXTLINE(performance-no-int-to-ptr)
            return unlocking(&Device::wrap_stream)(self, reinterpret_cast<void*>(native));
          },
          "native"_a, "A stream over another library's, which must outlive the device.")
      .def("arena", &Device::arena, "name"_a, "It is made on first use.")
      .def(
          "allocate_host",
          [](const Device& self, const Numbers& shape, const AnyDType& dtype) {
            return Pinned(self, to_dims(shape), to_dtype(dtype));
          },
          "shape"_a, "dtype"_a = "f32", "Pinned host memory, for asynchronous transfers.")
      .def(
          "synchronize",
          [](const Device& self) {
            for (const Stream& stream : self.streams()) heed_signals_until(stream);
            unlocked([&] { self.synchronize(); });
          },
          "Waits for every stream, and raises the first failure.")
      .def("memory_info", unlocking(&Device::memory_info))
      .def("memory_stats", &Device::memory_stats)
      .def("trim", unlocking(&Device::trim), "Gives cached memory back to the backend.")
      .def("enable_peer_access", unlocking(&Device::enable_peer_access), "peer"_a)
      .def("__repr__", [](const Device& self) { return "<Device " + self.id() + ">"; });
  bind_equality<Device>(device,
                        [](const Device& self) { return std::hash<std::string>()(self.id()); });
}

}  // namespace backplane::python
