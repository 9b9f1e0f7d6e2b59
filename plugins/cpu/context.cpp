#include "context.hpp"

#include <malloc.h>
#include <sys/mman.h>

#include <atomic>
#include <backplane/sdk/export.hpp>
#include <backplane/sdk/kernel_table.hpp>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "kernels.hpp"
#include "onednn.hpp"
#include "openmp.hpp"
#include "simd.hpp"
#include "system.hpp"
#include "thread_pool.hpp"

namespace backplane::cpu {
namespace {

constexpr std::uint64_t huge_page = 2 << 20;

/// By every open. The system promises memory that it does not have, and then kills the process.
std::atomic<std::uint64_t> allocated{0};

/// Never destroyed, since devices may be used during exit.
const System& this_system() {
  static const auto* const system = new System;
  return *system;
}

std::uint64_t memory_total() {
  static const std::uint64_t total = this_system().memory().total;
  return total;
}

int thread_budget() { return this_system().thread_budget(thread_cpus().count()); }

int default_threads() {
  static const int threads = [] {
    const char* variable = secure_getenv("OMP_NUM_THREADS");
    const long asked = variable == nullptr ? 0 : std::strtol(variable, nullptr, 10);
    return static_cast<int>(
        std::min<long>({thread_budget(), asked > 0 ? asked : max_threads, max_threads}));
  }();
  return threads;
}

/// The budget may have shrunk since the default was taken, as in a forked and pinned worker.
int threads_for(const sdk::Settings& settings) {
  const auto asked = static_cast<int>(settings.number("threads"));
  return asked == default_threads() ? std::min(asked, thread_budget()) : asked;
}

/// The ops that the plugin does. It declines all others.
constexpr sdk::KernelRow<const CPUContext> kernel_table[] = {
    {"map", prepare_primitive},
    {"reduce", prepare_primitive},
    {"scan", prepare_primitive},
    {"sort", prepare_primitive},
    {"scatter", prepare_primitive},
    {"fill", prepare_copy},
    {"copy", prepare_copy},
    {"gather_rows", prepare_gather_rows},
    {"random_uniform", prepare_random},
    {"random_normal", prepare_random},
    {"add", prepare_map<Function::add>},
    {"sub", prepare_map<Function::sub>},
    {"mul", prepare_map<Function::mul>},
    {"div", prepare_map<Function::div>},
    {"min", prepare_map<Function::min>},
    {"max", prepare_map<Function::max>},
    {"axpby", prepare_map<Function::axpby>},
    {"relu_backward", prepare_map<Function::relu_backward>},
    {"neg", prepare_map<Function::neg>},
    {"abs", prepare_map<Function::abs>},
    {"exp", prepare_map<Function::exp>},
    {"log", prepare_map<Function::log>},
    {"sqrt", prepare_map<Function::sqrt>},
    {"tanh", prepare_map<Function::tanh>},
    {"sigmoid", prepare_map<Function::sigmoid>},
    {"relu", prepare_map<Function::relu>},
    {"gelu", prepare_gelu},
    {"sum", prepare_reduction},
    {"mean", prepare_reduction},
    {"reduce_max", prepare_reduction},
    {"reduce_min", prepare_reduction},
    {"argmax", prepare_reduction},
    {"matmul", prepare_matmul},
    {"conv2d", prepare_convolution},
    {"conv2d_backward_input", prepare_convolution},
    {"conv2d_backward_weight", prepare_convolution},
    {"max_pool2d", prepare_pooling},
    {"max_pool2d_backward", prepare_pooling},
    {"avg_pool2d", prepare_pooling},
    {"avg_pool2d_backward", prepare_pooling},
    {"softmax", prepare_rows},
    {"log_softmax", prepare_rows},
    {"layer_norm", prepare_rows},
    {"rms_norm", prepare_rows},
    {"softmax_cross_entropy", prepare_rows},
    {"attention", prepare_attention},
    {"quantized_matmul", prepare_quantized_matmul},
    {"dequantize", prepare_dequantize},
};

}  // namespace

std::vector<sdk::Option> CPUContext::options() {
  return {{"threads", sdk::Option::Type::integer, std::to_string(default_threads()),
           "Compute threads; by default, what affinity, the cgroup quota and OMP_NUM_THREADS allow",
           1, max_threads}};
}

std::vector<DeviceInfo> CPUContext::devices(const sdk::Settings& settings) {
  return {{.name = this_system().processor_name(),
           .type = DeviceType::CPU,
           .kind = DeviceKind::cpu,
           .memory_total = memory_total(),
           .alignment = 64,
           .splits_blocks = true,
           .has_pointers = true,
           .host_addressable = true,
           .thread_safe = true,
           .properties = {{"threads", std::to_string(threads_for(settings))},
                          {"instruction_set", simd().instruction_set},
                          {"onednn_version", onednn::version()}}}};
}

CPUContext::CPUContext(int /*index*/, const sdk::Settings& settings)
    : settings_(settings), threads_(threads_for(settings)) {
  static std::atomic<bool> has_warned{false};
  if (!onednn::is_usable() && !has_warned.exchange(true)) {
    settings.log(LogLevel::warning,
                 "cpu: this build of oneDNN would ignore the option \"threads\", so slower kernels "
                 "are used; install one that is built for OpenMP or sequentially");
  }
}

void* CPUContext::allocate(std::uint64_t bytes) {
  if (allocated + bytes > memory_total()) {
    throw Error(ErrorCode::out_of_memory, "that would pass the " + std::to_string(memory_total()) +
                                              " bytes that this process may use");
  }
  if (!has_address_space(bytes + address_space_headroom)) {
    throw Error(ErrorCode::out_of_memory,
                "that would leave the process too little under its ulimit -v or -d");
  }
  if (bytes >= huge_page) return map_huge_pages(bytes);
  void* memory = nullptr;
  if (posix_memalign(&memory, 64, bytes) != 0) return nullptr;
  allocated += malloc_usable_size(memory);
  return memory;
}

/// Not from the heap: the advice would outlive the block, and the system would fill the gaps there.
void* CPUContext::map_huge_pages(std::uint64_t bytes) {
  std::size_t room = bytes + huge_page;
  void* memory = mmap(nullptr, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  const std::span mapping(static_cast<std::byte*>(memory), room);
  std::align(huge_page, bytes, memory, room);
  madvise(memory, bytes, MADV_HUGEPAGE);
  const std::lock_guard lock(mutex_);
  mappings_.emplace(memory, mapping);
  allocated += bytes;
  return memory;
}

void CPUContext::deallocate(void* memory) noexcept {
  std::unique_lock lock(mutex_);
  const auto mapping = mappings_.extract(memory);
  lock.unlock();
  if (mapping) {
    allocated -= mapping.mapped().size() - huge_page;
    munmap(mapping.mapped().data(), mapping.mapped().size());
    return;
  }
  allocated -= malloc_usable_size(memory);
  std::free(memory);
}

void CPUContext::copy(bp_queue /*queue*/, CopyDirection /*direction*/, Address dst, Address src,
                      std::uint64_t bytes) {
  std::memmove(sdk::pointer(dst), sdk::pointer(src),
               bytes);  // Wrapped memory may be on both sides.
}

void CPUContext::memset(bp_queue /*queue*/, Address dst, std::uint8_t value, std::uint64_t bytes) {
  std::memset(sdk::pointer(dst), value, bytes);
}

MemoryInfo CPUContext::memory_info() { return this_system().memory(); }

void CPUContext::copy_peer(bp_queue queue, DeviceContext& /*dst_context*/, Address dst,
                           DeviceContext& /*src_context*/, Address src, std::uint64_t bytes) {
  copy(queue, CopyDirection::on_device, dst, src, bytes);
}

Address CPUContext::memory_import(void* native, std::uint64_t /*bytes*/) { return {native, 0}; }

std::unique_ptr<Kernel> CPUContext::prepare(sdk::Op& op) {
  return sdk::prepare_from(kernel_table, *this, op);
}

void CPUContext::parallel_for(std::int64_t count, bp_range_body body, void* user) {
  // Only the host knows what an item costs, so any two are worth sharing.
  cpu::parallel_for(threads_, count, 1 << 15,
                    [&](std::int64_t begin, std::int64_t end) { body(user, begin, end); });
}

}  // namespace backplane::cpu

BACKPLANE_PLUGIN(cpu, backplane::cpu::CPUContext)
