/// `scaled_dot_product_attention` as one op, whose memory is linear in the lengths.
#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>

#include "kernel.hpp"
#include "views.hpp"

namespace torch_backplane {
namespace {

/// PyTorch spells the other calls in products and a softmax, and reports wrong ones.
std::int64_t choose_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                              const std::optional<Tensor>& mask, double dropout, bool /*is_causal*/,
                              std::optional<double> /*scale*/, bool has_groups) {
  const bool fits =
      dropout == 0 && query.dim() == 4 && key.dim() == 4 && value.dim() == 4 &&
      query.is_floating_point() && query.numel() > 0 && key.numel() > 0 &&
      query.size(0) == key.size(0) && key.sizes().slice(0, 3) == value.sizes().slice(0, 3) &&
      (query.size(1) == key.size(1) || has_groups) && !(mask && mask->requires_grad()) &&
      at::globalContext().userEnabledOverrideableSDP();
  return static_cast<std::int64_t>(fits ? at::SDPBackend::overrideable : at::SDPBackend::math);
}

/// The gradient, in attention.py, needs only the output. The other results are placeholders.
Results attend(Arguments arguments) {
  const Tensor &query = arguments[0].toTensor(), &key = arguments[1].toTensor(),
               &value = arguments[2].toTensor();
  const std::int64_t batch = query.size(0), heads = query.size(1), queries = query.size(2);
  at::DimVector shape{batch, heads, queries, value.size(3)};
  const Tensor out =
      query.sizes() == shape ? at::empty_like(query) : empty(shape, query.scalar_type());
  ops::attention(current_stream(), view(out), view(query), view(key), view(value),
                 {view(unboxed<Tensor>(arguments[3])), arguments[7].toOptional<double>(),
                  arguments[5].toBool() ? ops::Causal::from_start : ops::Causal::none});
  const Tensor no_seed = at::empty({}, at::kLong);
  return {out,      empty({batch, heads, queries}, at::kFloat),
          Tensor(), Tensor(),
          queries,  key.size(2),
          no_seed,  no_seed,
          Tensor()};
}

}  // namespace

void define_attention() {
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(choose_attention);
  define("_fused_sdp_choice", choose_attention);
  define_boxed("_scaled_dot_product_fused_attention_overrideable", attend);
}

}  // namespace torch_backplane
