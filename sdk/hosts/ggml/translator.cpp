#include "translator.hpp"

#include <algorithm>

namespace backplane::ggml {
namespace {

const Translation* translation_of(Node node) {
  static const auto* const all = [] {
    auto* table = new Translations;
    for (const auto add : {add_elementwise, add_moving, add_products, add_rows}) add(*table);
    return table;
  }();
  const auto found = all->find(ggml_op_desc(node));
  return found != all->end() ? &found->second : nullptr;
}

bool is_view(Node node) {
  static const auto ops = [] {
    // This program's ggml may have more ops than the headers do, but its views are among these.
    std::array<bool, 64> result{};
    for (std::size_t op = 0; op < result.size(); ++op) {
      const std::string_view name = ggml_op_name(static_cast<ggml_op>(op));
      for (const std::string_view known : {"NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"})
        result[op] = result[op] || name == known;
    }
    return result;
  }();
  return node->op < ops.size() && ops[node->op];
}

}  // namespace

bool computes(Node node) {
  return !is_view(node) && (node->flags & GGML_TENSOR_FLAG_COMPUTE) != 0 && !ggml_is_empty(node);
}

bool is_taken(Node node) {
  if (is_view(node)) return true;
  const Translation* translation = translation_of(node);
  return translation != nullptr && has_view(node) &&
         std::ranges::all_of(node->src, [](Node x) { return x == nullptr || has_view(x); }) &&
         (translation->takes == nullptr || translation->takes(node));
}

void Translator::run(std::span<ggml_tensor* const> graph) {
  std::vector<Node> nodes;
  std::ranges::copy_if(graph, std::back_inserter(nodes), computes);
  for (std::span<const Node> rest = nodes; !rest.empty();) {
    if (!is_taken(rest[0]))
      throw Error(ErrorCode::unsupported, std::string("it has declined ") + ggml_op_desc(rest[0]));
    const std::size_t fused = queue_fused(*this, rest);
    if (fused == 0) translation_of(rest[0])->queue(*this, rest[0]);
    rest = rest.subspan(std::max<std::size_t>(fused, 1));
  }
}

}  // namespace backplane::ggml
