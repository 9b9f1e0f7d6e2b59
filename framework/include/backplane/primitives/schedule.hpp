/// Turns a program into the actions that the interpreter takes on each tile.
#pragma once

#include <backplane/primitives/calls.hpp>
#include <backplane/primitives/linker.hpp>

namespace backplane::primitives::detail {

inline bool is_load(const Instruction& instruction) {
  return instruction.opcode == BP_OPCODE_LOAD || instruction.opcode == BP_OPCODE_LOAD_OR;
}

/// Whether a load's index for an axis of its table is one of the call's own, and always in range.
/// The walk then steps along that axis, and the index is neither computed nor checked.
inline bool is_followed(const ProgramCall& call, const Instruction& load, std::size_t axis) {
  const Instruction& index = call.code[load.arguments[axis]];
  return index.opcode == BP_OPCODE_INDEX &&
         call.shape[index.number] <= call.inputs[load.number].shape[axis];
}

/// The strides of the operands of a program's walk: `first`, one for each instruction that is
/// walked, and one for each load.
inline std::vector<Dims> walked_strides(const ProgramCall& call, std::vector<Dims> first) {
  for (const Instruction& instruction : call.code) {
    if (ProgramCall::is_walked(instruction)) first.push_back(call.strides_of(instruction));
  }
  for (const Instruction& load : call.code) {
    if (!is_load(load)) continue;
    const Layout& table = call.inputs[load.number];
    Dims& strides = first.emplace_back();
    while (strides.size() < call.shape.size()) strides.push_back(0);
    for (std::size_t axis = 0; axis < table.rank(); ++axis) {
      if (is_followed(call, load, axis))
        strides[call.code[load.arguments[axis]].number] += table.strides[axis];
    }
  }
  return first;
}

class Schedule {
 public:
  /// The walk's first `outputs` operands are those that the program writes: all, or none.
  Schedule(const Processor& processor, const ProgramCall& call, const Walk& walk,
           std::size_t outputs)
      : chain(walk.count >= tile_length ? processor.chain() : nullptr) {
    translate(processor, call, walk, outputs);
    if (chain != nullptr) Linker(all_, result_).link_all();
    allow_direct_access(call);
    needs_tiles =
        outputs == 0 || !std::ranges::all_of(all_, [&](auto& one) { return works_in_place(one); });
    assign_slots();
    is_flat = std::ranges::none_of(each_tile, [](const Action& one) {
      return (one.kind == Action::read || one.kind == Action::write) && !one.memory.is_flat();
    });
    if (outputs > 0 && walk.count >= 1 << 14) add_prefetches(call);
  }

  Chain chain;
  std::vector<Action> once;       ///< For each share of a launch.
  std::vector<Action> each_tile;  ///< Reads come first, and writes last.
  bool needs_tiles = true;        ///< Else it can take any number of positions at a time.
  bool is_flat = false;           ///< Each operand that it reads or writes whole is contiguous.
  std::size_t slot_count = 0;
  std::size_t result_slot = 0;  ///< Without outputs: where the program's one result is.
  std::size_t widest = 4;       ///< The bytes of an element of a slot.
  std::int64_t cost = 1;        ///< About the floats that one element touches.

 private:
  std::size_t add(Action action) {
    if (action.kind == Action::compute || (action.kind == Action::load && action.is_uniform)) {
      action.is_uniform = std::ranges::all_of(
          action.arguments, [&](std::size_t argument) { return all_[argument].is_uniform; });
    }
    widest = std::max(widest, size_of(action.dtype));
    all_.push_back(std::move(action));
    return all_.size() - 1;
  }

  std::size_t add_cast(const Processor& processor, DType to, std::size_t value) {
    const DType from = all_[value].dtype;
    if (const Step step = Cast::find(processor, to, from))
      return add({Action::compute, to, 0, {value}, step});
    return add_cast(processor, to, add_cast(processor, accumulator_of(from, from), value));
  }

  void translate(const Processor& processor, const ProgramCall& call, const Walk& walk,
                 std::size_t outputs) {
    const Code& code = call.code;
    std::vector<std::size_t> action_of(code.size());
    std::size_t walked = outputs;
    for (std::size_t i = 0; i < code.size(); ++i) {
      if (!ProgramCall::is_walked(code[i])) continue;
      Action action{code[i].opcode == BP_OPCODE_INPUT ? Action::read : Action::count, code[i].dtype,
                    code[i].number};
      action.memory = {walk, walked, action.dtype};
      action.is_uniform = walk.is_still(walked);
      action.walked = walked++;
      action_of[i] = add(action);
    }

    std::vector<Action> writes;
    for (std::size_t i = 0; i < code.size(); ++i) {
      if (ProgramCall::is_walked(code[i])) continue;
      const int opcode = code[i].opcode;
      Action action{Action::compute, code[i].dtype, code[i].number};
      for (const std::size_t argument : code[i].arguments)
        action.arguments.push_back(action_of[argument]);
      if (opcode == BP_OPCODE_OUTPUT) {
        action.kind = Action::write;
        action.output = action.number;
        if (outputs > 0)
          action.memory = {walk, static_cast<std::size_t>(action.number), action.dtype};
        writes.push_back(action);
        continue;
      }
      if (opcode == BP_OPCODE_CAST) {
        action_of[i] = add_cast(processor, action.dtype, action.arguments[0]);
        continue;
      }
      if (is_load(code[i])) {
        action.kind = Action::load;
        action.is_uniform = walk.is_still(walked);
        action.walked = walked++;
        for (std::size_t axis = 0; axis < call.inputs[action.number].rank(); ++axis) {
          if (is_followed(call, code[i], axis))
            action.arguments.erase(action.arguments.begin() + std::ssize(action.axes));
          else
            action.axes.push_back(static_cast<std::int64_t>(axis));
        }
      } else if (action.arguments.empty()) {
        action.kind = opcode == BP_OPCODE_SCALAR ? Action::scalar : Action::constant;
        action.is_uniform = true;
        if (opcode == BP_OPCODE_SIZE || opcode == BP_OPCODE_TABLE_SIZE)
          action.number = call.size_in(code[i]);
      } else if (opcode == BP_OPCODE_BITCAST) {
        action.step =
            with_bits(action.dtype, []<class T>(T) { return cast_of<PlainLoops, T, T>(); });
      } else {
        action.opcode = opcode;
        action.step = processor.step(opcode, code[code[i].arguments.back()].dtype);
      }
      cost += opcode >= BP_OPCODE_SQRT || action.kind == Action::load ? 4 : 0;
      action_of[i] = add(action);
    }
    cost += std::ssize(code) / 4;
    if (outputs == 0) result_ = writes[0].arguments[0];
    for (std::size_t i = 0; i < outputs; ++i) add(writes[i]);
  }

  /// An input that is also an output is used in place only if its last use comes no later than the
  /// write. Otherwise it is copied first.
  void allow_direct_access(const ProgramCall& call) {
    last_use_.resize(all_.size());
    std::vector<std::size_t> written_at(call.outputs.size());
    for (std::size_t i = 0; i < all_.size(); ++i) {
      last_use_[i] = i == result_ ? all_.size() : i;
      for (const std::size_t argument : all_[i].arguments)
        last_use_[argument] = std::max(last_use_[argument], i);
      if (all_[i].kind != Action::write) continue;
      Action& value = all_[all_[i].arguments[0]];
      const bool writes = (value.kind == Action::compute || value.kind == Action::linked ||
                           value.kind == Action::load) &&
                          !value.is_uniform && !value.is_direct;
      written_at[all_[i].number] = writes ? all_[i].arguments[0] : i;
      if (!writes) continue;
      value.is_direct = true;
      value.output = all_[i].number;
      value.memory = all_[i].memory;
    }
    for (std::size_t i = 0; i < all_.size(); ++i) {
      Action& read = all_[i];
      if (read.kind == Action::count && last_use_[i] == i) read.kind = Action::absorbed;
      if (read.kind != Action::read || read.is_uniform || read.dtype == DType::boolean) continue;
      const int output = call.aliases[read.number];
      read.is_direct = output < 0 || last_use_[i] <= written_at[output];
    }
  }

  bool works_in_place(const Action& action) const {
    if (action.is_uniform || action.kind == Action::absorbed) return true;
    if (action.kind == Action::linked && !action.is_stored()) return true;
    if (action.kind == Action::write)
      return action.memory.is_flat() && !all_[action.arguments[0]].is_uniform;
    return (action.kind == Action::read || action.kind == Action::linked) && action.is_direct &&
           action.memory.is_flat();
  }

  /// Also gathers the links into chains. No slot is used twice in one chain.
  void assign_slots() {
    std::vector<std::size_t> spare, freed;
    std::vector<Link> links;
    const auto end_chain = [&] {
      spare.insert(spare.end(), freed.begin(), freed.end());
      freed.clear();
      if (links.empty()) return;
      each_tile.push_back(
          {.kind = Action::chain, .dtype = DType::f32, .links = std::exchange(links, {})});
    };
    for (std::size_t i = 0; i < all_.size(); ++i) {
      Action& action = all_[i];
      if (action.kind == Action::absorbed) continue;
      const bool is_linked = action.kind == Action::linked;
      if (!is_linked && !action.is_uniform) end_chain();
      const bool is_in_memory = !is_linked || action.is_stored();
      if (action.kind != Action::write && is_in_memory) {
        const bool reuses = !action.is_uniform && !spare.empty();
        action.slot = reuses ? spare.back() : slot_count++;
        if (reuses) spare.pop_back();
      } else {
        last_use_[i] = 0;
      }
      for (const Link& link : action.links)
        links.push_back({link.code, all_[link.a].slot, all_[link.b].slot});
      for (std::size_t& argument : action.arguments) {
        const Action& made = all_[argument];
        if (!made.is_uniform && last_use_[argument] == i) {
          last_use_[argument] = 0;
          freed.push_back(made.slot);
        }
        argument = made.slot;
      }
      if (i == result_) result_slot = action.slot;
      if (action.kind == Action::compute)
        action.arguments.resize(3, std::size_t{action.arguments[0]});
      if (is_in_memory) (action.is_uniform ? once : each_tile).push_back(action);
    }
    end_chain();
  }

  /// A step that works on tiles alone would leave the memory idle, so the operands' prefetches are
  /// spread over the steps.
  void add_prefetches(const ProgramCall& call) {
    std::vector<Action> prefetches;
    for (const Action& action : each_tile) {
      const bool is_new_output =
          action.kind == Action::write && std::ranges::count(call.aliases, action.number) == 0;
      if (!action.memory.is_flat() || (action.kind != Action::read && !is_new_output)) continue;
      prefetches.push_back(action);
      prefetches.back().kind = is_new_output ? Action::prefetch_out : Action::prefetch_in;
    }
    const auto is_step = [](const Action& action) {
      return action.kind != Action::read && action.kind != Action::write &&
             action.kind != Action::linked;
    };
    const std::size_t steps = std::ranges::count_if(each_tile, is_step);
    if (steps < 2) return;
    std::size_t step = 0, placed = 0;
    for (Action& action : std::exchange(each_tile, {})) {
      step += is_step(action) ? 1 : 0;
      for (; placed < step * prefetches.size() / steps; ++placed)
        each_tile.push_back(prefetches[placed]);
      each_tile.push_back(std::move(action));
    }
  }

  std::vector<Action> all_;
  std::vector<std::size_t> last_use_;
  std::size_t result_ = ~std::size_t{0};
};

}  // namespace backplane::primitives::detail
