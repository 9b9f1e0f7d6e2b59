#include "trainer.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>

namespace fashion {

namespace ops = bp::ops;
using bp::DType;
using bp::Tensor;

Trainer::Trainer(const bp::Stream& stream, Network network, const Dataset& train,
                 const Dataset& test, bool replays, Team team)
    : stream_(stream),
      network_(std::move(network)),
      team_(std::move(team)),
      shuffler_(stream.device().seed()),
      images_(upload_images(train)),
      labels_(stream.empty({std::ssize(train.labels)}, DType::i32)),
      test_images_(upload_images(test)),
      brightest_(stream.empty({})),
      test_labels_(test.labels) {
  stream_.upload(labels_, train.labels);
  ops::fill(stream_, brightest_, 255);
  if (replays) {
    const std::int64_t batch = network_.batch();
    graph_losses_ = stream_.empty({batch});
    graph_rows_ = stream_.empty({batch}, DType::i32);
    graph_ = stream_.record_graph([&] { step(graph_losses_, graph_rows_, batch); });
  }
  stream_.synchronize();
}

Tensor Trainer::upload_images(const Dataset& data) const {
  Tensor images = stream_.empty({std::ssize(data.labels), 1, side, side}, DType::u8);
  stream_.upload(images, data.pixels);
  return images;
}

Tensor Trainer::scaled(const Tensor& pixels) const {
  Tensor result = stream_.empty(pixels.shape());
  ops::copy(stream_, result, pixels);
  ops::div(stream_, result, result, brightest_);
  return result;
}

void Trainer::step(const Tensor& losses, const Tensor& rows, std::int64_t total) {
  const Tensor pixels = stream_.empty({rows.count(), 1, side, side}, DType::u8);
  const Tensor labels = stream_.empty(rows.shape(), DType::i32);
  ops::gather_rows(stream_, pixels, images_, rows);
  ops::gather_rows(stream_, labels, labels_, rows);
  network_.train(losses, scaled(pixels), labels, total, team_);
}

Epoch Trainer::run_epoch(const std::function<void(double)>& on_progress) {
  const auto start = std::chrono::steady_clock::now();
  const std::int64_t count = labels_.count();
  std::vector<std::int32_t> shuffled(static_cast<std::size_t>(count));
  std::iota(shuffled.begin(), shuffled.end(), 0);
  std::shuffle(shuffled.begin(), shuffled.end(), shuffler_);
  const Tensor order = stream_.empty({count}, DType::i32);

  const Tensor losses = stream_.empty({count});
  stream_.upload(order, shuffled);
  if (team_.sum) ops::fill(stream_, losses, 0);

  const std::int64_t batch = network_.batch();
  for (std::int64_t first = 0; first < count; first += batch * team_.size) {
    const std::int64_t total = std::min(batch * team_.size, count - first);
    const std::int64_t begin = first + total * team_.rank / team_.size;
    const std::int64_t end = first + total * (team_.rank + 1) / team_.size;
    const bp::TraceRange range(stream_, "training step");
    const Tensor rows = order.slice(0, begin, end);
    // A graph's addresses and shapes are fixed, and the last batch may be short.
    if (graph_ && total == batch) {
      stream_.copy(graph_rows_.memory(), rows.memory());
      graph_.replay();
      stream_.copy(losses.slice(0, begin, end).memory(), graph_losses_.memory());
    } else {
      step(losses.slice(0, begin, end), rows, total);
    }
    on_progress(static_cast<double>(first + total) / static_cast<double>(count));
  }

  if (team_.sum) team_.sum(stream_, losses.memory());
  const Tensor mean = stream_.empty({});
  ops::mean(stream_, mean, losses);
  const float loss = stream_.download<float>(mean)[0];
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  return {seconds.count(), loss, test_accuracy()};
}

double Trainer::test_accuracy() {
  const std::int64_t count = std::ssize(test_labels_);
  const Tensor guesses = stream_.empty({count}, DType::i64);
  for (std::int64_t begin = 0; begin < count; begin += network_.batch()) {
    const std::int64_t end = std::min(begin + network_.batch(), count);
    const Tensor logits = network_.forward(scaled(test_images_.slice(0, begin, end)));
    ops::argmax(stream_, guesses.slice(0, begin, end), logits, {.axes = {1}});
  }
  const auto guessed = stream_.download<std::int64_t>(guesses);
  const double right = std::inner_product(guessed.begin(), guessed.end(), test_labels_.begin(), 0.0,
                                          std::plus(), std::equal_to());
  return right / static_cast<double>(count);
}

}  // namespace fashion
