/// Matmul and convolution beside oneDNN called directly, in each way that could be its best.
#include <dnnl.hpp>

#include "comparison.hpp"

namespace backplane::bench {
namespace {

using Description = dnnl::memory::desc;
using Format = dnnl::memory::format_tag;
constexpr auto f32 = dnnl::memory::data_type::f32;

template <class P, class... Arguments>
typename P::primitive_desc describe(const dnnl::engine& engine, const Arguments&... arguments) {
#if DNNL_VERSION_MAJOR >= 3
  return {engine, arguments...};
#else
  return {typename P::desc(arguments...), engine};
#endif
}

/// A prepared primitive, with its weights packed beforehand. Its other operands are reordered at
/// each run if it chose another layout for them.
class Prepared {
 public:
  dnnl::memory memory_of(const Tensor& tensor) const {
    const Description description(
        {tensor.shape().begin(), tensor.shape().end()}, f32,
        dnnl::memory::dims(tensor.strides().begin(), tensor.strides().end()));
    return {description, engine, data_of(tensor)};
  }

  template <class D>
  Side side(const D& description, const Tensor& out, const Tensor& x, const Tensor& w) {
    const auto in_form = [&](const dnnl::memory& given, const Description& wanted) {
      return given.get_desc() == wanted ? given : dnnl::memory(wanted, engine);
    };
    dnnl::memory given_w = memory_of(w);
    dnnl::memory weights = in_form(given_w, description.weights_desc());
    if (weights.get() != given_w.get())
      dnnl::reorder(given_w, weights).execute(stream, given_w, weights);
    std::array from{memory_of(x), in_form(memory_of(out), description.dst_desc())};
    std::array to{in_form(from[0], description.src_desc()), memory_of(out)};
    const std::array reorders{dnnl::reorder(from[0], to[0]), dnnl::reorder(from[1], to[1])};
    const std::unordered_map<int, dnnl::memory> arguments{
        {DNNL_ARG_SRC, to[0]}, {DNNL_ARG_WEIGHTS, weights}, {DNNL_ARG_DST, from[1]}};
    return repeat([=, *this, primitive = dnnl::primitive(description.get())]() mutable {
      if (from[0].get_desc() != to[0].get_desc()) reorders[0].execute(stream, from[0], to[0]);
      primitive.execute(stream, arguments);
      if (from[1].get_desc() != to[1].get_desc()) reorders[1].execute(stream, from[1], to[1]);
      stream.wait();
    });
  }

  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
};

std::function<void()> agreement(const Stream& stream, const Tensor& ours, const Tensor& theirs) {
  return [=] { expect_close(stream.download<float>(ours), stream.download<float>(theirs)); };
}

void add_matmul(std::int64_t m, std::int64_t k, std::int64_t n, bool is_constant) {
  const std::string name = std::to_string(m) + "x" + std::to_string(k) + "x" + std::to_string(n);
  compare("onednn/matmul " + name + (is_constant ? " constant" : ""), [=] {
    const Stream stream = cpu_stream();
    const Tensor a = random_tensor(stream, {m, k});
    const Tensor b = random_tensor(stream, {k, n});
    const Tensor ours = stream.empty({m, n});
    const Tensor theirs = stream.empty({m, n});
    Prepared prepared;
    const Description weights({k, n}, f32, is_constant ? Format::any : Format::ab);
    const auto description =
        describe<dnnl::matmul>(prepared.engine, prepared.memory_of(a).get_desc(), weights,
                               prepared.memory_of(theirs).get_desc());
    const Side sgemm = repeat([=, x = data_of(a), y = data_of(b), z = data_of(theirs)] {
      dnnl_sgemm('N', 'N', m, n, k, 1, x, k, y, n, 0, z, n);
    });
    const Side primitive = prepared.side(description, theirs, a, b);
    return Sides{
        repeat([=, w = is_constant ? stream.constant(b) : b] { ops::matmul(stream, ours, a, w); }),
        {sgemm, primitive},
        agreement(stream, ours, theirs)};
  });
}

void add_convolution(std::int64_t channels, std::int64_t size, std::int64_t filters,
                     std::int64_t window, std::int64_t stride) {
  const std::string name = std::to_string(channels) + "x" + std::to_string(size) + " to " +
                           std::to_string(filters) + " by " + std::to_string(window) + " stride " +
                           std::to_string(stride);
  compare("onednn/conv2d " + name, [=] {
    constexpr std::int64_t batch = 8;
    const std::int64_t padding = window / 2;
    const Stream stream = cpu_stream();
    const Tensor x = random_tensor(stream, {batch, channels, size, size});
    const Tensor w = random_tensor(stream, {filters, channels, window, window});
    const Tensor ours = random_tensor(stream, {batch, filters, size / stride, size / stride});
    const Tensor theirs = random_tensor(stream, ours.shape());
    Prepared prepared;
    std::vector<Side> peers;
    for (const Format images : {Format::nhwc, Format::any}) {
      const auto form = [](const Tensor& like, Format format) {
        return Description({like.shape().begin(), like.shape().end()}, f32, format);
      };
      const dnnl::memory::dims strides{stride, stride};
      const dnnl::memory::dims pads{padding, padding};
      peers.push_back(prepared.side(
          describe<dnnl::convolution_forward>(prepared.engine, dnnl::prop_kind::forward_inference,
                                              dnnl::algorithm::convolution_direct, form(x, images),
                                              form(w, Format::any), form(ours, images), strides,
                                              pads, pads),
          theirs, x, w));
    }
    return Sides{repeat([=, fixed = stream.constant(w)] {
                   ops::conv2d(stream, ours, x, fixed, {.stride = stride, .padding = padding});
                 }),
                 peers, agreement(stream, ours, theirs)};
  });
}

const bool has_onednn = on_start([] {
  for (const int size : {256, 512, 1024, 2048}) add_matmul(size, size, size, false);
  const int skinny[][3] = {{1, 2048, 2048}, {8, 2048, 2048},  {64, 784, 256},
                           {2048, 2048, 1}, {2048, 2048, 16}, {2048, 16, 2048}};
  for (const auto& [m, k, n] : skinny) add_matmul(m, k, n, false);
  for (const int m : {1, 16, 128}) add_matmul(m, 1024, 1024, true);
  // ResNet-18's.
  add_convolution(3, 224, 64, 7, 2);
  for (int channels = 64, size = 56; channels <= 512; channels *= 2, size /= 2) {
    add_convolution(channels, size, channels, 3, 1);
    if (channels == 512) break;
    add_convolution(channels, size, 2 * channels, 3, 2);
    add_convolution(channels, size, 2 * channels, 1, 2);
  }
});

}  // namespace
}  // namespace backplane::bench
