/// Turns the nodes of ggml's graphs into calls of Backplane's ops.
#pragma once

#include <map>

#include "views.hpp"

namespace backplane::ggml {

using Node = const ggml_tensor*;

/// Whether a node has work to do. Views and empty tensors have none.
bool computes(Node node);
/// Whether the device runs it. ggml asks before any tensor has memory, and runs the rest itself.
bool is_taken(Node node);

/// Queues one graph.
class Translator {
 public:
  explicit Translator(const Stream& on) : stream(on) {}

  void run(std::span<ggml_tensor* const> graph);

  const Stream& stream;
  /// The cosines and sines of the latest rotary embedding, which a model's layers share.
  struct {
    Node node = nullptr;
    Tensor cosines, sines;
  } rotation;
};

struct Translation {
  /// Null if every node whose tensors have views is taken.
  bool (*takes)(Node node);
  std::function<void(Translator& to, Node node)> queue;
};

/// By what `ggml_op_desc` calls the op, since ggml renumbers its ops from release to release.
using Translations = std::map<std::string_view, Translation>;
void add_elementwise(Translations& all);
void add_moving(Translations& all);
void add_products(Translations& all);
void add_rows(Translations& all);

/// Queues the first few of a graph's remaining nodes as one op, if it can, and returns how many.
std::size_t queue_fused(Translator& to, std::span<const Node> nodes);

}  // namespace backplane::ggml
