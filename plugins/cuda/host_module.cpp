/// Loads and launches a host's own kernels.
#include <list>

#include "context.hpp"
#include "host_code.hpp"

namespace backplane::cuda {
namespace {

/// What a `bp_function` points to.
struct HostFunction {
  CUfunction function = nullptr;
  std::vector<std::size_t> parameter_bytes;
  int max_threads = 0;
  int static_shared_bytes = 0;
  std::atomic<bool> has_all_shared_memory{false};
};

/// What a `bp_module` points to.
struct HostModule {
  std::string binary;  ///< The driver may load each kernel only when it is asked for.
  Owned<CUmodule, CUresult> module;
  std::mutex mutex;
  std::list<HostFunction> functions;
};

[[noreturn]] void refuse_code(const std::string& message) {
  throw Error(ErrorCode::invalid_argument, message);
}

Owned<CUmodule, CUresult> load_binary(const ModuleDriver& driver, const std::string& binary,
                                      int architecture) {
  std::array<char, 4096> log{};
  std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes numbers in place of pointers.
  std::array<void*, 2> values{log.data(), reinterpret_cast<void*>(log.size() - 1)};
  CUmodule module = nullptr;
  const CUresult status =
      driver.load.raw(&module, binary.data(), options.size(), options.data(), values.data());
  const std::string detail = log[0] == '\0' ? "" : ":\n" + std::string(log.data());
  switch (status) {
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
      refuse_code("the module has no code for this GPU; compile it for sm_" +
                  std::to_string(architecture) + ", or to PTX" + detail);
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
      refuse_code("the PTX is newer than the driver; upgrade that, or load a cubin" + detail);
    case CUDA_ERROR_INVALID_PTX: refuse_code("the PTX does not compile" + detail);
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_INVALID_SOURCE:
    case CUDA_ERROR_NOT_FOUND:
    case CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND:
      refuse_code("the driver refuses the module's code, with error " + std::to_string(status) +
                  detail);
    default: driver.load.check(status);
  }
  return {module, {&driver.unload}};
}

/// The driver gives no count, but refuses the index past the last.
std::vector<std::size_t> parameter_sizes(const ModuleDriver& driver, CUfunction function) {
  std::vector<std::size_t> sizes;
  for (std::size_t offset = 0, size = 0;; sizes.push_back(size)) {
    const CUresult status = driver.get_parameter.raw(function, sizes.size(), &offset, &size);
    if (status == CUDA_ERROR_INVALID_VALUE) return sizes;
    driver.get_parameter.check(status);
  }
}

void check_arguments(const HostFunction& function, const bp_function_call& call) {
  const std::vector<std::size_t>& wanted = function.parameter_bytes;
  if (call.argument_count != wanted.size()) {
    refuse_code("it takes " + std::to_string(wanted.size()) + " arguments, not " +
                std::to_string(call.argument_count));
  }
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const bool is_memory = call.arguments[i]->value == nullptr;
    const std::uint64_t given = is_memory ? sizeof(void*) : call.arguments[i]->value_bytes;
    if (given == wanted[i]) continue;
    refuse_code("its argument " + std::to_string(i) + " has " + std::to_string(wanted[i]) +
                " bytes, and " + (is_memory ? "a pointer" : "a value") + " of " +
                std::to_string(given) + " was given; pass the very type that it takes");
  }
}

void check_limit(const char* what, std::uint64_t asked, std::uint64_t most) {
  if (asked > most) {
    refuse_code(std::to_string(asked) + " " + what + " are too many; the most is " +
                std::to_string(most));
  }
}

}  // namespace

bp_module CUDAContext::module_load(const bp_module_code& code) {
  const int architecture = device_.major * 10 + device_.minor;
  auto loaded = std::make_unique<HostModule>();
  if (code.format == BP_CODE_CUDA_SOURCE) {
    loaded->binary = compile_source(api_.nvrtc(), code, architecture, settings_);
  } else if (code.format == BP_CODE_CUDA_BINARY) {
    if (code.option_count > 0) refuse_code("a prebuilt module takes no compiler options");
    loaded->binary.assign(code.data, code.bytes);
    check_binary(loaded->binary);
  } else {
    sdk::decline("CUDA loads only CUDA C++, a fatbin, a cubin or PTX");
  }
  const Scope scope(*this);
  loaded->module = load_binary(api_.module_driver(), loaded->binary, architecture);
  return reinterpret_cast<bp_module>(loaded.release());
}

void CUDAContext::module_unload(bp_module module) noexcept {
  clean_up([&] { delete reinterpret_cast<HostModule*>(module); });
}

bp_function CUDAContext::function_find(bp_module module, const char* name) {
  const Scope scope(*this);
  const ModuleDriver& driver = api_.module_driver();
  HostModule& owner = *reinterpret_cast<HostModule*>(module);
  std::list<HostFunction> made(1);
  HostFunction& found = made.front();
  const CUresult status = driver.get_function.raw(&found.function, owner.module.get(), name);
  if (status == CUDA_ERROR_NOT_FOUND || *name == '\0') {
    refuse_code("the module has no kernel \"" + std::string(name) +
                "\"; a kernel keeps its name only if it is declared extern \"C\"");
  }
  driver.get_function.check(status);
  found.parameter_bytes = parameter_sizes(driver, found.function);
  driver.get_attribute(&found.max_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, found.function);
  driver.get_attribute(&found.static_shared_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                       found.function);
  const std::lock_guard lock(owner.mutex);
  owner.functions.splice(owner.functions.end(), made);
  return reinterpret_cast<bp_function>(&found);
}

CUfunction CUDAContext::find_in(bp_module module, const char* name) {
  return reinterpret_cast<HostFunction*>(function_find(module, name))->function;
}

void CUDAContext::function_check(bp_function function, const bp_function_call& call) {
  HostFunction& host = *reinterpret_cast<HostFunction*>(function);
  check_arguments(host, call);
  for (std::size_t i = 0; i < 3; ++i) {
    constexpr std::array groups{"groups along x", "groups along y", "groups along z"};
    constexpr std::array threads{"threads along x", "threads along y", "threads along z"};
    check_limit(groups[i], call.groups[i], device_.maxGridSize[i]);
    check_limit(threads[i], call.threads[i], device_.maxThreadsDim[i]);
  }
  check_limit("threads in a group", call.threads[0] * call.threads[1] * call.threads[2],
              host.max_threads);

  const std::size_t own = host.static_shared_bytes;
  const std::size_t room = std::max(device_.sharedMemPerBlockOptin, own) - own;
  check_limit("bytes of shared memory", call.shared_bytes, room);
  if (own + call.shared_bytes <= device_.sharedMemPerBlock || host.has_all_shared_memory) return;
  const Scope scope(*this);
  api_.module_driver().set_attribute(host.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                     static_cast<int>(room));
  host.has_all_shared_memory = true;
}

void CUDAContext::function_launch(bp_queue queue, bp_function function,
                                  const bp_function_call& call) {
  // The addresses of the arguments, and then the pointers that are arguments.
  const std::size_t count = call.argument_count;
  std::vector<void*> slots(2 * count);
  for (std::size_t i = 0; i < count; ++i) {
    const bp_argument& argument = *call.arguments[i];
    slots[count + i] = argument.value == nullptr ? sdk::pointer(argument.address) : nullptr;
    slots[i] = argument.value == nullptr ? &slots[count + i] : const_cast<void*>(argument.value);
  }
  on_queue(queue, [&](Queue& on) {
    driver_.launch(reinterpret_cast<HostFunction*>(function)->function, call.groups[0],
                   call.groups[1], call.groups[2], call.threads[0], call.threads[1],
                   call.threads[2], call.shared_bytes, on.stream, slots.data(), nullptr);
  });
}

}  // namespace backplane::cuda
