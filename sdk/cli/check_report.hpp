/// What `backplane check` found, and the forms that it is written in.
#pragma once

#include <conformance.hpp>
#include <ostream>
#include <string>
#include <vector>

namespace backplane::cli {

struct CheckReport {
  struct Result {
    std::string name;
    conformance::Outcome outcome;
    double seconds = 0;
  };
  /// How one op runs on one dtype: "native", "dense_copies" or "fallback".
  struct Routes {
    std::string dtype, dense, strided, reason;
  };

  int count(conformance::Outcome::Kind kind) const;

  std::string device;  ///< Its id; or the selector, if it did not open.
  std::vector<Result> results;
  std::vector<std::pair<std::string, bool>> features;
  std::vector<std::pair<std::string, std::vector<Routes>>> ops;
};

/// A failure or a skip; a pass prints nothing.
void print_result(std::ostream& out, const CheckReport::Result& result, bool colour);
/// The counts, and then the table of what the device supports.
void print_summary(std::ostream& out, const CheckReport& report, bool colour);
void write_json(std::ostream& out, const CheckReport& report);
/// Valid XML, whatever bytes the messages hold.
void write_junit(std::ostream& out, const CheckReport& report);

}  // namespace backplane::cli
