/// Where kernels compiled for the host meet the code that runs them.
#pragma once

#include <vector_types.h>

#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(default)
namespace cuda_standin {

inline constexpr unsigned warp_size = 32;
inline constexpr unsigned max_block_threads = 1024;
inline constexpr std::size_t max_argument_bytes = 1024;
inline constexpr std::size_t default_shared_bytes = 48 << 10;
inline constexpr std::size_t max_shared_bytes = 227 << 10;  ///< For a kernel that opts in.

/// All of a kernel's arguments.
struct alignas(64) KernelArgument {
  std::byte bytes[max_argument_bytes];
};

struct Parameter {
  std::size_t offset, bytes;
};

struct KernelCode {
  const char* name;
  const Parameter* parameters;
  std::size_t parameter_count;
  unsigned max_threads;
  std::size_t static_shared_bytes;  ///< Known only for what NVRTC compiled.
  void (*run_thread)(const void* argument);
};

/// Makes `code` known to cudaLibraryGetKernel in every library. Takes the lock; returns true.
bool register_kernel(const KernelCode& code);
/// Null if no such kernel was compiled. Needs the lock.
const KernelCode* kernel_named(const char* name);

/// Runs every thread of the grid. Needs the lock. A divergent barrier or shuffle is a violation,
/// thrown as a sticky `Failure`.
void run_grid(const KernelCode& code, dim3 grid, dim3 block, const KernelArgument& argument);

/// The built-in variables of the thread that is running.
struct Position {
  uint3 thread_index, block_index;
  dim3 block_size, grid_size;
};
extern Position position;

/// The place in a kernel's source at which a thread waits for others.
struct Site {
  const char* file;
  int line;
};

void wait_at_barrier(Site site);
/// Returns the `bits` of lane `own ^ lane_mask`, or all ones if that lane has exited.
std::uint64_t shuffle_xor(unsigned members, std::uint64_t bits, int lane_mask, int width,
                          Site site);

}  // namespace cuda_standin
#pragma GCC visibility pop
