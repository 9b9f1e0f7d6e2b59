/// `backplane check`. This process loads no plugin: children run the cases.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "commands.hpp"

namespace backplane::cli {

struct CheckOptions {
  std::optional<std::string> config;
  std::vector<std::string> filters;  ///< A case runs if its name has any; all run if it is empty.
  std::optional<std::string> junit;
  bool no_op_table = false;
  double timeout = 120;  ///< Seconds a case.
};

/// Prints the report, and returns the exit status.
int check(const Arguments& arguments, const CheckOptions& options);

}  // namespace backplane::cli
