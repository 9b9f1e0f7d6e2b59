/// Many threads on shared streams and queues, with failures, exits and forced pre-emption. Each
/// round is a process of its own, and its seed decides all but the timing.
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <backplane/sdk/export.hpp>
#include <iostream>
#include <latch>
#include <thread>

#include "client.hpp"
#include "preemption.hpp"
#include "threaded_backend.hpp"
#include "toy_backend.hpp"

namespace backplane::stress {
namespace {

constexpr int early_exit_status = 7;
constexpr unsigned round_limit_seconds = 120;

struct Round {
  explicit Round(std::uint64_t number) : seed(number) {
    const std::string queues = std::to_string(std::array{1, 2, 8}[seed % 3]);
    const std::uint64_t kind = seed / 3 % 5;
    option.backend = kind == 4 ? "cpu" : kind == 3 ? "toy" : "threaded";
    if (kind < 4) option.options["queues"] = queues;
    if (kind == 2) option.options["thread_safe"] = "false";
  }

  std::string text() const {
    std::string words = "seed " + std::to_string(seed) + ", " + option.backend;
    for (const auto& [key, value] : option.options) words += ", " + key + " " + value;
    return words;
  }

  std::uint64_t seed;
  DeviceOption option;
  bool exits_early = seed % 4 == 0;
};

/// Half of the clients keep to streams where nothing fails. They share the queues and the memory.
std::vector<Client> make_clients(const Device& device, std::mt19937_64& random) {
  std::array<std::vector<Stream>, 2> streams;
  const std::uint64_t stream_count = 3 + random() % 10;
  for (std::uint64_t i = 0, camp = random(); i < stream_count; ++i)
    streams.at((camp + i) % 2).push_back(device.stream(static_cast<int>(i)));
  std::vector<Client> clients;
  for (std::uint64_t i = 4 + random() % 9; i > 0; --i)
    clients.emplace_back(streams.at(i % 2), i % 2 == 1, random());
  return clients;
}

void play(const Round& round) {
  alarm(round_limit_seconds);
  set_log_level(LogLevel::error);
  Registry registry(Config::parse("op_fallback = 'allow'"));
  registry.add(sdk::backend_table<test::ThreadedBackend>("threaded"));
  registry.add(sdk::backend_table<test::ToyBackend>("toy"));
  std::mt19937_64 random(round.seed);
  std::vector<Client> clients = make_clients(registry.open(round.option), random);
  start_preempting(random());
  std::atomic<std::int64_t> actions_to_exit =
      round.exits_early ? static_cast<std::int64_t>(1 + random() % 3000) : -1;
  const auto take_a_turn = [&](Client& client) {
    for (int i = 0; i < 250; ++i) {
      client.act();
      if (--actions_to_exit != 0) continue;
      is_exiting = true;
      std::exit(early_exit_status);
    }
    client.settle();
  };
  // The clients' threads end together. Otherwise an early exit could find one that has ended and
  // is not joined yet, which TSan reports as a leak.
  std::latch finish(std::ssize(clients));
  std::vector<std::jthread> threads;
  threads.reserve(clients.size());
  for (Client& client : clients) {
    threads.emplace_back([&] {
      for (int turn = 0; turn < 4; ++turn) std::thread(take_a_turn, std::ref(client)).join();
      finish.arrive_and_wait();
    });
  }
}

/// What went wrong, or nothing.
std::string run_in_child(const Round& round) {
  const pid_t child = fork();
  if (child == 0) {
    play(round);
    std::exit(0);
  }
  int status = 0;
  if (waitpid(child, &status, 0) != child) return "it could not be started";
  if (WIFSIGNALED(status))
    return WTERMSIG(status) == SIGALRM ? "it hung" : "signal " + std::to_string(WTERMSIG(status));
  if (WEXITSTATUS(status) == (round.exits_early ? early_exit_status : 0)) return {};
  return "status " + std::to_string(WEXITSTATUS(status));
}

int run(int count, char** arguments) {
  std::uint64_t seed = 1;
  std::uint64_t rounds = 30;
  double seconds = 0;
  CLI::App app("Threads, streams and failures at random, checked against a model");
  app.add_option("--seed", seed, "That of the first round; each later one has the next");
  app.add_option("--rounds", rounds, "The least number of rounds");
  app.add_option("--seconds", seconds, "The least time to go on for");
  CLI11_PARSE(app, count, arguments);
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  std::uint64_t played = 0;
  for (; played < rounds || std::chrono::steady_clock::now() < end; ++played) {
    const Round round(seed + played);
    if (const std::string fault = run_in_child(round); !fault.empty()) {
      std::cerr << round.text() << ": " << fault << '\n';
      return 1;
    }
  }
  std::cout << played << " rounds from seed " << seed << " kept to the model\n";
  return 0;
}

}  // namespace
}  // namespace backplane::stress

int main(int count, char** arguments) try {
  return backplane::stress::run(count, arguments);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
