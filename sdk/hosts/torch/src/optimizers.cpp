/// The optimisers' `fused=True`, each one pass over a parameter, and GradScaler's two ops.
#include "kernel.hpp"
#include "views.hpp"

namespace torch_backplane {
namespace {

using math::where;

Operand number_or_tensor(const c10::IValue& value, int otherwise = 0) {
  if (value.isNone()) return otherwise;
  return value.isTensor() ? Operand(value.toTensor().reshape({})) : value.toScalar();
}

/// One pass over each parameter. The program gets an element of each list that is not empty, then
/// `more(i)`, and returns those elements' new values. The second list has the gradients, which
/// GradScaler may have scaled; if it has found an infinity, nothing changes.
void update(Arguments arguments, std::size_t list_count,
            const std::function<std::vector<Operand>(std::size_t i)>& more,
            const std::function<void(std::span<Value> state, std::span<const Value> more)>& step) {
  std::vector<std::vector<Tensor>> lists;
  for (const c10::IValue& list : arguments.slice(0, list_count)) {
    if (!list.toListRef().empty()) lists.push_back(list.toTensorVector());
    TORCH_CHECK(lists.empty() || lists.back().size() == lists[0].size(),
                "Tensor lists must have the same number of tensors");
  }
  const c10::IValue &scale = arguments[arguments.size() - 2], &has_overflowed = arguments.back();
  bp::Program program;
  for (std::size_t i = 0; !lists.empty() && i < lists[0].size(); ++i) {
    std::vector<Tensor> outputs;
    std::vector<Operand> inputs = more(i);
    inputs.insert(inputs.begin(), {number_or_tensor(scale, 1), number_or_tensor(has_overflowed)});
    const std::size_t first = inputs.size();
    for (std::size_t k = 0; k < lists.size(); ++k) {
      inputs.emplace_back(lists[k][i]);
      if (k != 1 || !scale.isNone()) outputs.push_back(lists[k][i]);
    }
    if (!program) {
      program = bp::Program(inputs.size(), [&](std::span<const Value> given) {
        std::vector state(given.begin() + static_cast<int>(first), given.end());
        if (!scale.isNone()) state[1] /= given[0];
        step(state, given.subspan(2));
        for (std::size_t k = 0; !has_overflowed.isNone() && k < state.size(); ++k)
          state[k] = where(given[1] == 1, given[first + k], state[k]);
        if (scale.isNone()) state.erase(state.begin() + 1);
        return state;
      });
    }
    map_elements(outputs, inputs, program);
  }
}

template <bool IsDecoupled>
Results adam(Arguments arguments) {
  enum { steps = 5, rate, first_beta, second_beta, decay, epsilon, keeps_largest, maximizes };
  const auto real = [&](int which) { return arguments[which].toDouble(); };
  const auto more = [&](std::size_t i) -> std::vector<Operand> {
    // What corrects the bias of the two averages.
    const Tensor first = empty({}, wide(arguments[0].toListRef()[i].toTensor().scalar_type()));
    const Tensor second = at::empty_like(first);
    map({first, second},
        {first.copy_(arguments[steps].toListRef()[i].toTensor()), std::log(real(first_beta)),
         std::log(real(second_beta))},
        traced([](const Value& count, const Value& a, const Value& b) {
          return std::pair(-math::expm1(count * a), math::sqrt(-math::expm1(count * b)));
        }));
    return {number_or_tensor(arguments[rate]),
            1 - real(first_beta),
            1 - real(second_beta),
            real(decay),
            real(epsilon),
            first,
            second};
  };
  update(arguments, 5, more, [&](std::span<Value> state, std::span<const Value> x) {
    Value gradient = arguments[maximizes].toBool() ? -state[1] : state[1];
    if (IsDecoupled) state[0] *= 1 - x[0] * x[3];
    if (!IsDecoupled) gradient += state[0] * x[3];
    state[2] += x[1] * (gradient - state[2]);
    state[3] += x[2] * (gradient * gradient - state[3]);
    if (arguments[keeps_largest].toBool()) state[4] = math::maximum(state[4], state[3]);
    state[0] -= x[0] / x[5] * state[2] / (math::sqrt(state.back()) / x[6] + x[4]);
  });
  return {};
}

Results sgd(Arguments arguments) {
  enum { decay = 3, momentum, rate, dampening, is_nesterov, maximizes, is_first };
  const auto more = [&](std::size_t) -> std::vector<Operand> {
    return {number_or_tensor(arguments[rate]), arguments[decay].toDouble(),
            arguments[momentum].toDouble(), 1 - arguments[dampening].toDouble()};
  };
  update(arguments, 3, more, [&](std::span<Value> state, std::span<const Value> x) {
    Value step = (arguments[maximizes].toBool() ? -state[1] : state[1]) + x[1] * state[0];
    if (state.size() > 2) {
      state[2] = arguments[is_first].toBool() ? step : x[2] * state[2] + x[3] * step;
      step = arguments[is_nesterov].toBool() ? step + x[2] * state[2] : state[2];
    }
    state[0] -= x[0] * step;
  });
  return {};
}

void unscale(at::TensorList gradients, const Tensor& has_overflowed, const Tensor& inverse_scale) {
  const Tensor found = empty({}, at::kBool);
  for (const Tensor& gradient : gradients) {
    reduce(found, {gradient}, ops::Reduction::sum, {},
           traced([](const Value& x) { return !math::isfinite(x); }));
    has_overflowed.masked_fill_(found, 1);
    gradient.mul_(inverse_scale.reshape({}));
  }
}

void update_scale(const Tensor& scale, const Tensor& streak, const Tensor& has_overflowed,
                  double growth, double backoff, std::int64_t interval) {
  map({scale.reshape({}), streak.reshape({})},
      {scale.reshape({}), streak.reshape({}), has_overflowed.reshape({}), growth, backoff,
       interval},
      traced([](const Value& now, const Value& count, const Value& failed, const Value& up,
                const Value& down, const Value& enough) {
        const Value is_due = count + 1 == enough;
        return std::pair(
            where(failed, now * down, where(is_due && math::isfinite(now * up), now * up, now)),
            where(failed || is_due, 0, count + 1));
      }));
}

}  // namespace

void define_optimizers() {
  for (const std::string overload : {"", ".tensor_lr"}) {
    define_boxed("_fused_adam_" + overload, adam<false>);
    define_boxed("_fused_adamw_" + overload, adam<true>);
    define_boxed("_fused_sgd_" + overload, sgd);
  }
  define("_amp_foreach_non_finite_check_and_unscale_", unscale);
  define("_amp_update_scale_", update_scale);
}

}  // namespace torch_backplane
