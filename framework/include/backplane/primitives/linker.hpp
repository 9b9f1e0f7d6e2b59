#pragma once

#include <backplane/primitives/action.hpp>
#include <optional>

namespace backplane::primitives::detail {

/// Gives a program's f32 arithmetic the links that compute it. Consecutive actions with links form
/// a chain, which goes over memory once.
class Linker {
 public:
  /// `result` is an action that is needed even if no other uses it.
  Linker(std::vector<Action>& actions, std::size_t result) : all_(actions), uses_(actions.size()) {
    for (const Action& action : all_) {
      for (const std::size_t argument : action.arguments) ++uses_[argument];
    }
    if (result < all_.size()) ++uses_[result];
  }

  void link_all() {
    std::vector<std::vector<Factors>> sides(all_.size());
    for (std::size_t i = 0; i < all_.size(); ++i) {
      if (can_link(all_[i])) sides[i] = absorb_products(all_[i]);
    }
    for (std::size_t i = 0; i < all_.size(); ++i) {
      if (all_[i].is_uniform || all_[i].kind == Action::absorbed) continue;
      if (!sides[i].empty()) link(all_[i], std::move(sides[i]));
      store_if_needed();
      held_ = all_[i].kind == Action::linked ? std::optional(i) : std::nullopt;
    }
    store_if_needed();
  }

 private:
  /// An argument: one action, or two to be multiplied.
  using Factors = std::vector<std::size_t>;

  static bool can_link(const Action& action) {
    constexpr std::array opcodes{BP_OPCODE_ADD, BP_OPCODE_SUBTRACT, BP_OPCODE_MULTIPLY,
                                 BP_OPCODE_DIVIDE, BP_OPCODE_SQRT};
    return action.dtype == DType::f32 && !action.is_uniform &&
           std::ranges::count(opcodes, action.opcode) > 0;
  }

  std::vector<Factors> absorb_products(Action& action) {
    std::vector<Factors> sides;
    for (const std::size_t argument : std::exchange(action.arguments, {})) {
      Action& made = all_[argument];
      const bool absorbs = can_link(made) && made.opcode == BP_OPCODE_MULTIPLY &&
                           made.arguments.size() == 2 && uses_[argument] == 1;
      if (absorbs) made.kind = Action::absorbed;
      sides.push_back(absorbs ? std::exchange(made.arguments, {}) : Factors{argument});
      action.arguments.insert(action.arguments.end(), sides.back().begin(), sides.back().end());
    }
    return sides;
  }

  void store_if_needed() {
    if (held_ && uses_[*held_] > 0)
      all_[*held_].links.push_back({Link::code_of(Link::store, Link::array), *held_, *held_});
  }

  void link(Action& action, std::vector<Factors> sides) {
    action.kind = Action::linked;
    const auto apply = [&](Link::Operation operation, Factors x) {
      if (all_[x.front()].is_uniform) std::swap(x.front(), x.back());
      const int operand = (x.size() == 2 ? Link::array_times_array : Link::array) +
                          (all_[x.back()].is_uniform ? Link::scalar : 0);
      action.links.push_back({Link::code_of(operation, operand), x.front(), x.back()});
    };
    const auto has_held = [&](const Factors& side) {
      return side.front() == held_ || side.back() == held_;
    };
    const bool is_reversed = has_held(sides.back());
    const Factors& first = is_reversed ? sides.back() : sides.front();
    const Factors& second = is_reversed ? sides.front() : sides.back();
    if (has_held(first)) {
      const bool is_front = first.front() == held_;
      --uses_[is_front ? first.front() : first.back()];
      if (first.size() == 2) apply(Link::multiply, {is_front ? first.back() : first.front()});
    } else {
      apply(Link::load, first);
    }
    switch (action.opcode) {
      case BP_OPCODE_ADD: return apply(Link::add, second);
      case BP_OPCODE_SUBTRACT:
        return apply(is_reversed ? Link::subtract_from : Link::subtract, second);
      case BP_OPCODE_MULTIPLY: return apply(Link::multiply, second);
      case BP_OPCODE_DIVIDE: return apply(is_reversed ? Link::divide_into : Link::divide, second);
      default: action.links.push_back({Link::code_of(Link::root, Link::array), first[0], first[0]});
    }
  }

  std::vector<Action>& all_;
  std::vector<int> uses_;            ///< Of each action's values in memory.
  std::optional<std::size_t> held_;  ///< The action whose values are in the registers.
};

}  // namespace backplane::primitives::detail
