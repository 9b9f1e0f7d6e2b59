#include "check_report.hpp"

#include <algorithm>
#include <iomanip>
#include <sstream>
#include <support.hpp>

#include "output.hpp"

namespace backplane::cli {
namespace {

using Kind = conformance::Outcome::Kind;

constexpr const char* red = "\033[31m";
constexpr const char* green = "\033[32m";
constexpr const char* yellow = "\033[33m";

std::string painted(const std::string& text, const char* code, bool colour) {
  return colour ? code + text + "\033[0m" : text;
}

std::ptrdiff_t fallbacks_in(const CheckReport& report) {
  return std::count_if(report.results.begin(), report.results.end(),
                       [](auto& result) { return result.outcome.fell_back; });
}

std::string cell_of(const CheckReport::Routes& routes) {
  if (routes.dense == "fallback") return "fallback";
  if (routes.strided == "fallback") return "dense";
  if (routes.dense == "decomposed") return "parts";
  return routes.dense == "native" && routes.strided == "native" ? "native" : "copies";
}

void print_row(std::ostream& out, const std::string& title, const std::vector<std::string>& cells) {
  std::ostringstream row;
  row << "  " << std::left << std::setw(24) << title;
  for (const std::string& cell : cells) row << std::setw(9) << cell;
  out << row.str().substr(0, row.str().find_last_not_of(' ') + 1) << '\n';
}

void print_support(std::ostream& out, const CheckReport& report) {
  out << "\nWhat " << report.device << " supports\n";
  for (const auto& [name, is_supported] : report.features)
    print_row(out, name, {is_supported ? "yes" : "no"});
  if (report.ops.empty()) return;
  out << "\n  native: takes any strides.  copies: runs on dense copies of its operands.\n"
         "  dense: takes dense operands, and others fall back.  fallback: runs on the CPU.\n"
         "  parts: runs on the device, as other ops.  blank: no backend is offered that dtype.\n";
  std::vector<std::string> cells;
  for (const DType dtype : ops::detail::definition("copy").backend_dtypes)
    cells.emplace_back(to_string(dtype));
  print_row(out, "op", cells);
  // Each op's dtypes are the first few of copy's.
  for (const auto& [op, dtypes] : report.ops) {
    cells.clear();
    for (const CheckReport::Routes& routes : dtypes) cells.push_back(cell_of(routes));
    print_row(out, op, dtypes.empty() ? std::vector<std::string>{"failed"} : cells);
  }
}

/// For an attribute's value or an element's text. What XML cannot hold becomes U+FFFD.
std::string xml(const std::string& text) {
  const auto utf8 = Json::parse(dump(text, -1)).get<std::string>();
  std::string escaped;
  for (std::size_t i = 0; i < utf8.size(); ++i) {
    const auto byte = static_cast<unsigned char>(utf8[i]);
    if (std::string_view("<>&\"\t\n\r").find(utf8[i]) != std::string_view::npos) {
      escaped += "&#" + std::to_string(byte) + ";";
    } else if (byte < 0x20) {
      escaped += "\ufffd";
    } else if (utf8.compare(i, 3, "\xef\xbf\xbe") == 0 || utf8.compare(i, 3, "\xef\xbf\xbf") == 0) {
      escaped += "\ufffd";
      i += 2;
    } else {
      escaped += utf8[i];
    }
  }
  return escaped;
}

}  // namespace

int CheckReport::count(Kind kind) const {
  return static_cast<int>(std::count_if(results.begin(), results.end(),
                                        [&](auto& result) { return result.outcome.kind == kind; }));
}

void print_result(std::ostream& out, const CheckReport::Result& result, bool colour) {
  if (result.outcome.kind == Kind::passed) return;
  out << (result.outcome.kind == Kind::failed ? painted("FAILED", red, colour)
                                              : painted("skipped", yellow, colour))
      << ' ' << result.name << ':';
  std::istringstream lines(result.outcome.message);
  const char* lead = " ";
  for (std::string line; std::getline(lines, line); lead = "\n  ") out << lead << printable(line);
  out << std::endl;
}

void print_summary(std::ostream& out, const CheckReport& report, bool colour) {
  const int failed = report.count(Kind::failed);
  const std::string counts = std::to_string(report.count(Kind::passed)) + " passed, " +
                             std::to_string(failed) + " failed, " +
                             std::to_string(report.count(Kind::skipped)) + " skipped";
  out << printable(report.device) << ": " << painted(counts, failed > 0 ? red : green, colour);
  if (fallbacks_in(report) > 0) out << " (" << fallbacks_in(report) << " fell back)";
  out << '\n';
  std::string ops;
  for (const CheckReport::Result& result : report.results) {
    if (result.name.starts_with("Op.") && result.outcome.kind == Kind::passed)
      ops += (ops.empty() ? "" : ", ") + result.name.substr(3);
  }
  if (!ops.empty()) out << "Ops that passed by themselves: " << ops << '\n';
  if (!report.features.empty()) print_support(out, report);
}

void write_json(std::ostream& out, const CheckReport& report) {
  Json passes = Json::array();
  Json failures = Json::array();
  Json skips = Json::array();
  for (const auto& [name, outcome, seconds] : report.results) {
    if (outcome.kind == Kind::passed) {
      passes.push_back(name);
    } else {
      (outcome.kind == Kind::failed ? failures : skips)
          .push_back({{"name", name}, {"message", outcome.message}});
    }
  }
  Json features = Json::object();
  for (const auto& [name, is_supported] : report.features) features[name] = is_supported;
  Json ops = Json::object();
  for (const auto& [op, dtypes] : report.ops) {
    ops[op] = Json::object();
    for (const auto& [dtype, dense, strided, reason] : dtypes)
      ops[op][dtype] = {{"dense", dense}, {"strided", strided}, {"reason", reason}};
  }
  out << dump({{"device", report.device},
               {"passed", passes.size()},
               {"failed", failures.size()},
               {"skipped", skips.size()},
               {"fell_back", fallbacks_in(report)},
               {"failures", failures},
               {"skips", skips},
               {"passes", passes},
               {"supports", {{"interface", features}, {"ops", ops}}}},
              2)
      << '\n';
}

void write_junit(std::ostream& out, const CheckReport& report) {
  double total = 0;
  for (const CheckReport::Result& result : report.results) total += result.seconds;
  out << std::fixed << std::setprecision(3)
      << "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
      << "  <testsuite name=\"" << xml(report.device) << "\" tests=\"" << report.results.size()
      << "\" failures=\"" << report.count(Kind::failed) << "\" errors=\"0\" skipped=\""
      << report.count(Kind::skipped) << "\" time=\"" << total << "\">\n";
  for (const auto& [name, outcome, seconds] : report.results) {
    out << "    <testcase classname=\"" << xml(name.substr(0, name.find('.'))) << "\" name=\""
        << xml(name) << "\" time=\"" << seconds << "\">";
    const std::string message = xml(outcome.message);
    if (outcome.kind == Kind::failed)
      out << "<failure message=\"" << message << "\">" << message << "</failure>";
    if (outcome.kind == Kind::skipped) out << "<skipped message=\"" << message << "\"/>";
    out << "</testcase>\n";
  }
  out << "  </testsuite>\n</testsuites>\n";
}

}  // namespace backplane::cli
