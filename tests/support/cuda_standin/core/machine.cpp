#include "core/machine.hpp"

#include <pthread.h>

#include <cstdint>
#include <cstdio>

namespace cuda_standin {

Machine& machine() {
  static Machine* const instance = [] {
    auto* made = new Machine;
    made->settings = settings_from_environment();
    pthread_atfork([] { machine().mutex.lock(); }, [] { machine().mutex.unlock(); },
                   [] {
                     machine().forked = machine().driver_started;
                     machine().mutex.unlock();
                   });
    return made;
  }();
  return *instance;
}

ThreadState& this_thread() {
  [[gnu::tls_model("initial-exec")]] static thread_local ThreadState state;
  if (state.resets != machine().resets) state = {.resets = machine().resets};
  return state;
}

bool sabotaged(Sabotage bug) { return machine().settings.sabotage[static_cast<std::size_t>(bug)]; }

void log_violation(const std::string& message) {
  Machine& m = machine();
  const std::string& line = m.history.violations.emplace_back(m.current_call + ": " + message);
  std::fprintf(stderr, "CUDA stand-in violation: %s\n", line.c_str());
  if (m.settings.log_path.empty()) return;
  if (std::FILE* log = std::fopen(m.settings.log_path.c_str(), "a")) {
    std::fprintf(log, "%s\n", line.c_str());
    std::fclose(log);
  } else {
    std::perror(m.settings.log_path.c_str());
  }
}

void violate(const std::string& message, cudaError_t error) {
  log_violation(message);
  throw Failure{error, message};
}

void require(bool holds, const char* message) {
  if (!holds) violate(message);
}

void require_driver() {
  if (machine().forked) throw Failure{cudaErrorInitializationError};
  switch (machine().settings.state) {
    case MachineState::no_driver:
    case MachineState::old_driver: throw Failure{cudaErrorInsufficientDriver};
    case MachineState::stub_driver: throw Failure{cudaErrorStubLibrary};
    case MachineState::no_device: throw Failure{cudaErrorNoDevice};
    case MachineState::ok: machine().driver_started = true;
  }
}

Device& device_at(int ordinal) {
  require_driver();
  if (ordinal < 0 || ordinal >= machine().settings.device_count) {
    throw Failure{cudaErrorInvalidDevice};
  }
  return machine().devices[ordinal];
}

void make_current(int device) {
  device_at(device).has_context = true;
  this_thread().device = device;
}

int current_device() {
  require_driver();
  if (this_thread().device == no_device) make_current(0);
  return this_thread().device;
}

int require_healthy(int device) {
  const cudaError_t error = machine().devices[device].sticky_error;
  if (error != cudaSuccess) throw Failure{error, "the device is lost"};
  return device;
}

void require_current(int device, const char* what) {
  if (device == current_device()) return;
  violate(std::string("the ") + what + " is of device " + std::to_string(device) + " but device " +
              std::to_string(current_device()) + " is current",
          cudaErrorInvalidResourceHandle);
}

void* add_object(Kind kind, std::shared_ptr<Object> object) {
  static std::uintptr_t latest = 0x1000;
  void* handle = reinterpret_cast<void*>(latest += 16);  // NOLINT(performance-no-int-to-ptr)
  machine().objects.emplace(handle, Machine::Entry{kind, std::move(object)});
  return handle;
}

const std::shared_ptr<Object>& find_object(Kind kind, const void* handle) {
  static constexpr const char* names[] = {"stream",
                                          "event",
                                          "library",
                                          "kernel",
                                          "cuBLAS handle",
                                          "cuDNN handle",
                                          "generator",
                                          "tensor descriptor",
                                          "filter descriptor",
                                          "convolution descriptor",
                                          "module",
                                          "program",
                                          "graph",
                                          "executable graph"};
  const auto found = machine().objects.find(handle);
  if (found == machine().objects.end() || found->second.kind != kind) {
    violate(std::string("not a live ") + names[static_cast<int>(kind)],
            cudaErrorInvalidResourceHandle);
  }
  return found->second.object;
}

void destroy(Kind kind, const void* handle) {
  const int device = find_object(kind, handle)->device;
  machine().objects.erase(handle);
  if (device != no_device) require_healthy(device);
}

}  // namespace cuda_standin
