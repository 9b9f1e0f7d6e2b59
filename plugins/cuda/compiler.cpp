#include <algorithm>
#include <backplane/sdk/op.hpp>

#include "host_code.hpp"

namespace backplane::cuda {
namespace {

std::string architecture_option(const Nvrtc& nvrtc, int architecture) {
  int count = 0;
  nvrtc.nvrtcGetNumSupportedArchs(&count);
  std::vector<int> known(static_cast<std::size_t>(count));
  nvrtc.nvrtcGetSupportedArchs(known.data());
  std::erase_if(known, [&](int other) { return other > architecture; });
  if (known.empty()) {
    sdk::decline(nvrtc.library.path() + " no longer compiles for sm_" +
                 std::to_string(architecture) + "; load a prebuilt binary");
  }
  const int nearest = *std::max_element(known.begin(), known.end());
  return (nearest == architecture ? "-arch=sm_" : "-arch=compute_") + std::to_string(nearest);
}

bool names_architecture(std::string_view option) {
  return option.starts_with("-arch") || option.starts_with("--gpu-architecture");
}

}  // namespace

std::string compile_source(const Nvrtc& nvrtc, const bp_module_code& code, int architecture,
                           const sdk::Settings& settings) {
  if (std::string_view(code.data, code.bytes).find_last_not_of('\0') + 1 !=
      std::string_view(code.data).size()) {
    throw Error(ErrorCode::invalid_argument,
                "the source has a zero byte inside it; load a fatbin or a cubin as cuda_binary");
  }
  std::vector<const char*> options(code.options, code.options + code.option_count);
  std::string target;
  if (std::none_of(options.begin(), options.end(), names_architecture)) {
    target = architecture_option(nvrtc, architecture);
    options.insert(options.begin(), target.c_str());
  }

  nvrtcProgram program = nullptr;
  nvrtc.nvrtcCreateProgram(&program, code.data, "module.cu", 0, nullptr, nullptr);
  const auto destroy = [&](nvrtcProgram* made) { nvrtc.nvrtcDestroyProgram.quietly(made); };
  const std::unique_ptr<nvrtcProgram, decltype(destroy)> owner(&program, destroy);
  const auto read = [&](const auto& get_size, const auto& get) {
    std::size_t size = 0;
    get_size(program, &size);
    std::string bytes(size, '\0');
    if (size > 0) get(program, bytes.data());
    return bytes;
  };

  const nvrtcResult status =
      nvrtc.nvrtcCompileProgram.raw(program, static_cast<int>(options.size()), options.data());
  std::string log = read(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog);
  log.erase(log.find_last_not_of(std::string_view("\0\n ", 3)) + 1);
  if (status == NVRTC_ERROR_COMPILATION || status == NVRTC_ERROR_INVALID_OPTION)
    throw Error(ErrorCode::invalid_argument, "the CUDA source does not compile:\n" + log);
  if (!log.empty()) settings.log(LogLevel::info, "cuda: NVRTC says:\n" + log);
  nvrtc.nvrtcCompileProgram.check(status);

  std::string binary = read(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN);
  if (binary.empty()) binary = read(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX);
  if (binary.size() <= 1)
    throw Error(ErrorCode::invalid_argument, "with those options NVRTC makes no cubin and no PTX");
  return binary;
}

}  // namespace backplane::cuda
