/// `backplane devices` and `explain`. Each prints its result, and returns the exit status.
#pragma once

#include <backplane/registry.hpp>
#include <string>

namespace backplane::cli {

struct Arguments {
  std::string selector;
  std::string profile;
  bool json = false;
};

/// Whether a command's selector is the path of a plugin.
inline bool names_a_file(const std::string& selector) {
  return selector.ends_with(".so") || selector.find('/') != std::string::npos;
}

int devices(const Registry& registry, const Arguments& arguments);
int explain(const Registry& registry, const Arguments& arguments);

}  // namespace backplane::cli
