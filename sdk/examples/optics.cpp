/// The control loop of an adaptive-optics system. In every frame, a command matrix turns the
/// wavefront sensor's slopes into the mirror's commands. Its rows are split over a group of
/// devices.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <backplane/backplane.hpp>
#include <chrono>
#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

namespace bp = backplane;

namespace {

struct Arguments {
  std::vector<std::string> devices;
  std::string config;
  std::string profile;
  std::int64_t actuators = 2048;
  std::int64_t slopes = 4096;
  int frames = 1000;
  bool json = false;
};

/// Gathers the commands on the group's first member, which would drive the mirror.
class Controller {
 public:
  Controller(const bp::DeviceGroup& group, std::span<const float> matrix, std::int64_t rows,
             std::int64_t columns)
      : gatherer_(group[0].stream()), commands_(gatherer_.empty({rows})) {
    const auto members = static_cast<std::int64_t>(group.size());
    for (std::int64_t i = 0; i < members; ++i) {
      const std::int64_t begin = rows * i / members;
      const std::int64_t end = rows * (i + 1) / members;
      // A stream of its own even on the CPU, so that the members work at once.
      const bp::Stream stream = group[i].stream(members > 1 ? 1 : 0);
      const bp::Tensor part = stream.empty({end - begin, columns});
      stream.upload(part, matrix.subspan(begin * columns, part.count()));
      const bp::HostBuffer sensor = group[i].allocate_host(columns * sizeof(float));
      const bp::Tensor slopes = stream.empty({columns});
      const bp::Tensor result = stream.empty({end - begin});
      const bp::Tensor fixed = stream.constant(part);
      const bp::Graph frame = stream.record_graph([&] {
        stream.upload(slopes, sensor);
        bp::ops::matmul(stream, result, slopes, fixed.transpose());
      });
      members_.push_back(
          {stream, sensor, frame, result.memory(), commands_.slice(0, begin, end).memory()});
    }
  }

  void run_frame(std::span<float> commands, std::span<const float> slopes) const {
    for (const Member& member : members_) {
      std::copy(slopes.begin(), slopes.end(), member.sensor.as<float>().begin());
      member.frame.replay();
    }
    for (const Member& member : members_) {
      gatherer_.wait(member.stream.record());
      gatherer_.copy(member.place, member.result);
    }
    gatherer_.download(commands, commands_);
  }

 private:
  struct Member {
    bp::Stream stream;
    bp::HostBuffer sensor;
    bp::Graph frame;
    bp::Buffer result, place;
  };

  bp::Stream gatherer_;
  bp::Tensor commands_;
  std::vector<Member> members_;
};

bp::DeviceGroup open_group(const Arguments& arguments) {
  const bp::Registry registry(arguments.config.empty() ? bp::Config::load()
                                                       : bp::Config::load(arguments.config));
  if (arguments.devices.empty()) return registry.open_all({}, arguments.profile);
  std::vector<bp::Device> members;
  for (const std::string& selector : arguments.devices) {
    for (const bp::Device& device : registry.open_all(selector, arguments.profile))
      members.push_back(device);
  }
  return bp::DeviceGroup(members);
}

int run(const Arguments& arguments) {
  const bp::DeviceGroup group = open_group(arguments);
  const bp::HostGenerator generator(group[0]);
  const auto draw = [&](std::vector<float>& values) {
    for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(generator);
  };
  std::vector<float> matrix(arguments.actuators * arguments.slopes);
  draw(matrix);
  const Controller split(group, matrix, arguments.actuators, arguments.slopes);
  const bp::Stream single = group[0].stream();
  const bp::Tensor whole = single.empty({arguments.actuators, arguments.slopes});
  const bp::Tensor input = single.empty({arguments.slopes});
  const bp::Tensor output = single.empty({arguments.actuators});
  single.upload(whole, matrix);

  constexpr int warm_up = 3;
  std::vector<float> slopes(arguments.slopes);
  std::vector<float> commands(arguments.actuators);
  std::vector<double> latencies;
  double difference = 0;
  for (int frame = -warm_up; frame < arguments.frames; ++frame) {
    draw(slopes);
    const auto start = std::chrono::steady_clock::now();
    split.run_frame(commands, slopes);
    const std::chrono::duration<double, std::micro> taken =
        std::chrono::steady_clock::now() - start;
    if (frame >= 0) latencies.push_back(taken.count());
    // The check pushes the matrix out of the caches, so most frames go without it.
    if (frame >= 0 && frame + 1 < arguments.frames) continue;
    single.upload(input, slopes);
    bp::ops::matmul(single, output, whole, input);
    const std::vector<float> expected = single.download<float>(output);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const double gap = std::abs(commands[i] - expected[i]);
      if (!std::isnan(difference) && !(gap <= difference)) difference = gap;
    }
  }

  std::sort(latencies.begin(), latencies.end());
  const auto percentile = [&](std::size_t percent) {
    return latencies[(latencies.size() * percent + 99) / 100 - 1];
  };
  // A command is a sum of that many terms below 1, in another order.
  const bool agrees =
      difference <= (group.tensor_cores() ? 4e-3 : 4e-5) * std::sqrt(arguments.slopes);
  std::vector<std::string> ids;
  bool is_simulated = false;
  for (const bp::Device& device : group) {
    ids.push_back(device.id());
    is_simulated = is_simulated || device.info().simulated;
  }
  if (arguments.json) {
    const nlohmann::ordered_json result{{"devices", ids},
                                        {"simulated", is_simulated},
                                        {"frames", arguments.frames},
                                        {"median_us", percentile(50)},
                                        {"p99_us", percentile(99)},
                                        {"largest_difference", difference},
                                        {"agrees", agrees}};
    std::cout << result.dump(2) << '\n';
  } else {
    std::cout << arguments.frames << " frames on " << CLI::detail::join(ids, ", ")
              << (is_simulated ? " (simulated)" : "") << ": median " << percentile(50)
              << " us, 99th percentile " << percentile(99) << " us\nThe commands "
              << (agrees ? "agree with" : "DIFFER from") << " one device's, by at most "
              << difference << '\n';
  }
  return agrees ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) try {
  Arguments arguments;
  CLI::App app("Runs an adaptive-optics control loop on a group of devices.", "backplane-optics");
  app.add_option("devices", arguments.devices, "Selectors, such as cuda or cuda:1 cpu");
  app.add_option("--config", arguments.config, "A config file")->type_name("FILE");
  app.add_option("--profile", arguments.profile, "A profile of the config")->type_name("NAME");
  app.add_option("--actuators", arguments.actuators, "Rows of the matrix")
      ->check(CLI::Range(1, 1 << 20))
      ->capture_default_str();
  app.add_option("--slopes", arguments.slopes, "Its columns")
      ->check(CLI::Range(1, 1 << 20))
      ->capture_default_str();
  app.add_option("--frames", arguments.frames, "Frames to time")
      ->check(CLI::Range(1, 1 << 30))
      ->capture_default_str();
  app.add_flag("--json", arguments.json, "Print JSON");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return run(arguments);
} catch (const std::exception& error) {
  std::cerr << "backplane-optics: " << error.what() << '\n';
  const auto* ours = dynamic_cast<const bp::Error*>(&error);
  return ours != nullptr && ours->code() == bp::ErrorCode::invalid_config ? 2 : 1;
}
