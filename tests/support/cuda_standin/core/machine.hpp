/// The state that all stand-in libraries share. Every function here needs `machine().mutex` held.
#pragma once

#include <driver_types.h>

#include <array>
#include <bitset>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "cuda_standin.hpp"

namespace cuda_standin {

inline constexpr int max_devices = 8;
inline constexpr int no_device = -1;
inline constexpr int architecture = 90;

enum class Kind {
  stream,
  event,
  library,
  kernel,
  blas,
  dnn,
  generator,
  tensor,
  filter,
  conv,
  module,
  program,
  graph,
  executable
};

/// What an opaque handle stands for. Each subclass names its own `kind`.
struct Object {
  int device = no_device;
};

struct Device {
  bool has_context = false;
  cudaError_t sticky_error = cudaSuccess;
  bool runtime_met_error =
      false;  ///< The libraries have runtimes of their own, which do not count.
  std::size_t used_bytes = 0;
  std::bitset<max_devices> peers;  ///< The devices whose memory this one may touch.
};

struct Settings {
  MachineState state = MachineState::ok;
  Model model;
  int device_count = 3;
  std::size_t device_bytes = std::size_t{1} << 30;
  std::bitset<4> sabotage;
  std::size_t call_to_fail = 0;
  std::string name_to_fail;
  int newest_nvrtc_architecture = 1000;
  std::string log_path;
};

struct CallCount {
  std::size_t total = 0;
  std::map<const void*, std::size_t> by_stream;
};

struct History {
  std::vector<std::string> violations;
  std::map<std::string, CallCount, std::less<>> calls;
  std::size_t fallible_calls = 0;
  std::string failed_call;
  bool failed_for_memory = false;
};

struct Machine {
  struct Entry {
    Kind kind;
    std::shared_ptr<Object> object;
  };

  std::mutex mutex;
  Settings settings;
  History history;
  std::array<Device, max_devices> devices;
  std::map<const void*, Entry> objects;
  std::string current_call;
  std::bitset<3> dnn_parts_loaded;
  unsigned resets = 0;
  bool driver_started = false;
  bool forked = false;  ///< This process is a child of one that had started the driver.
};

struct ThreadState {
  int device = no_device;  ///< Whose context is current.
  cudaError_t last_error = cudaSuccess;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
  unsigned resets = 0;
};

/// Ends a call with an error, from which each library derives its own status.
struct Failure {
  cudaError_t error;
  std::string message = {};
};

/// Never destroyed. Needs no lock.
Machine& machine();
ThreadState& this_thread();

/// Aborts if a variable has a value that `cuda_standin.hpp` does not list.
Settings settings_from_environment();
bool sabotaged(Sabotage bug);

void log_violation(const std::string& message);
/// Logs a violation and throws it as a `Failure`.
[[noreturn]] void violate(const std::string& message, cudaError_t error = cudaErrorInvalidValue);
/// It is a violation, described by `message`, unless `holds`.
void require(bool holds, const char* message);

/// The caller's variable behind `pointer`, which must not be null.
template <class T>
T& out(T* pointer) {
  require(pointer != nullptr, "an output pointer is null");
  return *pointer;
}

/// Fails as the runtime does on a machine that has no usable driver or device.
void require_driver();
/// Fails unless `ordinal` names a device.
Device& device_at(int ordinal);
/// Makes the context of `device` if need be, and makes it current.
void make_current(int device);
/// The thread's device. With no context current, that is device 0, whose context gets made.
int current_device();
/// Fails with the sticky error of `device`, if it has one. Returns `device`.
int require_healthy(int device);
/// It is a violation unless `device`, which owns `what`, is the thread's device.
void require_current(int device, const char* what);

/// Returns a handle that has never been used before.
void* add_object(Kind kind, std::shared_ptr<Object> object);
/// It is a violation unless `handle` is live and of that kind.
const std::shared_ptr<Object>& find_object(Kind kind, const void* handle);

template <class T, class Handle>
T& create(Handle* handle, int device = no_device) {
  Handle& result = out(handle);
  auto object = std::make_shared<T>();
  object->device = device;
  result = static_cast<Handle>(add_object(T::kind, object));
  return *object;
}

template <class T>
T& find(const void* handle) {
  return static_cast<T&>(*find_object(T::kind, handle));
}

/// As `find`, for a library handle, which must be of the thread's device.
template <class T>
T& find_current(const void* handle) {
  T& object = find<T>(handle);
  require_current(object.device, "handle");
  return object;
}

/// Destroys the object, and only then fails if its device is lost.
void destroy(Kind kind, const void* handle);

}  // namespace cuda_standin
