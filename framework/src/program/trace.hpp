/// A traced program: the calls that a host's function made, before any dtype is known.
#pragma once

#include <backplane/program.hpp>

namespace backplane::detail {

/// One call. Its arguments are earlier steps, and the first steps are the parameters.
struct TraceStep {
  std::string_view function;
  std::int64_t number;
  std::span<const std::int64_t> arguments;
};

/// It borrows the numbers of a `Program`, which are also what plans are found by.
struct Trace {
  explicit Trace(std::span<const std::int64_t> words);

  std::size_t parameter_count;
  std::vector<TraceStep> steps;
  std::span<const std::int64_t> results;
};

struct TraceAccess {
  static Value value_of(std::shared_ptr<const TraceNode> node) { return Value(std::move(node)); }
  static const std::shared_ptr<const TraceNode>& node_of(const Value& value) { return value.node_; }
  /// Empty for no program.
  static std::span<const std::int64_t> words_of(const Program& program) {
    return program ? std::span(*program.words_) : std::span<const std::int64_t>();
  }
};

}  // namespace backplane::detail
