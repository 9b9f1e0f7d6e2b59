#include <CLI/CLI.hpp>
#include <backplane/version.hpp>
#include <iostream>

#include "bench.hpp"
#include "check_command.hpp"
#include "check_server.hpp"
#include "child.hpp"
#include "commands.hpp"
#include "new.hpp"
#include "ops_command.hpp"

namespace bp = backplane;

namespace {

int run(int argc, char** argv) {
  if (argc == 4 && argv[1] == bp::cli::child_flag) {
    bp::cli::serve_check(bp::cli::adopt_socket(argv[2], argv[3]));
    return 0;
  }
  CLI::App app("Lists, explains, checks and measures Backplane's devices.", "backplane");
  app.set_version_flag("--version", std::string(backplane::version()));
  app.require_subcommand(1);
  bp::cli::Arguments arguments;
  std::string config;
  CLI::App* devices =
      app.add_subcommand("devices", "List every backend and device, with status and reason");
  CLI::App* explain = app.add_subcommand("explain", "Say which device would be opened, and why");
  CLI::App* check = app.add_subcommand("check", "Run the conformance suite on a device");
  explain->add_option("selector", arguments.selector, "Such as cuda:1, gpu or cuda,cpu");
  CLI::App* bench =
      app.add_subcommand("bench", "Measure latency, bandwidth, matmul and convolution");
  bench->add_option("selector", arguments.selector, "Such as cuda:1, gpu or cuda,cpu");
  CLI::App* ops = app.add_subcommand("ops", "List the standard ops, and how a device runs each");
  ops->add_option("selector", arguments.selector, "A selector, or a plugin file");
  bp::cli::CheckOptions checking;
  check->add_option("selector", arguments.selector, "A selector, or a plugin file")->required();
  check
      ->add_option("--filter", checking.filters,
                   "Run the cases that have this in their name; may be repeated")
      ->allow_extra_args(false);
  check->add_flag("--no-op-table", checking.no_op_table,
                  "Do not prepare every op for the table of what the device supports");
  check->add_option("--junit", checking.junit, "Write JUnit XML too")->type_name("FILE");
  check->add_option("--timeout", checking.timeout, "The time limit of each case")
      ->type_name("SECONDS")
      ->capture_default_str();
  for (CLI::App* command : {devices, explain, ops, check, bench}) {
    command->add_option("--config", config, "A config file")->type_name("FILE");
    command->add_option("--profile", arguments.profile, "A profile of the config")
        ->type_name("NAME");
    command->add_flag("--json", arguments.json, "Print JSON");
  }
  std::string name;
  std::string language = "cpp";
  CLI::App* create = app.add_subcommand("new", "Write a working plugin project to ./NAME");
  create->add_option("name", name, "The backend's name, such as acme")->required();
  create->add_option("--lang", language, "C++, or plain C99")
      ->check(CLI::IsMember({"cpp", "c"}))
      ->capture_default_str();
  bool has_compiler = false;
  create->add_flag("--kernels", has_compiler, "For a device with a kernel compiler; in C++");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  if (create->parsed()) {
    if (has_compiler && language != "cpp")
      throw bp::Error(bp::ErrorCode::invalid_config, "--kernels needs --lang cpp, as the SDK does");
    return bp::cli::new_project(name, has_compiler ? "kernels" : language);
  }
  const bool has_config = app.get_subcommands().front()->count("--config") > 0;
  if (check->parsed()) {
    if (has_config) checking.config = config;
    return bp::cli::check(arguments, checking);
  }
  bp::Registry registry(has_config ? bp::Config::load(config) : bp::Config::load());
  if (ops->parsed()) return bp::cli::list_ops(registry, arguments);
  if (bench->parsed()) return bp::cli::bench(registry, arguments);
  return devices->parsed() ? bp::cli::devices(registry, arguments)
                           : bp::cli::explain(registry, arguments);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const int status = run(argc, argv);
    if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
    return status;
  } catch (const std::exception& error) {
    std::cerr << "backplane: " << error.what() << '\n';
    const auto* ours = dynamic_cast<const bp::Error*>(&error);
    return ours != nullptr && ours->code() == bp::ErrorCode::invalid_config ? 2 : 1;
  }
}
