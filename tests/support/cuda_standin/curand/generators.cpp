/// cuRAND's host API. The numbers follow from the seed, but are not NVIDIA's.
#include <curand.h>

#include <backplane/sdk/numbers.hpp>

#include "core/call.hpp"
#include "core/queue.hpp"

using namespace cuda_standin;

namespace {

struct Generator : Object {
  static constexpr Kind kind = Kind::generator;
  cudaStream_t stream = nullptr;
  std::uint64_t seed = 0;
  std::uint64_t drawn = 0;
};

/// In (0, 1]. Like cuRAND's, it is Philox with the seed as its key.
float uniform(std::uint64_t seed, std::uint64_t index) {
  const backplane::sdk::RandomBlock<float> block(seed, index / 4);
  return block.uniform(static_cast<int>(index % 4), 0, 1) + 0x1p-24f;
}

template <class Body>
curandStatus_t rand_call(const char* name, Fault fault, Body body) {
  return call(name, fault, body, [](const Failure& failure) {
    switch (failure.error) {
      case cudaErrorMemoryAllocation: return CURAND_STATUS_ALLOCATION_FAILED;
      case cudaErrorInvalidValue:
      case cudaErrorInvalidResourceHandle: return CURAND_STATUS_NOT_INITIALIZED;
      case cudaErrorLaunchOutOfResources: return CURAND_STATUS_LAUNCH_FAILURE;
      case cudaErrorInitializationError:
      case cudaErrorInsufficientDriver:
      case cudaErrorStubLibrary:
      case cudaErrorNoDevice: return CURAND_STATUS_INITIALIZATION_FAILED;
      default: return CURAND_STATUS_PREEXISTING_FAILURE;
    }
  });
}

}  // namespace

extern "C" {

curandStatus_t curandGetVersion(int* version) {
  return rand_call(__func__, fault::never, [&] { out(version) = CURAND_VERSION; });
}

curandStatus_t curandCreateGenerator(curandGenerator_t* generator, curandRngType_t) {
  return rand_call(__func__, fault::creating,
                   [&] { create<Generator>(generator, require_healthy(current_device())); });
}

curandStatus_t curandDestroyGenerator(curandGenerator_t generator) {
  return rand_call(__func__, fault::destroying, [&] {
    find_current<Generator>(generator);
    destroy(Kind::generator, generator);
  });
}

curandStatus_t curandSetStream(curandGenerator_t handle, cudaStream_t stream) {
  return rand_call(__func__, fault::plain, [&] {
    Generator& generator = find_current<Generator>(handle);
    require_current(find_stream(stream).device, "stream");
    generator.stream = stream;
  });
}

curandStatus_t curandSetPseudoRandomGeneratorSeed(curandGenerator_t handle,
                                                  unsigned long long seed) {
  return rand_call(__func__, fault::plain, [&] {
    Generator& generator = find_current<Generator>(handle);
    generator.seed = seed;
    generator.drawn = 0;
  });
}

curandStatus_t curandGenerateUniform(curandGenerator_t handle, float* output, size_t count) {
  return rand_call(__func__, fault::launching, [&] {
    Generator& generator = find_current<Generator>(handle);
    Operands operands(find_current_stream(generator.stream).device);
    operands.add("the output", output, count * sizeof(float), Place::own_device, sizeof(float));
    enqueue(generator.stream, std::move(operands),
            [=, seed = generator.seed, first = generator.drawn] {
              for (size_t i = 0; i < count; ++i) output[i] = uniform(seed, first + i);
            });
    generator.drawn += count;
  });
}

}  // extern "C"
