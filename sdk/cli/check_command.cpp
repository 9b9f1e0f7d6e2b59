#include "check_command.hpp"

#include <unistd.h>

#include <algorithm>
#include <backplane/error.hpp>
#include <backplane/op_definition.hpp>
#include <cstring>
#include <fstream>
#include <iostream>

#include "check_report.hpp"
#include "child.hpp"
#include "output.hpp"

namespace backplane::cli {
namespace {

using Kind = conformance::Outcome::Kind;

bool is_terminal(int stream) {
  const char* kind = std::getenv("TERM");
  return isatty(stream) != 0 && (kind == nullptr || std::strcmp(kind, "dumb") != 0);
}

bool has_colour() {
  const char* refusal = std::getenv("NO_COLOR");
  return is_terminal(STDOUT_FILENO) && (refusal == nullptr || *refusal == '\0');
}

std::vector<std::string> chosen_cases(const std::vector<std::string>& filters) {
  const auto& all = conformance::cases();
  for (const std::string& filter : filters) {
    if (std::none_of(all.begin(), all.end(),
                     [&](auto& test) { return test.name.find(filter) != std::string::npos; }))
      throw Error(ErrorCode::invalid_config, "no case has " + dump(filter, -1) + " in its name");
  }
  std::vector<std::string> names;
  for (const conformance::Case& test : all) {
    const auto is_in_name = [&](auto& filter) {
      return test.name.find(filter) != std::string::npos;
    };
    if (filters.empty() || std::any_of(filters.begin(), filters.end(), is_in_name))
      names.push_back(test.name);
  }
  return names;
}

/// On a terminal, one line that names the current case; elsewhere, a line for each group.
class Progress {
 public:
  void show(const std::string& name, std::size_t done, std::size_t total) {
    const std::string group = name.substr(0, name.find('.'));
    if (!in_place_ && std::exchange(group_, group) == group) return;
    clear();
    std::cerr << "[" + std::to_string(done + 1) + "/" + std::to_string(total) + "] " +
                     (in_place_ ? name : group + "\n");
  }
  void clear() const {
    if (in_place_) std::cerr << "\r\033[K";
  }

 private:
  const bool in_place_ = is_terminal(STDERR_FILENO);
  std::string group_;
};

class Run {
 public:
  Run(const Arguments& arguments, const CheckOptions& options)
      : arguments_(arguments), options_(options) {}

  CheckReport all(const std::vector<std::string>& names) {
    if (!select()) return report_;
    for (std::size_t i = 0; i < names.size(); ++i) {
      progress_.show(names[i], i, names.size());
      run_case(names[i]);
    }
    progress_.clear();
    for (const auto* op : ops::detail::definitions()) {
      if (!options_.no_op_table) ask_routes(std::string(op->name));
    }
    try {
      if (child_) child_->finish();
    } catch (const Child::Ended& ended) {
      add("Process.ExitsCleanly", {Kind::failed, "after its last case, the process " + ended.how});
    }
    return report_;
  }

 private:
  using Clock = std::chrono::steady_clock;

  void add(const std::string& name, conformance::Outcome outcome, double seconds = 0) {
    report_.results.push_back({name, std::move(outcome), seconds});
    const conformance::Outcome& added = report_.results.back().outcome;
    // A young plugin has hundreds of fallbacks, which would bury its failures.
    if (arguments_.json || added.kind == Kind::passed ||
        (added.fell_back && options_.filters.empty()))
      return;
    progress_.clear();
    print_result(std::cout, report_.results.back(), colour_);
  }

  bool select() {
    report_.device = arguments_.selector;
    Message request{"select", arguments_.selector, arguments_.profile};
    if (options_.config) request.push_back(*options_.config);
    Message answer;
    try {
      answer = Child(options_.timeout).ask(request);
    } catch (const Child::Ended& ended) {
      answer = {"error",
                "while it loaded the plugin and opened the device, the process " + ended.how};
    }
    if (answer[0] == "invalid_config") throw Error(ErrorCode::invalid_config, answer.at(1));
    if (answer[0] != "ok") {
      std::cerr << "backplane: " << answer.at(1) << '\n';
      add("Device.Opens", {Kind::failed, answer[1]});
      return false;
    }
    report_.device = answer.at(1);
    start_.assign(answer.begin() + 1, answer.end());
    start_[0] = "start";
    return true;
  }

  void start_child() {
    earlier_.clear();
    const Message answer = child_.emplace(options_.timeout).ask(start_);
    if (answer[0] != "ok") throw Child::Ended{"could not open the device again: " + answer.at(1)};
    report_.features.clear();
    for (std::size_t i = 1; i + 1 < answer.size(); i += 2)
      report_.features.emplace_back(answer[i], answer[i + 1] == "yes");
  }

  /// Asks the current child, or a new one. One that has ended, or has lost its device, is dropped.
  Message attempt(const Message& request) {
    Message answer;
    try {
      if (!child_) start_child();
      answer = child_->ask(request);
      const bool has_failed = answer[0] == "failed" || answer[0] == "error";
      if (has_failed && child_->ask({"usable"})[0] != "yes") child_.reset();
    } catch (const Child::Ended& ended) {
      child_.reset();
      if (answer.empty()) answer = {"failed", "the process " + ended.how};
    }
    return answer;
  }

  /// What ends a child that has done other work is tried again in a fresh one, since that work may
  /// have done the damage. If it then goes well, the earlier work is blamed.
  Message ask(const std::string& name, const Message& request) {
    const bool is_fresh = !child_;
    Message answer = attempt(request);
    if (!child_ && !is_fresh) {
      std::string suspects;
      for (const std::string& earlier : earlier_)
        suspects += (suspects.empty() ? "" : ", ") + earlier;
      const Message first = std::exchange(answer, attempt(request));
      if (child_) {
        add("Process.SurvivesEarlierCases",
            {Kind::failed,
             "in " + name + ", " + first.at(1) +
                 "\nAlone, it does not harm the process. One of these may have corrupted it: " +
                 suspects});
      }
    }
    earlier_.push_back(name);
    return answer;
  }

  void run_case(const std::string& name) {
    const Clock::time_point start = Clock::now();
    const Message answer = ask(name, {"run", name});
    const bool fell_back = answer[0] == "fell_back";
    const Kind kind = answer[0] == "passed"                 ? Kind::passed
                      : answer[0] == "skipped" || fell_back ? Kind::skipped
                                                            : Kind::failed;
    add(name, {kind, answer.at(1), fell_back},
        std::chrono::duration<double>(Clock::now() - start).count());
  }

  void ask_routes(const std::string& op) {
    const Message answer = ask("Support." + op, {"routes", op});
    auto& routes = report_.ops.emplace_back(op, 0).second;
    if (answer[0] != "ok")
      return add("Support." + op,
                 {Kind::failed, "prepare of " + op + " for each dtype: " + answer.at(1)});
    for (std::size_t i = 1; i + 3 < answer.size(); i += 4)
      routes.push_back({answer[i], answer[i + 1], answer[i + 2], answer[i + 3]});
  }

  const Arguments& arguments_;
  const CheckOptions& options_;
  const bool colour_ = has_colour();
  Progress progress_;
  CheckReport report_;
  Message start_;
  std::optional<Child> child_;
  std::vector<std::string> earlier_;  ///< What the child has done.
};

}  // namespace

int check(const Arguments& arguments, const CheckOptions& options) {
  if (!(options.timeout > 0))
    throw Error(ErrorCode::invalid_config, "--timeout must be more than 0 seconds");
  const std::vector<std::string> names = chosen_cases(options.filters);
  const auto cannot_write = [&](ErrorCode code) {
    return Error(code, "cannot write the JUnit file " + dump(*options.junit, -1) + ": " +
                           std::strerror(errno));
  };
  if (options.junit && !std::ofstream(*options.junit))
    throw cannot_write(ErrorCode::invalid_config);

  const CheckReport report = Run(arguments, options).all(names);
  if (arguments.json) {
    write_json(std::cout, report);
  } else {
    print_summary(std::cout, report, has_colour());
  }
  if (options.junit) {
    std::ofstream file(*options.junit);
    write_junit(file, report);
    if (!file.flush()) throw cannot_write(ErrorCode::failed);
  }
  return report.count(Kind::failed) == 0 ? 0 : 1;
}

}  // namespace backplane::cli
