/// The functions that a program may call, and the instructions that each becomes.
#pragma once

#include <backplane/program.hpp>

#include "program/builder.hpp"

namespace backplane::detail {

struct Function {
  static constexpr std::size_t variadic = ~std::size_t{0};

  std::string_view name;
  std::size_t arity;
  /// Null for one that takes a number, or needs the call's operands; `type_program` has those.
  Term (*rule)(Builder& builder, const Terms& arguments) = nullptr;
  bool takes_table = false;  ///< As its first argument.
};

std::span<const Function> all_functions();
/// Throws `unsupported` if this version has none of that name.
const Function& find_function(std::string_view name);

}  // namespace backplane::detail
