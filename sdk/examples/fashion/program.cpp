#include "program.hpp"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "trainer.hpp"

namespace fashion {
namespace {

struct Arguments {
  std::string device;
  std::string config;
  std::string profile;
  std::string model = "cnn";
  std::string data = "/usr/share/datasets/fashion-mnist";
  int epochs = 2;
  std::int64_t batch = default_batch;
  std::optional<std::uint64_t> seed;
  bool graph = false;
  bool json = false;
};

/// Draws on standard error, if that is a terminal.
class ProgressBar {
 public:
  explicit ProgressBar(int epoch) : epoch_(epoch) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (filled_ >= 0) std::cerr << "\r\033[K";
  }

  void show(double fraction) {
    const auto filled = static_cast<int>(fraction * width);
    if (!is_visible_ || filled == filled_) return;
    filled_ = filled;
    std::cerr << "\repoch " + std::to_string(epoch_) + " [" + std::string(filled, '#') +
                     std::string(width - filled, '.') + "]";
  }

 private:
  static constexpr int width = 40;
  bool is_visible_ = isatty(STDERR_FILENO) != 0;
  int epoch_;
  int filled_ = -1;
};

/// In a team, each process on a machine takes its own device of the backend that is selected.
bp::Device open_device(const bp::Registry& registry, const Arguments& arguments, const Team& team) {
  if (team.size > 1) {
    std::istringstream entries;
    for (const auto& setting : registry.explain(arguments.device, arguments.profile).settings) {
      if (setting.key == "device") entries.str(setting.value);
    }
    for (std::string entry; std::getline(entries, entry, ',');) {
      const auto selected = registry.explain(entry, arguments.profile).selected;
      if (!selected) continue;
      const bool has_index = entry.find(':') != std::string::npos;
      return registry.open(has_index ? entry : selected->backend + ":local_rank",
                           arguments.profile);
    }
  }
  return registry.open(arguments.device, arguments.profile);
}

void train(const Arguments& arguments, const Team& team) {
  const bp::Registry registry(arguments.config.empty() ? bp::Config::load()
                                                       : bp::Config::load(arguments.config));
  const bp::Device device = open_device(registry, arguments, team);
  if (arguments.seed) device.set_seed(*arguments.seed);
  // One seed gives every process the same weights, and the same shuffling.
  if (team.agree) device.set_seed(team.agree(device.seed()));
  const Dataset training = Dataset::read(arguments.data, "train");
  const Dataset test = Dataset::read(arguments.data, "t10k");
  std::cerr << (team.size > 1 ? "Rank " + std::to_string(team.rank) + ": " : "") + "Training the " +
                   arguments.model + " on " + device.id() + ", with seed " +
                   std::to_string(device.seed()) + '\n';

  const bp::Stream stream = device.stream();
  const auto make = arguments.model == "mlp" ? Network::mlp : Network::cnn;
  Trainer trainer(stream, make(stream, arguments.batch), training, test, arguments.graph, team);
  if (team.rank > 0) {
    for (int number = 1; number <= arguments.epochs; ++number) trainer.run_epoch([](double) {});
    return;
  }
  auto epochs = nlohmann::ordered_json::array();
  for (int number = 1; number <= arguments.epochs; ++number) {
    const Epoch epoch = [&] {
      ProgressBar bar(number);
      return trainer.run_epoch([&](double fraction) { bar.show(fraction); });
    }();
    epochs.push_back(
        {{"seconds", epoch.seconds}, {"loss", epoch.loss}, {"test_accuracy", epoch.test_accuracy}});
    (arguments.json ? std::cerr : std::cout)
        << std::fixed << std::setprecision(2) << "epoch " << number << ": " << epoch.seconds
        << " s, test accuracy " << 100 * epoch.test_accuracy << "%, loss " << std::setprecision(4)
        << epoch.loss << std::endl;
  }
  if (arguments.json) {
    const nlohmann::ordered_json result{{"device", device.id()},
                                        {"model", arguments.model},
                                        {"seed", device.seed()},
                                        {"fallbacks", device.fallback_count()},
                                        {"epochs", epochs}};
    std::cout << result.dump(2) << '\n';
  } else {
    std::cout << device.fallback_count() << " ops fell back to the CPU\n";
  }
  if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
}

/// CLI11 would take "-1" and "010" for other numbers.
std::uint64_t parse_seed(const std::string& text) {
  std::uint64_t seed = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), seed);
  if (failure != std::errc() || end != text.data() + text.size()) {
    throw CLI::ValidationError("--seed", "it must be a whole number from 0 to 2^64 - 1");
  }
  return seed;
}

int parse_and_train(int argc, char** argv, const std::string& name, const Team& team) {
  Arguments arguments;
  CLI::App app("Trains a network on Fashion-MNIST with Backplane.", name);
  app.add_option("--device", arguments.device, "A selector, such as cuda:1 or cuda,cpu");
  app.add_option("--config", arguments.config, "A config file")->type_name("FILE");
  app.add_option("--profile", arguments.profile, "A profile of the config")->type_name("NAME");
  app.add_option("--model", arguments.model, "The network")
      ->check(CLI::IsMember({"mlp", "cnn"}))
      ->capture_default_str();
  app.add_option("--epochs", arguments.epochs, "Passes over the training set")
      ->check(CLI::Range(1, 100000))
      ->capture_default_str();
  app.add_option("--batch", arguments.batch, "Images in a step, for each process")
      ->check(CLI::Range(std::int64_t{1}, static_cast<std::int64_t>(max_items)))
      ->capture_default_str();
  app.add_option_function<std::string>(
         "--seed", [&](const std::string& text) { arguments.seed = parse_seed(text); },
         "Of the weights and the shuffling; else the config's, else drawn")
      ->type_name("UINT");
  app.add_option("--data", arguments.data, "The folder of the four IDX files")
      ->type_name("FOLDER")
      ->capture_default_str();
  if (!team.sum)
    app.add_flag("--graph", arguments.graph, "Record the training step once, and replay it");
  app.add_flag("--json", arguments.json, "Print JSON");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  train(arguments, team);
  return 0;
}

}  // namespace

int run(int argc, char** argv, const char* name, const Team& team) {
  const auto report = [&](const std::exception& error, int status) {
    std::cerr << name << ": " << error.what() << '\n';
    return status;
  };
  try {
    return parse_and_train(argc, argv, name, team);
  } catch (const backplane::Error& error) {
    return report(error, error.code() == backplane::ErrorCode::invalid_config ? 2 : 1);
  } catch (const DataError& error) {
    return report(error, 2);
  } catch (const std::exception& error) {
    return report(error, 1);
  }
}

}  // namespace fashion
