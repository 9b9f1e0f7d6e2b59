/// A server's request threads on one device, beside one thread that serves the same requests.
#include <future>

#include "comparison.hpp"

namespace backplane::bench {
namespace {

constexpr int request_threads = 8;

/// Dense layers with shared weights. A request uploads a batch, and downloads its results.
struct Model {
  Model(const Stream& stream, std::int64_t batch, const std::vector<std::int64_t>& widths)
      : input(stream.download<float>(random_tensor(stream, {batch, widths[0]}))), rows(batch) {
    for (std::size_t i = 1; i < widths.size(); ++i)
      layers.push_back(stream.constant(random_tensor(stream, {widths[i - 1], widths[i]})));
    stream.synchronize();
  }

  std::vector<float> serve(const Stream& stream) const {
    Tensor x = stream.empty({rows, layers[0].shape()[0]});
    stream.upload(x, input);
    for (const Tensor& weights : layers) {
      const Tensor y = stream.empty({rows, weights.shape()[1]});
      ops::matmul(stream, y, x, weights, {.activation = Activation::relu});
      x = y;
    }
    return stream.download<float>(x);
  }

  std::vector<float> input;
  std::int64_t rows;
  std::vector<Tensor> layers;
};

/// A thread serves `each` requests, about 10 ms of work, so that starting it is a small part.
Sides request_sides(std::int64_t batch, const std::vector<std::int64_t>& widths, int each,
                    bool shares_stream) {
  const Stream first = cpu_stream();
  const auto model = std::make_shared<Model>(first, batch, widths);
  const auto serve = [model, each](const Stream& stream, std::int64_t count) {
    std::vector<float> last;
    for (std::int64_t i = 0; i < count * each; ++i) last = model->serve(stream);
    return last;
  };
  const auto serve_together = [=](std::int64_t count) {
    std::array<std::future<std::vector<float>>, request_threads> results;
    for (int i = 0; i < request_threads; ++i)
      results[i] = std::async(std::launch::async, serve,
                              first.device().stream(shares_stream ? 0 : i), count);
    const std::vector<float> expected = model->serve(first);
    for (auto& result : results) expect(result.get() == expected, "a thread's result differs");
    return 0.0;
  };
  return {serve_together,
          {[=](std::int64_t count) { return serve(first, count * request_threads), 0.0; }},
          [=] { serve_together(1); }};
}

const bool has_requests = on_start([] {
  for (const bool shares_stream : {false, true}) {
    const std::string how = shares_stream ? ", one stream" : ", a stream each";
    compare("8 requests/MLP of 1 row" + how, [=] {
      return request_sides(1, {784, 256, 10}, 1000, shares_stream);
    });
    compare("8 requests/MLP of 64 rows" + how, [=] {
      return request_sides(64, {784, 256, 10}, 60, shares_stream);
    });
    compare("8 requests/4 layers of 64 rows" + how, [=] {
      return request_sides(64, {384, 1536, 384, 1536, 384}, 8, shares_stream);
    });
  }
});

}  // namespace
}  // namespace backplane::bench
