/// A program as kernel source.
#pragma once

#include <backplane/primitives/calls.hpp>
#include <backplane/sdk/kernel_setup.hpp>
#include <backplane/sdk/portable/launcher.hpp>

namespace backplane::sdk::portable::detail {

/// The part of a kernel that runs a program at one element. The kernel's memory starts with the
/// outputs, the inputs and the fault record, and its words go on with those of the program.
class ProgramPart {
 public:
  /// The kernel has `further` memory after that.
  ProgramPart(Compiler& compiler, const primitives::ProgramCall& call, std::size_t further)
      : compiler_(compiler),
        call_(call),
        first_word_(call.outputs.size() + call.inputs.size() + 1 + further) {
    for (const Layout& output : call.outputs) walked_.push_back(output.strides);
    words_.push_back(sdk::detail::fault_code_of(call.origin));
    for (const primitives::Instruction& step : call.code) {
      places_.push_back(first_word_ + words_.size());
      if (primitives::ProgramCall::is_walked(step)) {
        places_.back() = walked_.size();
        walked_.push_back(call.strides_of(step));
      } else if (step.opcode == BP_OPCODE_SIZE || step.opcode == BP_OPCODE_TABLE_SIZE) {
        words_.push_back(call.size_in(step));
      } else if (step.opcode == BP_OPCODE_SCALAR) {
        scalars_.push_back({words_.size(), step.number, step.dtype});
        words_.push_back(0);
      } else if (step.opcode == BP_OPCODE_LOAD || step.opcode == BP_OPCODE_LOAD_OR) {
        places_.back() = table_words(step.number);
        may_fault_ = may_fault_ || step.opcode == BP_OPCODE_LOAD;
      }
      uses_f64_ = uses_f64_ || step.dtype == DType::f64;
    }
  }

  /// The strides of the operands of the walk: the outputs, and each instruction that is walked.
  const std::vector<Dims>& walked() const { return walked_; }
  std::size_t memory_count() const { return first_word_; }
  /// Where the kernel's own words start.
  std::size_t next_word() const { return first_word_ + words_.size(); }
  bool uses_f64() const { return uses_f64_; }

  /// All that the source depends on. Which axis an instruction means is in the words.
  std::vector<std::int64_t> variant() const {
    primitives::Code code = call_.code;
    for (primitives::Instruction& step : code) {
      if (step.opcode >= BP_OPCODE_INDEX && step.opcode <= BP_OPCODE_TABLE_SIZE) step.number = 0;
    }
    std::vector<std::int64_t> words = primitives::words_of(code);
    words.push_back(std::ssize(call_.inputs));
    return words;
  }

  Arguments arguments(bp_queue queue, const bp_launch& launch,
                      std::initializer_list<bp_address> further = {}) const {
    Arguments result;
    for (const bp_address& output : std::span(launch.outputs, call_.outputs.size()))
      result.add_memory(output);
    for (const bp_address& input : std::span(launch.inputs, call_.inputs.size()))
      result.add_memory(input);
    result.add_memory(may_fault_ ? compiler_.fault_record(queue) : bp_address{});
    for (const bp_address& address : further) result.add_memory(address);
    result.add(words_);
    for (const auto& [word, index, dtype] : scalars_)
      result.words[first_word_ + word] =
          static_cast<std::int64_t>(primitives::bits_of(launch.scalars[index], dtype));
    return result;
  }

  /// Statements that leave output `i` in `result{i}`. The offset of walked operand `k` is `offset`,
  /// with `{k}` filled in.
  std::string source(const std::string& offset) const {
    std::string text;
    for (std::size_t i = 0; i < call_.code.size(); ++i) {
      const primitives::Instruction& step = call_.code[i];
      const std::string name = step.opcode == BP_OPCODE_OUTPUT
                                   ? "result" + std::to_string(step.number)
                                   : "v" + std::to_string(i);
      const bool loads = step.opcode == BP_OPCODE_LOAD || step.opcode == BP_OPCODE_LOAD_OR;
      text += type_of(step.dtype) + " " + name + " = " +
              (loads ? load(step, name, places_[i])
                     : expression(step, offset, std::to_string(places_[i])) + ";\n");
    }
    return text;
  }

 private:
  struct ScalarWord {
    std::size_t word;
    std::int64_t index;
    DType dtype;
  };

  /// Where a table's size and stride along each axis are.
  std::size_t table_words(std::int64_t input) {
    const auto [place, is_new] = tables_.try_emplace(input, next_word());
    const Layout& table = call_.inputs[input];
    for (std::size_t axis = 0; is_new && axis < table.rank(); ++axis)
      words_.insert(words_.end(), {table.shape[axis], table.strides[axis]});
    return place->second;
  }

  std::string input_memory(std::size_t input) const {
    return "m" + std::to_string(call_.outputs.size() + input);
  }
  static std::string argument(const primitives::Instruction& step, std::size_t i) {
    return i < step.arguments.size() ? "v" + std::to_string(step.arguments[i]) : "";
  }

  std::string expression(const primitives::Instruction& step, const std::string& offset,
                         const std::string& place) const {
    const std::string a = argument(step, 0);
    const DType from = step.arguments.empty() ? step.dtype : call_.code[step.arguments[0]].dtype;
    switch (step.opcode) {
      case BP_OPCODE_INPUT:
        return element(step.dtype, input_memory(step.number), filled(offset, {{"k", place}}));
      case BP_OPCODE_INDEX:
      case BP_OPCODE_POSITION: return filled(offset, {{"k", place}});
      case BP_OPCODE_SCALAR:
      case BP_OPCODE_SIZE:
      case BP_OPCODE_TABLE_SIZE: return from_bits(step.dtype, "W(" + place + ")");
      case BP_OPCODE_CONSTANT: return constant(step.dtype, step.number);
      case BP_OPCODE_OUTPUT: return argument(step, 0);
      case BP_OPCODE_WHERE: return a + " ? " + argument(step, 1) + " : " + argument(step, 2);
      case BP_OPCODE_CAST: return cast_of(step.dtype, from, a);
      case BP_OPCODE_BITCAST: return from_bits(step.dtype, to_bits(from, a));
      default: return arithmetic(step.opcode, from, a, argument(step, 1), argument(step, 2));
    }
  }

  std::string load(const primitives::Instruction& step, const std::string& name,
                   std::size_t word) const {
    const std::size_t rank = call_.inputs[step.number].rank();
    const bool has_default = step.opcode == BP_OPCODE_LOAD_OR;
    std::string text = (has_default ? argument(step, rank) : "0") + ";\n";
    std::string offset = "0";
    for (std::size_t axis = 0; axis < rank; ++axis, word += 2) {
      const Names names{{"i", argument(step, axis)},
                        {"word", std::to_string(word)},
                        {"fault", input_memory(call_.inputs.size())},
                        {"origin", std::to_string(first_word_)}};
      text += filled(has_default ? "if ((u64){i} >= (u64)W({word})) {} else\n"
                                 : "if ((u64){i} >= (u64)W({word})) report({fault}, W({origin}), "
                                   "{i}, W({word})); else\n",
                     names);
      offset += filled(" + {i} * W({word} + 1)", names);
    }
    return text + name + " = " + element(step.dtype, input_memory(step.number), offset) + ";\n";
  }

  Compiler& compiler_;
  primitives::ProgramCall call_;
  std::size_t first_word_;
  std::vector<Dims> walked_;
  std::vector<std::int64_t> words_;
  std::vector<std::size_t> places_;  ///< Of each instruction: its operand of the walk, or its word.
  std::map<std::int64_t, std::size_t> tables_;
  std::vector<ScalarWord> scalars_;
  bool may_fault_ = false;
  bool uses_f64_ = false;
};

}  // namespace backplane::sdk::portable::detail
