/// Seeded random programs of allocations, copies, ops, events and drops over several streams, and
/// a sequential model of them that shares no code with the framework.
#pragma once

#include <backplane/backplane.hpp>
#include <functional>

namespace backplane::test {

/// Opens the device under test anew, with or without the validator.
using ValidatedOpener = std::function<Device(bool validate)>;

/// Each stream has a thread of its own. With every wait in place, the results are the model's, and
/// the validator finds nothing.
void expect_random_programs_match_the_model(const ValidatedOpener& open, int programs);

/// With one wait removed, the validator reports a race exactly when the model has one, and at the
/// same step.
void expect_the_validator_finds_exactly_the_models_races(const ValidatedOpener& open, int programs);

}  // namespace backplane::test
