/// The child's side of `backplane check`: all that touches plugin code.
///
/// | Request                                | Answer                                            |
/// |----------------------------------------|---------------------------------------------------|
/// | select SELECTOR PROFILE [CONFIG]       | ok ID TARGET...                                   |
/// | start TARGET...                        | ok, then each feature's name and "yes" or "no"    |
/// | run CASE                               | passed, failed, skipped or fell_back, and MESSAGE |
/// | usable                                 | yes or no                                         |
/// | routes OP                              | ok, then DTYPE DENSE STRIDED REASON for each      |
///
/// Any request may instead get `error MESSAGE`, or `invalid_config MESSAGE`. A child that selects
/// does nothing else, so that no plugin's entry point is called twice in one process.
#pragma once

namespace backplane::cli {

/// Answers requests until the parent hangs up.
void serve_check(int socket);

}  // namespace backplane::cli
