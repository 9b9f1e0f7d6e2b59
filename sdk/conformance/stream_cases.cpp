// Order, events, host tasks and failure. A host task owns what it touches, since it may outlive a
// case that fails.
#include <atomic>
#include <backplane/ops.hpp>
#include <cmath>
#include <cstring>
#include <thread>

#include "harness.hpp"

namespace backplane::conformance {
namespace {

constexpr std::size_t size = 4096;

/// Stream 0, which may run work on the calling thread, and one that never does.
std::vector<Stream> both_kinds(const Bench& bench) {
  return {bench.stream, bench.device.stream(1)};
}

/// Queues a host task, and gives a flag that says whether it has run.
std::shared_ptr<std::atomic<bool>> enqueue_flag(const Stream& stream) {
  auto ran = std::make_shared<std::atomic<bool>>(false);
  stream.enqueue([ran] { *ran = true; });
  return ran;
}

void enqueue_failure(const Stream& stream) {
  stream.enqueue([] { throw Error(ErrorCode::failed, "thrown on purpose"); });
}

void require_failure(const std::string& what, const std::function<void()>& wait) {
  const std::string message = require_error(ErrorCode::failed, what, wait);
  require(message.find("thrown on purpose") != std::string::npos,
          what + ": the error leaves out the task's message: " + message);
}

void require_usable(const Stream& stream) {
  const Buffer buffer = stream.allocate(size);
  stream.memset(buffer, 9);
  const auto ran = enqueue_flag(stream);
  stream.record().wait();
  require(*ran, "a host task did not run after the failure was reported");
  expect_bytes("a memset after the failure was reported", stream, buffer, Bytes(size, 9));
}

void runs_in_order(Bench& bench) {
  for (const Stream& stream : both_kinds(bench)) {
    const Buffer cell = stream.allocate(16);
    const Buffer log = stream.allocate(16 * 60);
    Bytes expected;
    const auto queue_twenty = [&] {
      for (int i = 0; i < 20; ++i) {
        const auto value = static_cast<std::uint8_t>(expected.size() / 16 + 1);
        stream.memset(cell, value);
        stream.copy(log.slice(expected.size(), 16), cell);
        expected.resize(expected.size() + 16, value);
      }
    };
    queue_twenty();
    Gate gate(stream);
    queue_twenty();
    gate.open();
    queue_twenty();
    expect_bytes("work from before, behind and after a gate", stream, log, expected);
  }
}

void held_ops_keep_their_operands(Bench& bench) {
  for (const Stream& stream : both_kinds(bench)) {
    const Tensor total = bench.in_out(Array(DType::f32, {67}));
    bench.stream.synchronize();
    Gate gate(stream);
    for (int i = 1; i <= 10; ++i) {
      const Tensor term = stream.empty({67});
      ops::fill(stream, term, i);
      ops::axpby(stream, total, total, term, {.alpha = 2, .beta = static_cast<double>(i)});
    }
    gate.open();
    stream.synchronize();
    // The sum of i^2 2^(10 - i).
    bench.expect("a chain of axpby", total, array_of(DType::f32, {67}, {5998}));
  }
}

void streams_are_independent(Bench& bench) {
  const Stream gated = bench.device.stream(1);
  const Buffer buffer = buffer_of(gated, Bytes(size, 1));
  Gate gate(gated);
  gated.memset(buffer, 2);
  require(!gated.is_idle(), "a stream is idle behind a gate");
  for (const int index : {0, 2, 40}) {
    expect_bytes("a buffer whose memset is behind a gate", bench.device.stream(index), buffer,
                 Bytes(size, 1));
  }
  gate.open();
  bench.device.synchronize();
  require(gated.is_idle(), "a stream is busy after Device::synchronize");
  expect_bytes("a memset after Device::synchronize", bench.stream, buffer, Bytes(size, 2));
}

void threads_use_their_own_streams(Bench& bench) {
  std::vector<Tensor> totals(3);
  for (Tensor& total : totals) total = bench.in_out(Array(DType::f32, {4, 4}));
  const Tensor ones = bench.input(array_of(DType::f32, {4, 4}, {1}));
  bench.stream.synchronize();
  std::vector<std::string> errors(totals.size());
  {
    std::vector<std::jthread> threads;
    threads.reserve(totals.size());
    for (std::size_t i = 0; i < totals.size(); ++i) {
      threads.emplace_back([&, i] {
        try {
          const Stream stream = bench.device.stream(static_cast<int>(i));
          for (int round = 0; round < 50; ++round) {
            ops::matmul(stream, totals[i], ones, ones, {static_cast<double>(i + 1), 1});
          }
          stream.synchronize();
        } catch (const std::exception& error) {
          errors[i] = error.what();
        }
      });
    }
  }
  for (std::size_t i = 0; i < totals.size(); ++i) {
    require(errors[i].empty(), errors[i]);
    bench.expect("matmul on stream " + std::to_string(i), totals[i],
                 array_of(DType::f32, {4, 4}, {200 * static_cast<double>(i + 1)}));
  }
}

void event_marks_a_point(Bench& bench) {
  for (const Stream& stream : both_kinds(bench)) {
    const Event before = stream.record();
    Gate first(stream);
    const auto ran = enqueue_flag(stream);
    const Event between = stream.record();
    Gate second(stream);
    const Event last = stream.record();
    before.wait();
    require(before.status() == EventStatus::done, "an event is not done after its wait");
    require(between.status() == EventStatus::pending, "an event behind a gate is not pending");
    first.open();
    between.wait();
    require(*ran, "an event's wait returned before the work ahead of it had run");
    require(last.status() == EventStatus::pending, "an event behind a gate is not pending");
    second.open();
    stream.synchronize();
    require(last.status() == EventStatus::done, "an event is not done after synchronize");
  }
}

/// `consumer` copies what `producer` writes, and only an event orders the two.
void check_event_order(const Stream& producer, const Stream& consumer) {
  constexpr std::size_t large = std::size_t{1} << 20;
  // A copy between devices waits for the stream that allocated its source, so that is a third one.
  const Buffer data = buffer_of(producer.device().stream(3), Bytes(large, 1));
  const Buffer seen = consumer.allocate(large);

  Gate gate(producer);
  producer.memset(data, 2);
  consumer.wait(producer.record());
  consumer.copy(seen, data);
  require(consumer.record().status() == EventStatus::pending, "a stream ran past a pending event");
  gate.open();
  expect_bytes("a copy after an event behind a gate", consumer, seen, Bytes(large, 2));

  // With no gate, the backend itself may be given the event to wait for.
  for (std::uint8_t value = 3; value <= 10; ++value) producer.memset(data, value);
  const Event written = producer.record();
  consumer.wait(written);
  consumer.copy(seen, data);
  producer.wait(consumer.record());
  producer.memset(data, 11);
  expect_bytes("a copy between two events", consumer, seen, Bytes(large, 10));

  consumer.wait(written);
  expect_bytes("a memset after an event", producer, data, Bytes(large, 11));
  consumer.synchronize();
}

void event_orders_streams(Bench& bench) {
  check_event_order(bench.stream, bench.device.stream(1));
  check_event_order(bench.device.stream(1), bench.stream);
  check_event_order(bench.device.stream(1), bench.device.stream(2));
}

void event_orders_two_opens(const Opener& open) {
  const Device first = open();
  const Device second = open();
  check_event_order(first.stream(), second.stream());
  check_event_order(second.stream(1), first.stream(1));
}

void events_measure_time(Bench& bench) {
  const Buffer buffer = bench.stream.allocate(size);
  double part = 0;
  double whole = 0;
  try {
    const Event start = bench.stream.record(Timing::on);
    bench.stream.memset(buffer, 1);
    const Event middle = bench.stream.record(Timing::on);
    bench.stream.memset(buffer, 2);
    const Event end = bench.stream.record(Timing::on);
    whole = end.seconds_since(start);
    part = middle.seconds_since(start);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::unsupported) skip(error.what());
    throw;
  }
  require(std::isfinite(whole) && 0 <= part && part <= whole,
          "an interval of " + std::to_string(whole) + " s starts with one of " +
              std::to_string(part) + " s");
}

void host_task_runs_on_another_thread(Bench& bench) {
  for (const Stream& stream : both_kinds(bench)) {
    const auto runner = std::make_shared<std::thread::id>(std::this_thread::get_id());
    stream.enqueue([runner] { *runner = std::this_thread::get_id(); });
    stream.synchronize();
    require(*runner != std::this_thread::get_id(), "a host task did not run on a framework thread");
  }
}

void host_task_runs_between_copies(Bench& bench) {
  for (const Stream& stream : both_kinds(bench)) {
    const Buffer buffer = stream.allocate(size);
    const HostBuffer host = bench.device.allocate_host(size);
    std::memset(host.data(), 0, size);
    stream.memset(buffer, 10);
    for (int round = 0; round < 5; ++round) {
      stream.download(host, buffer);
      stream.enqueue([host] {
        for (std::uint8_t& byte : host.as<std::uint8_t>()) ++byte;
      });
      stream.upload(buffer, host);
    }
    expect_bytes("five increments by host tasks", stream, buffer, Bytes(size, 15));
  }
}

void failure_drops_later_work(Bench& bench) {
  for (const Stream& stream : both_kinds(bench)) {
    const Buffer buffer = buffer_of(stream, Bytes(size, 1));
    Gate gate(stream);
    stream.memset(buffer, 2);
    const Event before = stream.record();
    enqueue_failure(stream);
    stream.memset(buffer, 3);
    const auto ran = enqueue_flag(stream);
    const Event later = stream.record();
    gate.open();
    require_failure("synchronize", [&] { stream.synchronize(); });
    require(!*ran, "a host task ran behind a failure");
    require(before.status() == EventStatus::done, "an event from before a failure is not done");
    require(later.status() == EventStatus::failed, "an event behind a failure has not failed");
    require_failure("waiting for an event behind a failure", [&] { later.wait(); });
    expect_bytes("a buffer whose last memset was dropped", stream, buffer, Bytes(size, 2));
    require_usable(stream);
  }
}

void failure_reaches_any_wait(Bench& bench) {
  const Buffer buffer = buffer_of(bench.stream, Bytes(size, 1));
  Bytes bytes(size);
  enqueue_failure(bench.stream);
  require_failure("download", [&] { bench.stream.download(bytes, buffer); });
  require_usable(bench.stream);

  enqueue_failure(bench.device.stream(1));
  require_failure("Device::synchronize", [&] { bench.device.synchronize(); });
  require_usable(bench.device.stream(1));
}

void check_failure_spreads(const Stream& failing, const Stream& waiting, const Stream& unrelated) {
  const Buffer buffer = buffer_of(waiting, Bytes(size, 1));
  Gate gate(failing);
  enqueue_failure(failing);
  waiting.wait(failing.record());
  waiting.memset(buffer, 2);
  gate.open();
  require_failure("the waiting stream", [&] { waiting.synchronize(); });
  expect_bytes("a memset behind a failed event", unrelated, buffer, Bytes(size, 1));
  require_failure("the failing stream", [&] { failing.synchronize(); });
  require_usable(waiting);
  require_usable(failing);
}

void failure_spreads_to_waiting_streams(const Opener& open) {
  const Device device = open();
  check_failure_spreads(device.stream(1), device.stream(), device.stream(2));
  check_failure_spreads(open().stream(), device.stream(1), device.stream());
}

}  // namespace

void add_stream_cases(std::vector<Case>& list) {
  add_case(list, "Stream.RunsInOrder", runs_in_order);
  add_case(list, "Stream.HeldOpsKeepTheirOperands", held_ops_keep_their_operands);
  add_case(list, "Stream.DoesNotWaitForOthers", streams_are_independent);
  add_case(list, "Stream.ThreadsUseTheirOwn", threads_use_their_own_streams);
  add_case(list, "Event.MarksAPoint", event_marks_a_point);
  add_case(list, "Event.OrdersStreams", event_orders_streams);
  add_case(list, "Event.OrdersTwoOpens", event_orders_two_opens);
  add_case(list, "Event.MeasuresTime", events_measure_time);
  add_case(list, "HostTask.RunsOnAFrameworkThread", host_task_runs_on_another_thread);
  add_case(list, "HostTask.RunsBetweenCopies", host_task_runs_between_copies);
  add_case(list, "Failure.DropsLaterWork", failure_drops_later_work);
  add_case(list, "Failure.ReachesAnyWait", failure_reaches_any_wait);
  add_case(list, "Failure.SpreadsToWaitingStreams", failure_spreads_to_waiting_streams);
}

}  // namespace backplane::conformance
