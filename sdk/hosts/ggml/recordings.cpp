#include "recordings.hpp"

#include <algorithm>

#include "translator.hpp"

namespace backplane::ggml {

void Recordings::queue(const Stream& stream, std::span<ggml_tensor* const> graph) {
  const auto translate = [&] { Translator(stream).run(graph); };
  describe(graph);
  const auto found = std::ranges::find(seen_, key_, &Seen::key);
  if (found == seen_.end()) {
    seen_.push_front({key_});
    if (seen_.size() > capacity) seen_.pop_back();
    return translate();
  }
  seen_.splice(seen_.begin(), seen_, found);
  if (!found->recording) found->recording = stream.record_graph(translate);
  found->recording.replay();
}

void Recordings::describe(std::span<ggml_tensor* const> graph) {
  key_.clear();
  const auto add = [&](const auto& field) {
    const auto words = std::bit_cast<std::array<std::int64_t, sizeof(field) / 8>>(field);
    key_.insert(key_.end(), words.begin(), words.end());
  };
  const auto add_view = [&](Node tensor) {
    key_.insert(key_.end(), {reinterpret_cast<std::intptr_t>(tensor),
                             reinterpret_cast<std::intptr_t>(tensor->data), tensor->type});
    add(tensor->ne);
    add(tensor->nb);
  };
  for (const Node node : graph) {
    if (!computes(node)) continue;
    key_.push_back(std::int64_t{node->op} << 32 | node->flags);
    add(node->op_params);
    add_view(node);
    for (const Node source : node->src) {
      if (source != nullptr) add_view(source);
    }
    key_.push_back(0);
  }
}

}  // namespace backplane::ggml
