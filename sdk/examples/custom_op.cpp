/// Defines the op "example.clip" for the CPU, OpenCL and CUDA, and runs it on every device that the
/// arguments select. Other backends fall back to its CPU version.
#include <algorithm>
#include <backplane/backplane.hpp>
#include <iostream>

namespace bp = backplane;

namespace {

constexpr std::string_view cuda_source = R"(
extern "C" __global__ void clip(float* out, const float* x, float limit, long long count) {
  const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (i < count) out[i] = fminf(fmaxf(x[i], -limit), limit);
})";

constexpr std::string_view opencl_source = R"(
kernel void clip(global float* out, ulong out_offset, global const float* x, ulong x_offset,
                 float limit, long count) {
  const long i = get_global_id(0);
  if (i < count) out[out_offset / 4 + i] = fmin(fmax(x[x_offset / 4 + i], -limit), limit);
})";

/// Gives the limit. Strided operands are declined, and so come back as dense copies.
float check(const bp::ops::Call& call) {
  if (call.outputs.size() != 1 || call.inputs.size() != 1 || call.scalars.size() != 1 ||
      call.outputs[0].shape() != call.inputs[0].shape()) {
    throw bp::Error(bp::ErrorCode::invalid_argument,
                    "example.clip takes an output, an input of its shape, and a limit");
  }
  for (const bp::Tensor& tensor : {call.outputs[0], call.inputs[0]}) {
    if (tensor.dtype() != bp::DType::f32 || !tensor.is_dense())
      throw bp::Error(bp::ErrorCode::unsupported, "example.clip takes dense f32 tensors");
  }
  return call.scalars[0].as<float>();
}

void clip_on_cpu(const bp::Stream& stream, const bp::ops::Call& call) {
  const float limit = check(call);
  stream.parallel_for(call.inputs[0].count(),
                      {bp::writes(call.outputs[0]), bp::reads(call.inputs[0])},
                      [limit](std::span<void* const> data, std::int64_t begin, std::int64_t end) {
                        auto* out = static_cast<float*>(data[0]);
                        const auto* x = static_cast<const float*>(data[1]);
                        for (std::int64_t i = begin; i < end; ++i)
                          out[i] = std::min(std::max(x[i], -limit), limit);
                      });
}

bp::ops::Implementation clip_from(bp::CodeFormat format, std::string_view source) {
  return [=](const bp::Stream& stream, const bp::ops::Call& call) {
    const float limit = check(call);
    const std::int64_t count = call.inputs[0].count();
    // The device compiles it once.
    const bp::Function clip = stream.device().load_module(format, source).function("clip");
    stream.launch(clip, {.groups = {(count + 63) / 64}, .threads = {64}},
                  {bp::writes(call.outputs[0]), bp::reads(call.inputs[0]), limit, count});
  };
}

void show(const bp::Device& device) {
  const bp::Stream stream = device.stream();
  const bp::Tensor x = stream.empty({2, 3});
  const bp::Tensor out = stream.empty({3, 2});
  stream.upload(x, std::vector<float>{-7, -0.5, 0, 1.25, 2, 9});
  bp::ops::call(stream, "example.clip", {out}, {x.transpose()}, {.scalars = {1.5}});
  std::cout << device.id() << ':';
  for (const float value : stream.download<float>(out)) std::cout << ' ' << value;
  std::cout << " (" << device.fallback_count() << " fallbacks)\n";
}

}  // namespace

int main(int argc, char** argv) try {
  bp::Registry registry;
  registry.add_op("example.clip", "cpu", clip_on_cpu);
  registry.add_op("example.clip", "cuda", clip_from(bp::CodeFormat::cuda_source, cuda_source));
  registry.add_op("example.clip", "opencl",
                  clip_from(bp::CodeFormat::opencl_source, opencl_source));
  if (argc == 1) show(registry.open());
  for (int i = 1; i < argc; ++i) show(registry.open(argv[i]));
} catch (const std::exception& error) {
  std::cerr << "backplane-custom-op: " << error.what() << '\n';
  return 1;
}
