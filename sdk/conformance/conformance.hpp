/// The tests that every backend must pass. They use the public host API alone.
#pragma once

#include <backplane/device.hpp>
#include <functional>
#include <string>
#include <vector>

namespace backplane::conformance {

/// Opens the device under test anew, with its own streams, cache and seed.
using Opener = std::function<Device()>;

struct Case {
  std::string name;  ///< "Group.Behaviour", in letters, digits and underscores.
  std::function<void(const Opener& open)> body;
};

struct Outcome {
  enum class Kind { passed, failed, skipped };
  Kind kind = Kind::passed;
  std::string message;  ///< What went wrong, or why the case does not apply.
};

/// Every case, in a fixed order.
const std::vector<Case>& cases();

/// Runs one case. Does not throw.
Outcome run(const Case& test, const Opener& open);

}  // namespace backplane::conformance
