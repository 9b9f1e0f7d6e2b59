/// Times ops on `cuda` beside the same work done with raw CUDA calls, on one stream. Each case is
/// named <work>/<side>; cuda_report.py turns the pairs into ratios.
#include <benchmark/benchmark.h>

#include <backplane/backplane.hpp>
#include <backplane/cuda.hpp>
#include <chrono>
#include <iostream>
#include <module.hpp>

namespace backplane::cuda {
namespace {

using Work = std::function<void()>;

/// What is timed: the work on the device, or the host as it queues the work. A host that never
/// calls CUDA itself has no current context, so the plugin sets one for each call.
enum class Clock { device, host, host_without_context };

class Suite {
 public:
  Suite() {
    benchmark::AddCustomContext("device", device_.info().name);
    benchmark::AddCustomContext("simulated", device_.info().simulated ? "true" : "false");
    add_launch();
    for (const DType dtype : {DType::f32, DType::bf16}) {
      add_matmul(dtype);
      add_convolution(dtype, false);
      add_convolution(dtype, true);
      add_streaming(dtype);
    }
    add_decoding("q8_0", BlockFormat::q8_0, 34);
    add_decoding("q4_0", BlockFormat::q4_0, 18);
  }

 private:
  /// A simulated device only rehearses, on small sizes.
  std::int64_t size(std::int64_t real, std::int64_t rehearsal) const {
    return device_.info().simulated ? rehearsal : real;
  }
  void* at(const Tensor& tensor) const { return stream_.address(tensor, Use::write); }

  Tensor random(const Dims& shape, DType dtype, bool channels_last = false) const {
    Tensor tensor =
        channels_last
            ? stream_.empty({shape[0], shape[2], shape[3], shape[1]}, dtype).permute({0, 3, 1, 2})
            : stream_.empty(shape, dtype);
    ops::random_uniform(stream_, tensor, {.low = -1});
    return tensor;
  }

  void add(const std::string& name, const Work& work, Clock clock = Clock::device,
           double bytes = 0) {
    benchmark::RegisterBenchmark(
        name.c_str(),
        [=, this](benchmark::State& state) {
          const bool on_device = clock == Clock::device;
          const std::int64_t repeats = size(on_device ? 10 : 200, 1);
          const ContextScope restore(api_.driver(), nullptr);
          if (clock == Clock::host_without_context) api_.driver().set_context(nullptr);
          for (auto _ : state) {  // NOLINT(clang-analyzer-deadcode.DeadStores)
            work();
            const Event start = stream_.record(Timing::on);
            const auto begin = std::chrono::steady_clock::now();
            for (std::int64_t i = 0; i < repeats; ++i) work();
            const std::chrono::duration<double> queueing = std::chrono::steady_clock::now() - begin;
            const double running = stream_.record(Timing::on).seconds_since(start);
            state.SetIterationTime((on_device ? running : queueing.count()) /
                                   static_cast<double>(repeats));
          }
          state.counters["bytes"] = bytes;
        })
        ->UseManualTime()
        ->Iterations(size(clock == Clock::device ? 3 : 50, 1))
        ->Unit(benchmark::kMicrosecond);
  }

  /// The raw side launches the plugin's own kernel, with the device already current.
  void add_launch() {
    const Tensor x = random({16}, DType::f32);
    const Tensor y = random({16}, DType::f32);
    const auto function = modules_.find<MapParams>(Module::elementwise, "map_f32", 4);
    MapParams params{at(y), at(x),       at(x),       0,
                     0,     Binary::add, Unary::none, {{16, {16}, {{1, 1, 1}}, 1, 0, {}, {}}, 4}};
    const auto by_runtime = reinterpret_cast<cudaError_t (*)(const void*, dim3, dim3, void**,
                                                             std::size_t, cudaStream_t)>(
        api_.runtime.library.symbol("cudaLaunchKernel"));
    const auto op = [=, this] { ops::add(stream_, y, x, x); };
    add(
        "launch_runtime/raw",
        [=, this]() mutable {
          void* argument = &params;
          by_runtime(function.kernel, function.grid, block_size, &argument, 0, native_);
        },
        Clock::host);
    add("launch_runtime/backplane", op, Clock::host);
    for (const std::string name : {"launch_driver", "launch_driver_unbound"}) {
      add(
          name + "/raw", [=, this]() mutable { function(native_, params); }, Clock::host);
      add(name + "/backplane", op,
          name == "launch_driver" ? Clock::host : Clock::host_without_context);
    }
  }

  void add_matmul(DType dtype) {
    const int n = static_cast<int>(size(4096, 16));
    const Tensor a = random({n, n}, dtype);
    const Tensor b = random({n, n}, dtype);
    const Tensor c = random({n, n}, dtype);
    const cudaDataType type = dtype == DType::f32 ? CUDA_R_32F : CUDA_R_16BF;
    const std::string name = typed_name("matmul", dtype);
    add(name + "/backplane", [=, this] { ops::matmul(stream_, c, a, b); });
    add(name + "/raw", [=, &blas = api_.blas(), handle = cublas(stream_), left = at(a),
                        right = at(b), out = at(c)] {
      const float one = 1;
      const float zero = 0;
      blas.cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, right, type, n, left, type,
                        n, &zero, out, type, n, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    });
  }

  /// The raw side takes the first algorithm that cuDNN suggests, of whatever kind, without TF32.
  void add_convolution(DType dtype, bool channels_last) {
    const int n = static_cast<int>(size(64, 1));
    const int c = static_cast<int>(size(128, 8));
    const int side = static_cast<int>(size(56, 4));
    const Tensor x = random({n, c, side, side}, dtype, channels_last);
    const Tensor y = random({n, c, side, side}, dtype, channels_last);
    const Tensor w = random({c, c, 3, 3}, dtype, channels_last);
    const std::string name = typed_name(channels_last ? "conv2d_nhwc" : "conv2d_nchw", dtype);
    add(name + "/backplane", [=, this] { ops::conv2d(stream_, y, x, w, {.padding = 1}); });

    const Dnn& dnn = api_.dnn();
    const std::shared_ptr image =
        make_owned(dnn.cudnnDestroyTensorDescriptor, dnn.cudnnCreateTensorDescriptor);
    const std::shared_ptr filter =
        make_owned(dnn.cudnnDestroyFilterDescriptor, dnn.cudnnCreateFilterDescriptor);
    const std::shared_ptr how =
        make_owned(dnn.cudnnDestroyConvolutionDescriptor, dnn.cudnnCreateConvolutionDescriptor);
    const cudnnDataType_t type = dtype == DType::f32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_BFLOAT16;
    const cudnnTensorFormat_t format = channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW;
    dnn.cudnnSetTensor4dDescriptor(image.get(), format, type, n, c, side, side);
    dnn.cudnnSetFilter4dDescriptor(filter.get(), type, format, c, c, 3, 3);
    dnn.cudnnSetConvolution2dDescriptor(how.get(), 1, 1, 1, 1, 1, 1, CUDNN_CROSS_CORRELATION,
                                        CUDNN_DATA_FLOAT);
    dnn.cudnnSetConvolutionMathType(how.get(),
                                    dtype == DType::f32 ? CUDNN_FMA_MATH : CUDNN_TENSOR_OP_MATH);
    std::array<cudnnConvolutionFwdAlgoPerf_t, 16> suggested{};
    int count = 0;
    cudnnHandle_t handle = cudnn(stream_);
    dnn.cudnnGetConvolutionForwardAlgorithm_v7(handle, image.get(), filter.get(), how.get(),
                                               image.get(), 16, &count, suggested.data());
    const cudnnConvolutionFwdAlgo_t algorithm =
        std::find_if(suggested.begin(), suggested.end() - 1, [&](auto& one) {
          return one.status == CUDNN_STATUS_SUCCESS &&
                 (dtype != DType::f32 || one.mathType == CUDNN_FMA_MATH ||
                  one.mathType == CUDNN_DEFAULT_MATH);
        })->algo;
    std::size_t bytes = 0;
    dnn.cudnnGetConvolutionForwardWorkspaceSize(handle, image.get(), filter.get(), how.get(),
                                                image.get(), algorithm, &bytes);
    benchmark::AddCustomContext(name + "_raw_algorithm", std::to_string(algorithm));
    const Tensor workspace = stream_.empty({static_cast<std::int64_t>(bytes)}, DType::u8);
    add(name + "/raw",
        [=, &dnn, in = at(x), weights = at(w), out = at(y), scratch = at(workspace)] {
          const float one = 1;
          const float zero = 0;
          dnn.cudnnConvolutionForward(handle, &one, image.get(), in, filter.get(), weights,
                                      how.get(), algorithm, scratch, workspace.buffer().size(),
                                      &zero, image.get(), out);
        });
  }

  /// Ops that are bound by memory, beside a copy. Each counts the bytes that it must read and
  /// write.
  void add_streaming(DType dtype) {
    const Dims shape{size(32768, 4), size(4096, 64)};
    const Tensor x = random(shape, dtype);
    const Tensor y = random(shape, dtype);
    const Tensor out = random(shape, dtype);
    const Tensor row = random({shape[1]}, dtype);
    const Tensor total = random({}, dtype);
    const std::uint64_t bytes = x.buffer().size();
    const auto beside_copy = [&](const char* stem, int passes, const Work& work) {
      const std::string name = typed_name(stem, dtype);
      add(name + "/backplane", work, Clock::device, static_cast<double>(passes * bytes));
      add_copy(name, out, x);
    };
    beside_copy("add", 3, [=, this] { ops::add(stream_, out, x, y); });
    beside_copy("add_row", 2, [=, this] { ops::add(stream_, out, x, row); });
    beside_copy("relu", 2, [=, this] { ops::relu(stream_, out, x); });
    beside_copy("exp", 2, [=, this] { ops::exp(stream_, out, x); });
    beside_copy("tanh", 2, [=, this] { ops::tanh(stream_, out, x); });
    beside_copy("sigmoid", 2, [=, this] { ops::sigmoid(stream_, out, x); });
    beside_copy("gelu", 2, [=, this] { ops::gelu(stream_, out, x); });
    beside_copy("sum", 1, [=, this] { ops::sum(stream_, total, x); });
    beside_copy("sum_columns", 1, [=, this] { ops::sum(stream_, row, x, {.axes = {0}}); });
    beside_copy("softmax", 2, [=, this] { ops::softmax(stream_, out, x); });
    beside_copy("layer_norm", 2, [=, this] { ops::layer_norm(stream_, out, x); });
    beside_copy("rms_norm", 2, [=, this] { ops::rms_norm(stream_, out, x, {.weight = row}); });

    const Program swiglu([](const Value& a, const Value& b) { return a * math::sigmoid(a) * b; });
    const Program square([](const Value& a) { return a * a; });
    const Tensor column = random({shape[0], 1}, dtype);
    const auto sum_of_squares = [=, this](const Tensor& sums, const Dims& axes) {
      return [=, this] {
        ops::reduce(stream_, sums, {x}, ops::Reduction::sum, {.program = square, .axes = axes});
      };
    };
    beside_copy("map", 3, [=, this] { ops::map(stream_, {out}, {x, y}, swiglu); });
    beside_copy("reduce", 1, sum_of_squares(total, {0, 1}));
    beside_copy("reduce_rows", 1, sum_of_squares(column, {1}));
  }

  /// One row times quantised weights, whose blocks of 32 numbers take `block_bytes`. The calls go
  /// round several matrices, since one would stay in the card's cache.
  void add_decoding(const std::string& format_name, BlockFormat format, std::int64_t block_bytes) {
    const std::int64_t matrices = size(10, 2);
    const std::int64_t outputs = size(4096, 4);
    const std::int64_t depth = size(14336, 64);
    const Tensor blocks = stream_.empty({matrices * outputs, depth / 32 * block_bytes}, DType::u8);
    const auto matrix = [=](std::int64_t i) {
      return blocks.slice(0, i * outputs, (i + 1) * outputs);
    };
    for (std::int64_t i = 0; i < matrices; ++i)
      ops::quantize(stream_, matrix(i), random({outputs, depth}, DType::f32), format);
    const Tensor x = random({1, depth}, DType::f32);
    const Tensor y = random({1, outputs}, DType::f32);
    const std::string name = "decode_" + format_name;
    const auto turn = std::make_shared<std::int64_t>();
    add(
        name + "/backplane",
        [=, this] {
          ops::quantized_matmul(stream_, y, x, matrix(++*turn % matrices), format,
                                {.may_round = true});
        },
        Clock::device, static_cast<double>(matrix(0).shape().product()));
    add_copy(name, stream_.empty(blocks.shape(), DType::u8), blocks);
  }

  void add_copy(const std::string& name, const Tensor& to, const Tensor& from) {
    const std::uint64_t bytes = from.buffer().size();
    add(
        name + "/raw",
        [=, this] {
          api_.runtime.cudaMemcpyAsync(at(to), at(from), bytes, cudaMemcpyDeviceToDevice, native_);
        },
        Clock::device, static_cast<double>(2 * bytes));
  }

  Device device_ = open("cuda");
  DeviceScope scope_{device_};
  Stream stream_ = device_.stream();
  cudaStream_t native_ = native_stream(stream_);
  Api& api_ = Api::load(device_.option().options.at("library_path"));
  Modules modules_{api_};
};

}  // namespace
}  // namespace backplane::cuda

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  backplane::cuda::Suite suite;
  benchmark::RunSpecifiedBenchmarks();
  benchmark::ClearRegisteredBenchmarks();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
