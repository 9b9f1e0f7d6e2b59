/// Versions, the list of devices, and peer access.
#include <cstdio>
#include <cstring>

#include "core/kernel.hpp"
#include "cudart/runtime_call.hpp"

using namespace cuda_standin;

namespace {

cudaDeviceProp properties_of(int device) {
  device_at(device);
  cudaDeviceProp p{};
  const Model& model = machine().settings.model;
  std::snprintf(p.name, sizeof p.name, "%s %d", model.name.c_str(), device);
  std::memcpy(p.uuid.bytes, "SIMULATED-GPU-0", sizeof p.uuid.bytes);
  p.uuid.bytes[15] = static_cast<char>(device + 1);
  p.totalGlobalMem = machine().settings.device_bytes;
  p.major = model.compute_capability / 10;
  p.minor = model.compute_capability % 10;
  p.multiProcessorCount = 2;
  p.pciBusID = 0x10 + device;
  p.warpSize = 32;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = 1024;
  p.maxThreadsDim[2] = 64;
  p.maxGridSize[0] = 0x7fffffff;
  p.maxGridSize[1] = p.maxGridSize[2] = 65535;
  p.maxThreadsPerMultiProcessor = 2048;
  p.maxBlocksPerMultiProcessor = 32;
  p.regsPerBlock = p.regsPerMultiprocessor = 65536;
  p.sharedMemPerBlock = default_shared_bytes;
  p.sharedMemPerBlockOptin = max_shared_bytes;
  p.l2CacheSize = 1 << 20;
  p.memoryBusWidth = 256;
  p.asyncEngineCount = 2;
  p.unifiedAddressing = p.canMapHostMemory = p.concurrentKernels = 1;
  return p;
}

int attribute_of(int device, cudaDeviceAttr attribute) {
  const cudaDeviceProp p = properties_of(device);
  switch (attribute) {
    case cudaDevAttrComputeMode: return cudaComputeModeDefault;
    case cudaDevAttrClockRate:
    case cudaDevAttrMemoryClockRate: return 1'000'000;
    case cudaDevAttrComputeCapabilityMajor: return p.major;
    case cudaDevAttrComputeCapabilityMinor: return p.minor;
    case cudaDevAttrMultiProcessorCount: return p.multiProcessorCount;
    case cudaDevAttrPciDomainId: return p.pciDomainID;
    case cudaDevAttrPciBusId: return p.pciBusID;
    case cudaDevAttrPciDeviceId: return p.pciDeviceID;
    case cudaDevAttrWarpSize: return p.warpSize;
    case cudaDevAttrMaxThreadsPerBlock: return p.maxThreadsPerBlock;
    case cudaDevAttrMaxBlockDimX: return p.maxThreadsDim[0];
    case cudaDevAttrMaxBlockDimY: return p.maxThreadsDim[1];
    case cudaDevAttrMaxBlockDimZ: return p.maxThreadsDim[2];
    case cudaDevAttrMaxGridDimX: return p.maxGridSize[0];
    case cudaDevAttrMaxGridDimY: return p.maxGridSize[1];
    case cudaDevAttrMaxGridDimZ: return p.maxGridSize[2];
    case cudaDevAttrMaxThreadsPerMultiProcessor: return p.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxBlocksPerMultiprocessor: return p.maxBlocksPerMultiProcessor;
    case cudaDevAttrMaxRegistersPerBlock: return p.regsPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlock: return static_cast<int>(p.sharedMemPerBlock);
    case cudaDevAttrL2CacheSize: return p.l2CacheSize;
    case cudaDevAttrGlobalMemoryBusWidth: return p.memoryBusWidth;
    case cudaDevAttrAsyncEngineCount: return p.asyncEngineCount;
    case cudaDevAttrUnifiedAddressing: return p.unifiedAddressing;
    case cudaDevAttrCanMapHostMemory: return p.canMapHostMemory;
    case cudaDevAttrConcurrentKernels: return p.concurrentKernels;
    case cudaDevAttrIntegrated:
    case cudaDevAttrEccEnabled:
    case cudaDevAttrKernelExecTimeout:
    case cudaDevAttrManagedMemory:
    case cudaDevAttrPageableMemoryAccess:
    case cudaDevAttrMemoryPoolsSupported: return 0;
    default: violate("attribute " + std::to_string(attribute) + " is not simulated");
  }
}

bool can_be_peers(int device, int peer) {
  device_at(device);
  device_at(peer);
  return (device ^ 1) == peer;
}

}  // namespace

extern "C" {

cudaError_t cudaRuntimeGetVersion(int* version) {
  return runtime_call(__func__, fault::never, [&] { out(version) = CUDART_VERSION; });
}

cudaError_t cudaDriverGetVersion(int* version) {
  return runtime_call(__func__, fault::never, [&] {
    switch (machine().settings.state) {
      case MachineState::no_driver:
      case MachineState::stub_driver: out(version) = 0; break;
      case MachineState::old_driver: out(version) = (CUDART_VERSION / 1000 - 1) * 1000 + 40; break;
      default: out(version) = CUDART_VERSION + machine().settings.model.driver_lead;
    }
  });
}

cudaError_t cudaGetDeviceCount(int* count) {
  return runtime_call(__func__, fault::plain, [&] {
    if (machine().settings.state == MachineState::no_device) out(count) = 0;
    require_driver();
    out(count) = machine().settings.device_count;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return runtime_call(__func__, fault::plain, [&] { out(properties) = properties_of(device); });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return runtime_call(__func__, fault::plain,
                      [&] { out(value) = attribute_of(device, attribute); });
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return runtime_call(__func__, fault::plain, [&] { out(can) = can_be_peers(device, peer); });
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  return runtime_call(__func__, fault::creating, [&] {
    const int device = require_healthy(current_device());
    require(flags == 0, "the flags must be 0");
    if (peer == device) throw Failure{cudaErrorInvalidDevice};
    if (!can_be_peers(device, peer)) throw Failure{cudaErrorPeerAccessUnsupported};
    if (device_at(device).peers[peer]) throw Failure{cudaErrorPeerAccessAlreadyEnabled};
    device_at(peer).has_context = true;
    device_at(device).peers.set(peer);
  });
}

}  // extern "C"
