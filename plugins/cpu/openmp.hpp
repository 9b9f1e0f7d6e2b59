/// All that the plugin knows of OpenMP. It starts no OpenMP thread, but oneDNN would, and the host
/// may share that runtime.
#pragma once

#include <sched.h>

#include <array>
#include <functional>

namespace backplane::cpu {

/// An affinity mask, for up to 16,384 CPUs.
struct CpuSet {
  int count() const { return CPU_COUNT_S(sizeof(words), words.data()); }

  std::array<cpu_set_t, 16> words{};
};

/// The calling thread's affinity. OMP_PROC_BIND and its kin bind a thread to one of OpenMP's
/// places; for such a thread it is all of the places.
CpuSet thread_cpus();
/// Those of the calling thread and of the main thread.
CpuSet process_cpus();
/// Gives the calling thread that affinity, in such a way that OpenMP will not bind it later.
void unbind_from_openmp(const CpuSet& cpus);

/// Calls `work` while OpenMP tells it that there is one thread, and that this is it. The host's
/// settings and teams are as they were afterwards.
void run_without_openmp_threads(const std::function<void()>& work);

}  // namespace backplane::cpu
