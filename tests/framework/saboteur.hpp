/// Wraps a backend's table, to fail one of its calls and to count what is left of it.
#pragma once

#include <backplane/abi.h>

#include <map>
#include <set>
#include <string>

namespace backplane::test::saboteur {

enum class Fault {
  fails_once,    ///< With BP_FAILED.
  runs_out,      ///< With BP_OUT_OF_MEMORY, and so does every later call of that name.
  loses_device,  ///< With BP_DEVICE_LOST, and so does every later call.
};

/// The backend "victim", which has two devices, and stands for `inner` until the next call. It adds
/// native streams, peer access, and modules whose one function copies `groups[0]` bytes.
const bp_backend& wrap(const bp_backend& inner);

/// Gives device 0 a new UUID, and so undoes a loss. After `passes` calls of that name, or of any
/// name if it is empty, the next will fail; with -1, none will. Device 1 never fails.
void arm(Fault fault, const std::string& call, int passes);
/// The names of the calls that could have failed since `arm`.
std::set<std::string> calls_made();
/// Ends any fault but a loss.
void heal();
/// The name of the call that failed since `arm`; empty if none has.
std::string struck();
/// The calls that can fail in this table, and have not yet been made to.
std::set<std::string> spared();

/// Waits for every context to close. Gives the calls whose results were not given back just once.
std::map<std::string, int> leaks();

}  // namespace backplane::test::saboteur
