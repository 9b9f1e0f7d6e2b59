#pragma once

#include <functional>
#include <random>

#include "dataset.hpp"
#include "network.hpp"

namespace fashion {

struct Epoch {
  double seconds;  ///< Of training alone.
  double loss;     ///< The mean over the training set.
  double test_accuracy;
};

/// Keeps the data on the device, and feeds it to a network in shuffled batches.
class Trainer {
 public:
  /// `replays`: a step is recorded once, as a graph; a team's sums cannot be.
  Trainer(const bp::Stream& stream, Network network, const Dataset& train, const Dataset& test,
          bool replays = false, Team team = {});

  /// Calls `on_progress` with the fraction done.
  Epoch run_epoch(const std::function<void(double)>& on_progress);

 private:
  bp::Tensor upload_images(const Dataset& data) const;
  /// Pixels as f32, from 0 to 1.
  bp::Tensor scaled(const bp::Tensor& pixels) const;
  /// Trains on those rows of the data, and writes the loss of each.
  void step(const bp::Tensor& losses, const bp::Tensor& rows, std::int64_t total);
  double test_accuracy();

  bp::Stream stream_;
  Network network_;
  Team team_;
  std::mt19937_64 shuffler_;
  bp::Tensor images_, labels_, test_images_, brightest_;
  std::vector<std::int32_t> test_labels_;
  bp::Graph graph_;
  bp::Tensor graph_losses_, graph_rows_;
};

}  // namespace fashion
