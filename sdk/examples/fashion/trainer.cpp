#include "trainer.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>

namespace fashion {

namespace ops = bp::ops;
using bp::DType;
using bp::Tensor;

Trainer::Trainer(const bp::Stream& stream, Network network, const Dataset& train,
                 const Dataset& test, bool replays)
    : stream_(stream),
      network_(std::move(network)),
      shuffler_(stream.device().seed()),
      images_(upload_images(train)),
      labels_(stream.empty({std::ssize(train.labels)}, DType::i32)),
      test_images_(upload_images(test)),
      brightest_(stream.empty({})),
      test_labels_(test.labels) {
  stream_.upload(labels_, train.labels);
  ops::fill(stream_, brightest_, 255);
  if (replays) {
    graph_losses_ = stream_.empty({batch_size});
    graph_rows_ = stream_.empty({batch_size}, DType::i32);
    graph_ = stream_.record_graph([&] { step(graph_losses_, graph_rows_); });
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

void Trainer::step(const Tensor& losses, const Tensor& rows) {
  const Tensor pixels = stream_.empty({rows.count(), 1, side, side}, DType::u8);
  const Tensor labels = stream_.empty(rows.shape(), DType::i32);
  ops::gather_rows(stream_, pixels, images_, rows);
  ops::gather_rows(stream_, labels, labels_, rows);
  network_.train(losses, scaled(pixels), labels);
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

  for (std::int64_t begin = 0; begin < count; begin += batch_size) {
    const std::int64_t end = std::min(begin + batch_size, count);
    const bp::TraceRange range(stream_, "training step");
    const Tensor rows = order.slice(0, begin, end);
    // A graph's addresses and shapes are fixed, and the last batch may be short.
    if (graph_ && end - begin == batch_size) {
      stream_.copy(graph_rows_.bytes(), rows.bytes());
      graph_.replay();
      stream_.copy(losses.slice(0, begin, end).bytes(), graph_losses_.bytes());
    } else {
      step(losses.slice(0, begin, end), rows);
    }
    on_progress(static_cast<double>(end) / static_cast<double>(count));
  }

  const Tensor mean = stream_.empty({});
  ops::mean(stream_, mean, losses);
  const float loss = stream_.download<float>(mean)[0];
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  return {seconds.count(), loss, test_accuracy()};
}

double Trainer::test_accuracy() {
  const std::int64_t count = std::ssize(test_labels_);
  const Tensor guesses = stream_.empty({count}, DType::i64);
  for (std::int64_t begin = 0; begin < count; begin += batch_size) {
    const std::int64_t end = std::min(begin + batch_size, count);
    const Tensor logits = network_.forward(scaled(test_images_.slice(0, begin, end)));
    ops::argmax(stream_, guesses.slice(0, begin, end), logits, {.axes = {1}});
  }
  const auto guessed = stream_.download<std::int64_t>(guesses);
  const double right = std::inner_product(guessed.begin(), guessed.end(), test_labels_.begin(), 0.0,
                                          std::plus(), std::equal_to());
  return right / static_cast<double>(count);
}

}  // namespace fashion
