#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace backplane::detail {

/// One entry of a selector.
struct Choice {
  std::string name;  ///< A backend's, or "gpu" or "auto".
  std::optional<int> index{};
  bool by_local_rank = false;
};

std::string to_string(const Choice& choice);

/// Whether it matches `[a-z][a-z0-9_]*`.
bool is_backend_name(std::string_view name);
/// Whether selectors give that name a meaning of their own.
inline bool is_reserved_name(std::string_view name) { return name == "gpu" || name == "auto"; }

/// Throws `invalid_config`, quoting `text`, unless all of it parses.
std::vector<Choice> parse_selector(std::string_view text);

/// This process's rank on its machine, as its launcher gave it; else 0.
struct LocalRank {
  int value = 0;
  std::string origin = "default";  ///< The variable that gave it.
};
LocalRank local_rank();

}  // namespace backplane::detail
