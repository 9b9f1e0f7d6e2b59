/// Controls the test-only stand-ins for the CUDA runtime, cuBLAS, cuDNN, cuRAND and NVRTC.
///
/// The simulated machine has three devices of 1 GiB; only 0 and 1 can be peers. Queued work runs
/// when something waits for it, or at the third query of an event or stream. New memory is NaN.
/// A call that breaks a rule fails and is logged as a violation.
///
/// NVRTC is the real one, which needs no GPU. What runs is a build of the same source for the host.
///
/// These variables are read at first use and by `reset`:
///   CUDA_STANDIN_LOG         a file to which each violation is appended, one a line
///   CUDA_STANDIN_MACHINE     ok, no_driver, stub_driver, old_driver or no_device
///   CUDA_STANDIN_SABOTAGE    names from `Sabotage`, separated by commas
///   CUDA_STANDIN_FAIL_CALL   the argument of `fail_call`
///   CUDA_STANDIN_DEVICES     1 to 8 devices; 2n and 2n + 1 can be peers
///   CUDA_STANDIN_MEMORY_MIB  the memory of each device
///
/// Any thread may call these functions, also while the process exits.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace cuda_standin {

/// What the runtime finds when it starts.
enum class MachineState { ok, no_driver, stub_driver, old_driver, no_device };

/// Bugs that the stand-in can act out on its caller's behalf, to show that a test notices them.
enum class Sabotage {
  drop_event_wait,          ///< cudaStreamWaitEvent orders nothing.
  swap_leading_dimensions,  ///< Every GEMM exchanges lda and ldb.
  skip_device_guard,        ///< cuCtxSetCurrent does nothing.
  leave_tf32_on,            ///< cuBLAS and cuDNN round f32 to TF32 in every mode.
};

/// How the devices and their driver present themselves. Kernels run alike on all.
struct Model {
  std::string name = "SIMULATED GPU";  ///< The device's number follows it.
  int compute_capability = 90;
  int driver_lead = 20;  ///< The driver's CUDA version less the runtime's: 10 a minor version.
  int queries_until_done = 3;
};

/// What has been created and not yet destroyed.
struct LiveCounts {
  int allocations = 0;
  int pinned_allocations = 0;
  int streams = 0;
  int events = 0;
  int handles = 0;  ///< Of cuBLAS, cuDNN and NVRTC.
  int generators = 0;
  int descriptors = 0;
  int modules = 0;
  int graphs = 0;  ///< Executable or not.

  bool operator==(const LiveCounts&) const = default;
};

/// Finishes all queued work, revives lost devices, clears violations and call counts, and takes
/// the settings from the environment again. No thread has a current context or a last error after
/// it. Live objects stay valid; a device that has none loses its context and its peer access.
void reset();

/// The rules broken since `reset`, each as "call: what was wrong". They also go to stderr.
std::vector<std::string> violations();

/// 1 if the primary context of `device` has been made, else 0.
int contexts_made(int device);

LiveCounts live();

void set_machine(MachineState state);
void set_model(const Model& model);

/// Makes NVRTC an old one, which knows no architecture past `newest`, such as 80.
void limit_nvrtc(int newest);

void sabotage(Sabotage bug, bool on = true);

/// Makes the `n`th fallible call from now (1 is the next, 0 is none) fail once, with an error that
/// is not sticky. A call that only destroys or waits does its job before it fails. Versions, error
/// strings, the last error, cuCtxGetCurrent and cuCtxSetCurrent are not fallible.
void fail_call(std::size_t n);

/// The same for the next call of that name.
void fail_next(std::string_view name);

/// How many fallible calls were made since `fail_call` or `reset`.
std::size_t fallible_calls();

/// The name of the call that the latest `fail_call` hit, or "" if it has hit none.
std::string failed_call();
/// Whether that call failed for lack of memory, as those that create something do.
bool failed_for_memory();

/// Drops the work queued on `device`, whose calls return the sticky `error` until `reset`.
/// The last error shows it once a call of the runtime has met it. Calls that destroy something
/// still destroy it. The default is cudaErrorIllegalAddress.
void lose_device(int device, int error = 700);

/// How often `name` was called since `reset`. Names have no "_v2": ask for "cublasCreate".
std::size_t calls(std::string_view name);

/// How many calls of `name` queued work on the cudaStream_t `stream` since `reset`.
std::size_t calls_on(std::string_view name, const void* stream);

}  // namespace cuda_standin
#pragma GCC visibility pop
