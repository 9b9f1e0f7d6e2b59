// A program's numbers are its parameter count and its step count; then for each step its function's
// place in the table, its number, its argument count and its arguments; and then its results.
#include "program/trace.hpp"

#include <unordered_map>

#include "core/text.hpp"
#include "program/functions.hpp"

namespace backplane {
namespace detail {

struct TraceNode {
  const Function* function = nullptr;  ///< Null for a parameter.
  std::int64_t number = 0;
  std::vector<std::shared_ptr<const TraceNode>> arguments{};
  /// The longest chain of calls that ends here. Its limit also bounds the destructor's recursion.
  int depth = 0;
};

namespace {

const std::shared_ptr<const TraceNode>& node_of(const Value& value) {
  if (!TraceAccess::node_of(value)) refuse("a Value is used after it was moved from");
  return TraceAccess::node_of(value);
}

/// Lists the calls that results need, each after its arguments.
class Lister {
 public:
  explicit Lister(std::span<const Value> parameters) : words_{std::ssize(parameters), 0} {
    for (const Value& parameter : parameters)
      places_.emplace(node_of(parameter).get(), places_.size());
  }

  std::vector<std::int64_t> list(const std::vector<Value>& results) && {
    for (const Value& result : results) add(node_of(result).get());
    for (const Value& result : results) words_.push_back(places_[node_of(result).get()]);
    return std::move(words_);
  }

 private:
  void add(const TraceNode* result) {
    for (std::vector pending{result}; !pending.empty();) {
      const TraceNode* node = pending.back();
      const auto missing = std::ranges::find_if(
          node->arguments, [&](const auto& argument) { return !places_.contains(argument.get()); });
      if (missing != node->arguments.end()) {
        pending.push_back(missing->get());
        continue;
      }
      pending.pop_back();
      if (!places_.emplace(node, places_.size()).second) continue;
      if (node->function == nullptr)
        refuse("the program uses a parameter of another function; pass that value as an input");
      // Repeated numbers and calls become one instruction, so a longer trace may still fit.
      if (++words_[1] > 4 * BP_MAX_INSTRUCTIONS) refuse_long_program();
      for (const std::int64_t word :
           {node->function - all_functions().data(), node->number, std::ssize(node->arguments)})
        words_.push_back(word);
      for (const auto& argument : node->arguments) words_.push_back(places_[argument.get()]);
    }
  }

  std::vector<std::int64_t> words_;
  std::unordered_map<const TraceNode*, std::int64_t> places_;
};

}  // namespace

Value traced(std::string_view function, std::span<const Value> arguments, std::int64_t number) {
  TraceNode node{&find_function(function), number};
  if (node.function->arity == Function::variadic ? arguments.empty()
                                                 : arguments.size() != node.function->arity)
    refuse(function, " does not take ", arguments.size(), " arguments");
  for (const Value& argument : arguments) {
    node.arguments.push_back(node_of(argument));
    node.depth = std::max(node.depth, node.arguments.back()->depth + 1);
  }
  if (node.depth > BP_MAX_INSTRUCTIONS) refuse_long_program();
  if (node.function->takes_table && node.arguments[0]->function != nullptr)
    refuse("a table must be a parameter of the program, and not a value that it computes");
  return TraceAccess::value_of(std::make_shared<const TraceNode>(std::move(node)));
}

Trace::Trace(std::span<const std::int64_t> words) : parameter_count(words[0]), steps(words[0]) {
  const std::int64_t count = words[1];
  words = words.subspan(2);
  for (std::int64_t i = 0; i < count; ++i) {
    steps.push_back({all_functions()[words[0]].name, words[1], words.subspan(3, words[2])});
    words = words.subspan(3 + words[2]);
  }
  results = words;
}

}  // namespace detail

Program::Program(std::size_t parameters,
                 const std::function<std::vector<Value>(std::span<const Value>)>& function) {
  using namespace detail;
  if (parameters > BP_MAX_PROGRAM_TENSORS + BP_MAX_PROGRAM_SCALARS)
    refuse("a program is limited to 32 tensors and 32 scalars, but has ", parameters,
           " parameters");
  std::vector<Value> given;
  while (given.size() < parameters)
    given.push_back(TraceAccess::value_of(std::make_shared<const TraceNode>()));
  const std::vector<Value> results = function(given);
  if (results.empty() || results.size() > BP_MAX_PROGRAM_TENSORS)
    refuse("a program has from 1 to 32 results, not ", results.size());
  words_ = std::make_shared<const std::vector<std::int64_t>>(Lister(given).list(results));
}

}  // namespace backplane
