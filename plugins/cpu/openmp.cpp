#include "openmp.hpp"

#include <omp.h>
#include <unistd.h>

#include <exception>
#include <vector>

namespace backplane::cpu {
namespace {

constexpr std::size_t set_bytes = sizeof(CpuSet::words);

void add(CpuSet& to, const CpuSet& more) {
  CPU_OR_S(set_bytes, to.words.data(), to.words.data(), more.words.data());
}

/// 0 is the calling thread.
CpuSet cpus_of(pid_t thread) {
  CpuSet own;
  if (sched_getaffinity(thread, set_bytes, own.words.data()) != 0) {
    for (long cpu = 0; cpu < sysconf(_SC_NPROCESSORS_ONLN); ++cpu)
      CPU_SET_S(cpu, set_bytes, own.words.data());
  }
  CpuSet places;
  bool is_bound = false;
  for (int i = 0; i < omp_get_num_places(); ++i) {
    std::vector<int> ids(omp_get_place_num_procs(i));
    omp_get_place_proc_ids(i, ids.data());
    CpuSet place;
    for (const int id : ids) CPU_SET_S(id, set_bytes, place.words.data());
    is_bound = is_bound || CPU_EQUAL_S(set_bytes, place.words.data(), own.words.data());
    add(places, place);
  }
  return is_bound ? places : own;
}

}  // namespace

CpuSet thread_cpus() { return cpus_of(0); }

CpuSet process_cpus() {
  CpuSet cpus = thread_cpus();
  add(cpus, cpus_of(getpid()));
  return cpus;
}

void unbind_from_openmp(const CpuSet& cpus) {
  omp_get_max_threads();  // LLVM's runtime binds a thread at its first call.
  sched_setaffinity(0, set_bytes, cpus.words.data());
}

void run_without_openmp_threads(const std::function<void()>& work) {
  std::exception_ptr failure;
  const auto run = [&] {
    omp_set_num_threads(1);
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
  };
  if (omp_get_level() > 0) {
    // A team of one keeps oneDNN from seeing the host's thread numbers, and joining its barriers.
#pragma omp parallel num_threads(1)
    run();
  } else {
    // Here a team would bind the thread to a place. The count belongs to this thread alone.
    const int hosts_count = omp_get_max_threads();
    run();
    omp_set_num_threads(hosts_count);
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace backplane::cpu
