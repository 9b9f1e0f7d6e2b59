/// The tests that every backend must pass. They use the public host API and abi.h alone.
#pragma once

#include <backplane/abi.h>

#include <backplane/device.hpp>
#include <functional>
#include <string>
#include <vector>

namespace backplane::conformance {

/// Opens the device under test anew, with its own streams, cache and seed.
using Opener = std::function<Device()>;

struct Case {
  std::string name;  ///< "Group.Behaviour", in letters, digits and underscores.
  std::function<void(const Opener& open, const bp_backend* table)> body;
  bool needs_table = false;  ///< It calls the plugin directly, not through the framework.
};

struct Outcome {
  enum class Kind { passed, failed, skipped };
  Kind kind = Kind::passed;
  std::string message;     ///< What went wrong, or why the case does not apply.
  bool fell_back = false;  ///< It is skipped since the backend declined an op.
};

/// Every case, in a fixed order. Those that need the table come first, while no thread of the
/// framework can be in the plugin.
const std::vector<Case>& cases();

/// Runs one case, whichever way its ops are routed. Does not throw. `table` is that of the
/// device's backend; without it, the cases that need it are skipped. However the case ends, this
/// waits for the devices that it opened: work left queued would keep them open into the next case,
/// and could fail unseen.
Outcome run(const Case& test, const Opener& open, const bp_backend* table = nullptr);

/// Runs one case so that a fallback is never a pass. `strict` opens the device with `op_fallback`
/// set to "error", and `lenient` with "allow". If the backend declines a call, the case runs to its
/// end on `lenient`, where it can still fail, and is otherwise skipped with the backend's reason.
Outcome run_natively(const Case& test, const Opener& strict, const Opener& lenient,
                     const bp_backend& table);

/// Whether the device still opens and keeps what is written to it.
bool is_usable(const Opener& open);

/// Loads a plugin file for good, and calls its entry point. Throws `unusable`.
const bp_backend& load_table(const std::string& file);

}  // namespace backplane::conformance
