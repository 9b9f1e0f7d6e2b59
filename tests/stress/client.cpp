#include "client.hpp"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <thread>

namespace backplane::stress {
namespace {

void require(bool holds, const std::string& fault) {
  if (holds || is_exiting) return;
  std::cerr << fault << '\n';
  _exit(1);
}

}  // namespace

Client::Client(std::vector<Stream> streams, bool causes_failures, std::uint64_t seed)
    : streams_(std::move(streams)),
      causes_failures_(causes_failures),
      random_(seed),
      home_(streams_.at(seed % streams_.size())) {}

template <class Action>
bool Client::attempt(const Action& action) {
  try {
    if (!counter_) start_counter();
    action();
    return true;
  } catch (const Error& error) {
    require(causes_failures_ && error.code() == ErrorCode::failed &&
                std::string_view(error.what()).find("13 by 0") != std::string_view::npos,
            std::string("an error that nobody on these streams caused: ") + error.what());
    counter_ = {};
    return false;
  }
}

void Client::act() {
  attempt([&] { choose_action(); });
}

void Client::settle() {
  attempt([&] { check(home_.download<float>(counter_)); });
}

void Client::start_counter() {
  const std::int64_t size = 1 + draw(300);
  expected_ = static_cast<float>(draw(1 << 20));
  last_task_ = std::make_shared<std::atomic<int>>(tasks_ = 0);
  ones_ = home_.empty({size});
  counter_ = home_.empty({size});
  home_.upload(ones_, std::vector<float>(size, 1));
  home_.upload(counter_, std::vector<float>(size, expected_));
}

void Client::check(const std::vector<float>& values) const {
  for (const float value : values) {
    if (value == expected_) continue;
    require(false, "read " + std::to_string(value) + " for " + std::to_string(expected_));
  }
  require(*last_task_ == tasks_, "a read passed a host task that has not run");
}

void Client::move_to(const Stream& next) {
  next.wait(home_.record());
  home_ = next;
}

void Client::cause_failure() {
  if (draw(2) == 0) return home_.enqueue([] { throw std::runtime_error("13 by 0"); });
  const Tensor pair = home_.empty({2, 64});
  std::vector<float> values(128, 0);
  values[0] = 13;
  home_.upload(pair, values);
  ops::div(home_, pair.slice(0, 0, 1), pair.slice(0, 0, 1), pair.slice(0, 1, 2));
}

void Client::choose_action() {
  const Device device = home_.device();
  switch (draw(24)) {
    case 0: return check(home_.download<float>(counter_));
    case 1: {
      const HostBuffer seen = device.allocate_host(counter_.count() * sizeof(float));
      home_.download(seen, counter_);
      const Event done = home_.record();
      while (draw(2) == 0 && done.status() == EventStatus::pending) std::this_thread::yield();
      while (!done.wait_for(std::chrono::microseconds(draw(200)))) {
      }
      return check({seen.as<float>().begin(), seen.as<float>().end()});
    }
    case 2:
    case 3:
    case 4:
    case 5: return move_to(streams_.at(draw(static_cast<int>(streams_.size()))));
    case 6: {
      const Tensor moved = home_.empty(counter_.shape());
      home_.copy(moved.buffer(), counter_.buffer());
      counter_ = moved;
      return;
    }
    case 7:
    case 8: return home_.memset(home_.allocate(1 + draw(1200)), 0xff);
    case 9:
    case 10:
    case 11:
      return home_.enqueue(
          [last = last_task_, own = ++tasks_, delay = draw(40), may_skip = causes_failures_] {
            std::this_thread::sleep_for(std::chrono::microseconds(delay));
            require(last->exchange(own) == own - 1 || may_skip, "host tasks ran out of order");
          });
    case 12: return home_.synchronize();
    case 13: {
      const Graph twice = home_.record_graph([&] {
        for (int i = 0; i < 2; ++i) ops::add(home_, counter_, counter_, ones_);
      });
      expected_ += 2;
      return twice.replay();
    }
    case 14:
      // The toy and threaded backends leave this one to the CPU.
      expected_ -= 1;
      return ops::sub(home_, counter_, counter_, ones_);
    case 15:
      if (causes_failures_ && draw(4) == 0) cause_failure();
      return;
    case 16:
      if (draw(16) == 0) device.trim();
      if (causes_failures_ && draw(8) == 0) device.synchronize();
      return;
    default: expected_ += 1; return ops::add(home_, counter_, counter_, ones_);
  }
}

}  // namespace backplane::stress
