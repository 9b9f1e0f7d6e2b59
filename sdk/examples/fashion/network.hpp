#pragma once

#include <backplane/backplane.hpp>
#include <memory>
#include <vector>

#include "team.hpp"

namespace fashion {

namespace bp = backplane;

inline constexpr std::int64_t default_batch = 64;

struct Parameter {
  bp::Tensor value, gradient, velocity;
};

/// A layer owns its output and that output's gradient, each with room for a full batch.
struct Layer {
  Layer() = default;
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;
  virtual ~Layer() = default;

  virtual void forward(const bp::Stream& stream, const bp::Tensor& y, const bp::Tensor& x) = 0;
  /// `dx` is left out for the first layer.
  virtual void backward(const bp::Stream& stream, const bp::Tensor& dx, const bp::Tensor& dy,
                        const bp::Tensor& x) = 0;

  bp::Tensor output, output_gradient;
  bp::Activation activation = bp::Activation::none;
  std::vector<Parameter> parameters;
};

/// A stack of layers, with PyTorch's default initialisation, trained by SGD with momentum.
class Network {
 public:
  /// 784-256-10.
  static Network mlp(const bp::Stream& stream, std::int64_t batch = default_batch);
  /// Twice a 3x3 convolution and a 2x2 max pool, with 16 and 32 channels; then 1568-128-10.
  static Network cnn(const bp::Stream& stream, std::int64_t batch = default_batch);

  std::int64_t batch() const { return batch_; }
  /// The logits of up to `batch` images, [N, 1, 28, 28].
  bp::Tensor forward(const bp::Tensor& images);
  /// Takes one step, and writes each image's loss. The whole team has `total` images in it.
  void train(const bp::Tensor& losses, const bp::Tensor& images, const bp::Tensor& labels,
             std::int64_t total, const Team& team = {});

 private:
  Network(bp::Stream stream, std::int64_t batch) : stream_(std::move(stream)), batch_(batch) {}
  template <class L, class... Arguments>
  void add(Arguments... arguments);

  bp::Stream stream_;
  std::int64_t batch_;
  std::vector<std::unique_ptr<Layer>> layers_;
};

}  // namespace fashion
