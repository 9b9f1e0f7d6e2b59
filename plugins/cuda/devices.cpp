/// Lists the GPUs, or says why there are none. It makes no CUDA context.
#include <array>
#include <cstdio>
#include <filesystem>
#include <fstream>

#include "context.hpp"

namespace backplane::cuda {
namespace {

/// A GPU that is there but cannot be used is worth a warning; a machine without one is not.
ErrorCode absence() {
  const auto first_word = [](const std::filesystem::path& file) {
    std::string word;
    std::ifstream(file) >> word;
    return word;
  };
  std::error_code ignored;
  for (const auto& device : std::filesystem::directory_iterator("/sys/bus/pci/devices", ignored)) {
    if (first_word(device.path() / "vendor") == "0x10de" &&
        first_word(device.path() / "class").starts_with("0x03")) {
      return ErrorCode::unusable;
    }
  }
  return std::filesystem::exists("/dev/nvidiactl", ignored) ? ErrorCode::unusable
                                                            : ErrorCode::unavailable;
}

std::string version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

std::string uuid_text(const cudaUUID_t& uuid, bool is_mig_instance) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text = is_mig_instance ? "MIG" : "GPU";
  for (int i = 0; i < 16; ++i) {
    const auto byte = static_cast<unsigned char>(uuid.bytes[i]);
    if (i % 2 == 0 && i != 2 && i <= 10) text += '-';
    text += {digits[byte >> 4], digits[byte & 15]};
  }
  return text;
}

std::string pci_address(const cudaDeviceProp& device) {
  std::array<char, 32> text{};
  static_cast<void>(std::snprintf(text.data(), text.size(), "%04x:%02x:%02x.0", device.pciDomainID,
                                  device.pciBusID, device.pciDeviceID));
  return text.data();
}

int count_devices(const Runtime& cuda, int driver_version, int runtime_version) {
  int count = 0;
  const cudaError_t status = cuda.cudaGetDeviceCount.raw(&count);
  if (status == cudaSuccess && count > 0) return count;
  cuda.cudaGetLastError.raw();
  if (status == cudaErrorStubLibrary) {
    throw Error(absence(),
                "no NVIDIA driver is loaded: libcuda.so is the toolkit's stub; take its stubs "
                "folder out of LD_LIBRARY_PATH");
  }
  if (status == cudaErrorInsufficientDriver && driver_version == 0)
    throw Error(absence(), "no NVIDIA driver is installed");
  if (status == cudaErrorInsufficientDriver) {
    throw Error(ErrorCode::unusable, "the NVIDIA driver is too old: it supports CUDA " +
                                         version_text(driver_version) +
                                         ", and the runtime is CUDA " +
                                         version_text(runtime_version) + "; upgrade the driver");
  }
  if (status == cudaSuccess || status == cudaErrorNoDevice) {
    const char* visible = secure_getenv("CUDA_VISIBLE_DEVICES");
    throw Error(
        ErrorCode::unavailable,
        std::string("the NVIDIA driver found no device") +
            (visible == nullptr ? ""
                                : std::string("; CUDA_VISIBLE_DEVICES is \"") + visible + "\""));
  }
  throw Error(ErrorCode::unusable, std::string("CUDA did not start: ") +
                                       cuda.cudaGetErrorString.raw(status) + " (" +
                                       cuda.cudaGetErrorName.raw(status) + ")");
}

const Runtime& load_runtime(const sdk::Settings& settings) {
  try {
    return Api::load(settings.text("library_path")).runtime;
  } catch (const Error& error) {
    throw Error(error.code() == ErrorCode::unavailable ? absence() : error.code(), error.what());
  }
}

}  // namespace

std::vector<sdk::Option> CUDAContext::options() {
  return {{"tensor_cores", sdk::Option::Type::boolean, "false",
           "Let f32 matmul and convolution round their inputs to TF32"},
          {"deterministic", sdk::Option::Type::boolean, "true",
           "With false, convolutions take cuDNN's fastest algorithm, of whatever kind"},
          {"library_path", sdk::Option::Type::string, "",
           "Absolute folders, with colons between, to load NVIDIA's libraries from, and from "
           "nowhere else"}};
}

std::vector<DeviceInfo> CUDAContext::devices(const sdk::Settings& settings) {
  const Runtime& cuda = load_runtime(settings);
  // Without a working driver these fail too; counting the devices then says why.
  int driver_version = 0;
  int runtime_version = CUDART_VERSION;
  cuda.cudaDriverGetVersion.quietly(&driver_version);
  cuda.cudaRuntimeGetVersion.quietly(&runtime_version);
  const int count = count_devices(cuda, driver_version, runtime_version);
  cuda.cudaDriverGetVersion(&driver_version);
  cuda.cudaRuntimeGetVersion(&runtime_version);
  if (runtime_version / 1000 != CUDART_VERSION / 1000) {
    throw Error(ErrorCode::unusable,
                cuda.library.path() + " is CUDA " + version_text(runtime_version) +
                    ", and the plugin was built for CUDA " + version_text(CUDART_VERSION));
  }

  std::vector<DeviceInfo> infos;
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp device{};
    cuda.cudaGetDeviceProperties(&device, index);
    const std::string name = device.name;
    infos.push_back(
        {.name = name,
         .uuid = uuid_text(device.uuid, name.find(" MIG ") != std::string::npos),
         .type = DeviceType::CUDA,
         .kind = DeviceKind::gpu,
         .memory_total = device.totalGlobalMem,
         .alignment = 256,
         .queue_count = 1 << 16,
         .simulated = name.starts_with("SIMULATED"),
         .splits_blocks = true,
         .has_pointers = true,
         .thread_safe = true,
         .properties = {
             {"compute_capability",
              std::to_string(device.major) + "." + std::to_string(device.minor)},
             {"pci_address", pci_address(device)},
             {"multiprocessors", std::to_string(device.multiProcessorCount)},
             {"max_threads_per_block", std::to_string(device.maxThreadsPerBlock)},
             {"max_shared_bytes_per_block", std::to_string(device.sharedMemPerBlockOptin)},
             {"driver_version", version_text(driver_version)},
             {"runtime_version", version_text(runtime_version)},
             {"runtime_library", cuda.library.path()}}});
  }
  return infos;
}

}  // namespace backplane::cuda
