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

int devices(const Registry& registry, const Arguments& arguments);
int explain(const Registry& registry, const Arguments& arguments);

}  // namespace backplane::cli
