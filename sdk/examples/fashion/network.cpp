#include "network.hpp"

#include <cmath>

#include "dataset.hpp"

namespace fashion {
namespace {

namespace ops = bp::ops;
using bp::Activation;
using bp::Stream;
using bp::Tensor;

constexpr double learning_rate = 0.05;
constexpr double momentum = 0.9;

/// Images and filters are kept channels-last.
Tensor make_tensor(const Stream& stream, const bp::Dims& shape) {
  if (shape.size() != 4) return stream.empty(shape);
  return stream.empty({shape[0], shape[2], shape[3], shape[1]}).permute({0, 3, 1, 2});
}

Tensor flat(const Tensor& x) {
  if (x.rank() != 4) return x;
  const bp::Dims& shape = x.shape();
  return x.permute({0, 2, 3, 1}).reshape({shape[0], shape[1] * shape[2] * shape[3]});
}

Parameter make_parameter(const Stream& stream, const bp::Dims& shape, std::int64_t fan_in) {
  Parameter made{make_tensor(stream, shape), make_tensor(stream, shape),
                 make_tensor(stream, shape)};
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  ops::random_uniform(stream, made.value, {.low = -bound, .high = bound});
  ops::fill(stream, made.velocity, 0);
  return made;
}

struct Linear final : Layer {
  Linear(const Stream& stream, const bp::Dims& input, std::int64_t width, Activation then) {
    const std::int64_t fan_in = input.product() / input[0];
    parameters = {make_parameter(stream, {fan_in, width}, fan_in),
                  make_parameter(stream, {width}, fan_in)};
    output = make_tensor(stream, {input[0], width});
    activation = then;
  }

  void forward(const Stream& stream, const Tensor& y, const Tensor& x) override {
    ops::matmul(stream, y, flat(x), parameters[0].value,
                {.bias = parameters[1].value, .activation = activation});
  }
  void backward(const Stream& stream, const Tensor& dx, const Tensor& dy,
                const Tensor& x) override {
    ops::matmul(stream, parameters[0].gradient, flat(x).transpose(), dy);
    ops::sum(stream, parameters[1].gradient, dy, {.axes = {0}});
    if (dx) ops::matmul(stream, flat(dx), dy, parameters[0].value.transpose());
  }
};

struct Convolution final : Layer {
  Convolution(const Stream& stream, const bp::Dims& input, std::int64_t channels) {
    const std::int64_t fan_in = input[1] * 3 * 3;
    parameters = {make_parameter(stream, {channels, input[1], 3, 3}, fan_in),
                  make_parameter(stream, {channels}, fan_in)};
    output = make_tensor(stream, {input[0], channels, input[2], input[3]});
    activation = Activation::relu;
  }

  void forward(const Stream& stream, const Tensor& y, const Tensor& x) override {
    ops::conv2d(stream, y, x, parameters[0].value,
                {.padding = 1, .bias = parameters[1].value, .activation = activation});
  }
  void backward(const Stream& stream, const Tensor& dx, const Tensor& dy,
                const Tensor& x) override {
    ops::conv2d_backward_weight(stream, parameters[0].gradient, parameters[1].gradient, dy, x,
                                {.padding = 1});
    if (dx) ops::conv2d_backward_input(stream, dx, dy, parameters[0].value, {.padding = 1});
  }
};

struct MaxPool final : Layer {
  MaxPool(const Stream& stream, const bp::Dims& input) {
    output = make_tensor(stream, {input[0], input[1], input[2] / 2, input[3] / 2});
  }

  void forward(const Stream& stream, const Tensor& y, const Tensor& x) override {
    ops::max_pool2d(stream, y, x);
  }
  void backward(const Stream& stream, const Tensor& dx, const Tensor& dy,
                const Tensor& x) override {
    ops::max_pool2d_backward(stream, dx, dy, x);
  }
};

}  // namespace

template <class L, class... Arguments>
void Network::add(Arguments... arguments) {
  const bp::Dims input =
      layers_.empty() ? bp::Dims{batch_, 1, side, side} : layers_.back()->output.shape();
  Layer& layer = *layers_.emplace_back(std::make_unique<L>(stream_, input, arguments...));
  layer.output_gradient = make_tensor(stream_, layer.output.shape());
}

Network Network::mlp(const Stream& stream, std::int64_t batch) {
  Network network(stream, batch);
  network.add<Linear>(256, Activation::relu);
  network.add<Linear>(classes, Activation::none);
  return network;
}

Network Network::cnn(const Stream& stream, std::int64_t batch) {
  Network network(stream, batch);
  for (const int channels : {16, 32}) {
    network.add<Convolution>(channels);
    network.add<MaxPool>();
  }
  network.add<Linear>(128, Activation::relu);
  network.add<Linear>(classes, Activation::none);
  return network;
}

Tensor Network::forward(const Tensor& images) {
  Tensor x = images;
  for (const auto& layer : layers_) {
    Tensor y = layer->output.slice(0, 0, images.shape()[0]);
    layer->forward(stream_, y, x);
    x = std::move(y);
  }
  return x;
}

void Network::train(const Tensor& losses, const Tensor& images, const Tensor& labels,
                    std::int64_t total, const Team& team) {
  const auto batch = [&](const Tensor& full) { return full.slice(0, 0, images.shape()[0]); };
  ops::softmax_cross_entropy(stream_, losses, batch(layers_.back()->output_gradient),
                             forward(images), labels,
                             {.gradient_scale = 1 / static_cast<double>(total)});
  for (std::size_t i = layers_.size(); i-- > 0;) {
    Layer& layer = *layers_[i];
    const Tensor dy = batch(layer.output_gradient);
    if (layer.activation == Activation::relu)
      ops::relu_backward(stream_, dy, dy, batch(layer.output));
    layer.backward(stream_, i > 0 ? batch(layers_[i - 1]->output_gradient) : Tensor(), dy,
                   i > 0 ? batch(layers_[i - 1]->output) : images);
    for (const auto& [value, gradient, velocity] : layer.parameters) {
      if (team.sum) team.sum(stream_, gradient.memory());
      ops::axpby(stream_, velocity, velocity, gradient, {.alpha = momentum});
      ops::axpby(stream_, value, value, velocity, {.beta = -learning_rate});
    }
  }
}

}  // namespace fashion
