// At the C boundary: queues and fences.
#include <cmath>
#include <future>

#include "offer.hpp"

namespace backplane::conformance {
namespace {

/// Enough that a real device is still busy when the calls have returned.
constexpr std::size_t large = std::size_t{2} << 20;

/// Work whose end the host can see without a further call: copies that end in host memory.
class Relay {
 public:
  Relay(Port& port, int salt)
      : port_(port),
        bytes_(pattern(large, salt)),
        from_(port.host_memory_of(bytes_)),
        to_(port.host_memory_of(Bytes(large))),
        first_(port.allocation_of(Bytes(large))),
        second_(port.allocation_of(Bytes(large))) {}

  void send(bp_queue on) const {
    port_.copy(on, BP_COPY_TO_DEVICE, {first_, 0}, {from_, 0}, large);
    for (int i = 0; i < 4; ++i) port_.copy(on, BP_COPY_ON_DEVICE, {second_, 0}, {first_, 0}, large);
  }
  void fetch(bp_queue on) const { port_.copy(on, BP_COPY_TO_HOST, {to_, 0}, {second_, 0}, large); }
  void run(bp_queue on, bp_fence then) const {
    send(on);
    fetch(on);
    port_.record(on, then);
  }
  void expect_arrived(const std::string& when) const {
    // A copy that is under way reaches the last byte last, so that is read first.
    const std::uint8_t last = to_[large - 1];
    Bytes got(to_, to_ + large);
    got.back() = last;
    expect_bytes("an upload, copies and a download, " + when, got, bytes_);
  }

 private:
  Port& port_;
  Bytes bytes_;
  std::uint8_t* from_;
  std::uint8_t* to_;
  void* first_;
  void* second_;
};

void needs_concurrent_calls(const Port& port) {
  port.needs(port.table.queue_create, "queues");
  if (!port.info.has(BP_DEVICE_THREAD_SAFE))
    skip("the device is not thread-safe, so its fences are polled, by one thread at a time");
}

void runs_in_order(Port& port) {
  port.needs(port.table.queue_create, "queues");
  constexpr std::size_t steps = 50;
  const Bytes bytes = pattern(steps * 16);
  std::uint8_t* host = port.host_memory_of(bytes);
  void* cell = port.allocation_of(Bytes(16));
  void* log = port.allocation_of(Bytes(bytes.size()));
  for (std::size_t at = 0; at < bytes.size(); at += 16) {
    port.copy(port.queue, BP_COPY_TO_DEVICE, {cell, 0}, {host, at}, 16);
    port.copy(port.queue, BP_COPY_ON_DEVICE, {log, at}, {cell, 0}, 16);
  }
  expect_bytes("50 uploads to one cell, each copied out before the next",
               port.download({log, 0}, bytes.size()), bytes);
}

void has_as_many_as_declared(Port& port) {
  port.needs(port.table.queue_create, "queues");
  for (std::uint32_t i = 0; i < std::clamp(port.info.raw.queue_count, 1U, 32U); ++i) {
    if (i > 0) port.queue = port.new_queue();
    port.expect_usable("on queue " + std::to_string(i + 1));
  }
}

void wait_orders_two_queues(Port& port) {
  bp_fence sent = port.new_fence();
  if (port.info.raw.queue_count < 2) skip("the device has one queue");
  bp_queue other = port.new_queue();
  const Relay relay(port, 1);
  relay.send(port.queue);
  port.record(port.queue, sent);
  port.call(port.table.queue_wait, other, sent).expect(BP_OK, "queue_wait");
  relay.fetch(other);
  port.finish(other);
  relay.expect_arrived("with the download on a queue that waits for the rest");
  port.call(port.table.queue_wait, other, sent)
      .expect(BP_OK, "queue_wait for a fence that has passed");
  port.finish(other);
}

void imported_queue_outlives_its_wrapper(Port& port) {
  port.needs(port.table.queue_import, "queue_import");
  if (port.info.raw.type != static_cast<std::int32_t>(DeviceType::CUDA))
    skip("apart from CUDA's default stream, only the vendor's library can name a native queue");
  for (const int round : {1, 2}) {
    const Relay relay(port, round);
    bp_queue imported = nullptr;
    port.call(port.table.queue_import, nullptr, &imported)
        .expect_unless_declined("queue_import of the default stream");
    relay.send(imported);
    relay.fetch(imported);
    port.finish(imported);
    port.table.queue_destroy(port.context, imported);
    relay.expect_arrived("on import " + std::to_string(round) + " of the default stream");
  }
}

void passes_by_polling_alone(Port& port) {
  bp_fence fence = port.new_fence();
  void* memory = port.allocation_of(pattern(128));
  port.copy(port.queue, BP_COPY_ON_DEVICE, {memory, 0}, {memory, 64}, 64);
  port.record(port.queue, fence);
  port.poll(fence).expect(BP_OK, "fence_query after a copy");
  std::int32_t passed = 0;
  port.call(port.table.fence_query, fence, &passed).expect(BP_OK, "fence_query again");
  require(passed != 0, "fence_query of a fence that has passed: expected passed, got pending");
}

void passes_only_after_its_work(Port& port) {
  bp_fence fence = port.new_fence();
  const Relay relay(port, 1);
  relay.run(port.queue, fence);
  port.poll(fence).expect(BP_OK, "fence_query");
  relay.expect_arrived("once fence_query says that their fence has passed");
}

void wait_blocks(Port& port) {
  needs_concurrent_calls(port);
  bp_fence fence = port.new_fence();
  const Relay relay(port, 1);
  relay.run(port.queue, fence);
  port.call(port.table.fence_wait, fence).expect(BP_OK, "fence_wait");
  relay.expect_arrived("once fence_wait has returned");
}

void can_be_recorded_again(Port& port) {
  bp_fence fence = port.new_fence();
  for (const int round : {1, 2, 3}) {
    const Relay relay(port, round);
    relay.run(port.queue, fence);
    port.poll(fence).expect(BP_OK, "fence_query");
    relay.expect_arrived("once their fence has passed for time " + std::to_string(round));
  }
}

void several_threads_may_ask(Port& port) {
  needs_concurrent_calls(port);
  bp_fence fence = port.new_fence();
  const Relay relay(port, 1);
  relay.run(port.queue, fence);
  std::future<void> askers[3];
  for (int i = 0; i < 3; ++i) {
    askers[i] = std::async(std::launch::async, [&, i] {
      (i == 0 ? port.poll(fence) : port.call(port.table.fence_wait, fence))
          .expect(BP_OK, "one of three threads that ask about a fence");
      relay.expect_arrived("as one of three threads that ask about their fence sees them");
    });
  }
  for (auto& asker : askers) asker.get();
}

/// Queues work that fails, and names it.
std::string queue_a_failure(Port& port) {
  const Offer offer = accepted_offers(port, {"gather_rows", "softmax_cross_entropy", "scatter"})[0];
  const std::string call = offer.name + " with index 8 of 8";
  const Reply reply = launch(port, offer, 1, 8).reply;
  if (reply.code == BP_INVALID_ARGUMENT) skip(call + " fails at its launch, before any fence");
  reply.expect(BP_OK, "launch of " + call);
  return "a fence after " + call;
}

void reports_a_failure(Port& port) {
  bp_fence fence = port.new_fence();
  const std::string what = queue_a_failure(port);
  port.record(port.queue, fence);
  const Reply reply = port.poll(fence);
  reply.expect(BP_INVALID_ARGUMENT, "fence_query of " + what);
  require(!reply.message.empty(), "fence_query of " + what + ": expected a message, got none");
}

void reports_a_failure_every_time(Port& port) {
  bp_fence fence = port.new_fence();
  const std::string what = queue_a_failure(port);
  port.record(port.queue, fence);
  for (const int time : {1, 2, 3}) {
    const bool waits = time == 3 && port.info.has(BP_DEVICE_THREAD_SAFE);
    (waits ? port.call(port.table.fence_wait, fence) : port.poll(fence))
        .expect(BP_INVALID_ARGUMENT, "answer " + std::to_string(time) + " about " + what);
  }
}

void failure_stays_with_its_fence(Port& port) {
  bp_fence fence = port.new_fence();
  bp_fence next = port.new_fence();
  const std::string what = queue_a_failure(port);
  port.record(port.queue, fence);
  port.record(port.queue, next);
  port.poll(next).expect(BP_OK, "the fence that follows " + what);
  port.poll(fence).expect(BP_INVALID_ARGUMENT, what);
  port.record(port.queue, fence);
  port.poll(fence).expect(BP_OK, what + ", recorded again");
}

void measures_time(Port& port) {
  port.needs(port.table.fence_elapsed, "timed fences");
  bp_fence fences[] = {port.new_fence(true), port.new_fence(true), port.new_fence(true)};
  const Relay relay(port, 1);
  port.record(port.queue, fences[0]);
  relay.run(port.queue, fences[1]);
  relay.run(port.queue, fences[2]);
  for (bp_fence fence : fences) port.poll(fence).expect(BP_OK, "fence_query");
  double part = not_a_number;
  double whole = not_a_number;
  port.call(port.table.fence_elapsed, fences[0], fences[1], &part)
      .expect_unless_declined("fence_elapsed");
  port.call(port.table.fence_elapsed, fences[0], fences[2], &whole).expect(BP_OK, "fence_elapsed");
  require(std::isfinite(whole) && 0 <= part && part <= whole,
          "fence_elapsed over three fences: expected 0 <= the first interval <= both, got " +
              std::to_string(part) + " s and " + std::to_string(whole) + " s");
}

}  // namespace

void add_abi_queue_cases(std::vector<Case>& list) {
  add_case(list, "Queue.RunsInOrder", runs_in_order);
  add_case(list, "Queue.HasAsManyAsDeclared", has_as_many_as_declared);
  add_case(list, "Queue.WaitOrdersTwoQueues", wait_orders_two_queues);
  add_case(list, "QueueImport.LeavesTheNativeOneAlive", imported_queue_outlives_its_wrapper);
  add_case(list, "Fence.PassesByPollingAlone", passes_by_polling_alone);
  add_case(list, "Fence.PassesOnlyAfterItsWork", passes_only_after_its_work);
  add_case(list, "Fence.WaitBlocksUntilItHasPassed", wait_blocks);
  add_case(list, "Fence.CanBeRecordedAgain", can_be_recorded_again);
  add_case(list, "Fence.SeveralThreadsMayAsk", several_threads_may_ask);
  add_case(list, "Fence.ReportsFailedWork", reports_a_failure);
  add_case(list, "Fence.ReportsAFailureEveryTime", reports_a_failure_every_time);
  add_case(list, "Fence.KeepsAFailureToItself", failure_stays_with_its_fence);
  add_case(list, "Fence.MeasuresTime", measures_time);
}

}  // namespace backplane::conformance
