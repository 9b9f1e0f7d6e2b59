#include "core/machine.hpp"
#include "core/memory.hpp"
#include "core/queue.hpp"

namespace cuda_standin {
namespace {

bool has_live_objects(int device) {
  for (const auto& [handle, entry] : machine().objects) {
    if (entry.object->device == device) return true;
  }
  for (const Allocation* allocation : live_allocations()) {
    if (allocation->device == device) return true;
  }
  return false;
}

}  // namespace

void reset() {
  Machine& m = machine();
  const std::lock_guard lock(m.mutex);
  m.current_call = "reset";
  for (int device = 0; device < max_devices; ++device) finish_device(device);
  for (int device = 0; device < max_devices; ++device) {
    m.devices[device].sticky_error = cudaSuccess;
    m.devices[device].runtime_met_error = false;
    if (has_live_objects(device)) continue;
    m.devices[device] = {};
    for (Device& other : m.devices) other.peers.reset(device);
  }
  m.settings = settings_from_environment();
  m.history = {};
  ++m.resets;
}

std::vector<std::string> violations() {
  const std::lock_guard lock(machine().mutex);
  return machine().history.violations;
}

int contexts_made(int device) {
  const std::lock_guard lock(machine().mutex);
  return machine().devices.at(device).has_context;
}

LiveCounts live() {
  const std::lock_guard lock(machine().mutex);
  LiveCounts counts;
  for (const Allocation* allocation : live_allocations()) {
    ++(allocation->pinned ? counts.pinned_allocations : counts.allocations);
  }
  for (const auto& [handle, entry] : machine().objects) {
    switch (entry.kind) {
      case Kind::stream: ++counts.streams; break;
      case Kind::event: ++counts.events; break;
      case Kind::module: ++counts.modules; break;
      case Kind::graph:
      case Kind::executable: ++counts.graphs; break;
      case Kind::program:
      case Kind::blas:
      case Kind::dnn: ++counts.handles; break;
      case Kind::generator: ++counts.generators; break;
      case Kind::tensor:
      case Kind::filter:
      case Kind::conv: ++counts.descriptors; break;
      case Kind::library:
      case Kind::kernel: break;
    }
  }
  return counts;
}

void set_machine(MachineState state) {
  const std::lock_guard lock(machine().mutex);
  machine().settings.state = state;
}

void set_model(const Model& model) {
  const std::lock_guard lock(machine().mutex);
  machine().settings.model = model;
}

void limit_nvrtc(int newest) {
  const std::lock_guard lock(machine().mutex);
  machine().settings.newest_nvrtc_architecture = newest;
}

void sabotage(Sabotage bug, bool on) {
  const std::lock_guard lock(machine().mutex);
  machine().settings.sabotage.set(static_cast<std::size_t>(bug), on);
}

void fail_call(std::size_t n) {
  const std::lock_guard lock(machine().mutex);
  machine().settings.call_to_fail = n;
  machine().history.fallible_calls = 0;
  if (n != 0) machine().history.failed_call.clear();
}

void fail_next(std::string_view name) {
  const std::lock_guard lock(machine().mutex);
  machine().settings.name_to_fail = name;
  machine().history.failed_call.clear();
}

std::size_t fallible_calls() {
  const std::lock_guard lock(machine().mutex);
  return machine().history.fallible_calls;
}

std::string failed_call() {
  const std::lock_guard lock(machine().mutex);
  return machine().history.failed_call;
}

bool failed_for_memory() {
  const std::lock_guard lock(machine().mutex);
  return machine().history.failed_for_memory;
}

void lose_device(int device, int error) {
  const std::lock_guard lock(machine().mutex);
  machine().devices.at(device).sticky_error = static_cast<cudaError_t>(error);
}

std::size_t calls(std::string_view name) {
  const std::lock_guard lock(machine().mutex);
  return machine().history.calls[std::string(name)].total;
}

std::size_t calls_on(std::string_view name, const void* stream) {
  const std::lock_guard lock(machine().mutex);
  return machine().history.calls[std::string(name)].by_stream[stream];
}

}  // namespace cuda_standin
