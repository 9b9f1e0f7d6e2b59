/// A product with one row on the OpenCL plugin, beside CLBlast's Gemv on the same queue.
#include <backplane/opencl_abi.h>
#include <clblast.h>

#include "comparison.hpp"

namespace backplane::bench {
namespace {

/// The weights are [k, n], or with `is_transposed` a view of [n, k].
Sides gemv_sides(std::size_t k, std::size_t n, bool is_transposed) {
  const Device device = Registry(Config::parse("op_fallback = 'error'")).open("opencl");
  const Stream stream = device.stream();
  const auto* cl = static_cast<const bp_opencl_extension*>(device.extension(BP_OPENCL_EXTENSION));
  const auto make = [&](std::size_t rows, std::size_t columns) {
    cl_mem memory = clCreateBuffer(cl->context, CL_MEM_READ_WRITE, rows * columns * sizeof(float),
                                   nullptr, nullptr);
    const Tensor tensor(device.wrap(memory, rows * columns * sizeof(float),
                                    std::shared_ptr<_cl_mem>(memory, clReleaseMemObject)),
                        {static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns)},
                        DType::f32);
    ops::random_uniform(stream, tensor, {.low = -1});
    return std::pair(tensor, memory);
  };
  const auto x = make(1, k), w = is_transposed ? make(n, k) : make(k, n), ours = make(1, n),
             theirs = make(1, n);
  stream.synchronize();
  return {repeat([=] {
            ops::matmul(stream, ours.first, x.first, is_transposed ? w.first.transpose() : w.first);
            stream.synchronize();
          }),
          {repeat([=, queue = cl->queue(stream.native_queue())]() mutable {
            clblast::Gemv(is_transposed ? clblast::Layout::kRowMajor : clblast::Layout::kColMajor,
                          clblast::Transpose::kNo, n, k, 1.0F, w.second, 0, is_transposed ? k : n,
                          x.second, 0, 1, 0.0F, theirs.second, 0, 1, &queue);
            clFinish(queue);
          })},
          [=] {
            expect_close(stream.download<float>(ours.first), stream.download<float>(theirs.first));
          }};
}

const bool has_gemv = on_start([] {
  for (const auto& [k, n] : {std::pair{768, 768}, {768, 3072}, {4096, 4096}}) {
    for (const bool is_transposed : {false, true}) {
      compare("gemv/1 x " + std::to_string(k) + " x " + std::to_string(n) +
                  (is_transposed ? ", transposed" : ""),
              [depth = k, columns = n, is_transposed] {
                return gemv_sides(depth, columns, is_transposed);
              });
    }
  }
});

}  // namespace
}  // namespace backplane::bench
