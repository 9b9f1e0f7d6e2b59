#pragma once

#include <backplane/device_context.hpp>
#include <backplane/primitives/interpreter.hpp>

namespace backplane::primitives::detail {

class HostMap final : public Kernel {
 public:
  HostMap(const Processor& processor, MapCall call)
      : processor_(processor),
        call_(std::move(call)),
        walk_(walk_of(call_)),
        schedule_(processor, call_, walk_, call_.outputs.size()),
        tiles_((walk_.count + tile_length - 1) / tile_length),
        shares_(
            shares_for(processor, tiles_, std::min(walk_.count, tile_length) * schedule_.cost)) {}

  void launch(bp_queue /*queue*/, const bp_launch& launch) override {
    share_out(processor_, shares_, tiles_, [&](int, std::int64_t first, std::int64_t last) {
      Interpreter interpreter(call_, walk_, schedule_, launch);
      const std::int64_t end = std::min(last * tile_length, walk_.count);
      for (std::int64_t at = first * tile_length, length = 0; at < end; at += length)
        interpreter.run(at, length = interpreter.next_length(at, end));
    });
  }

 private:
  static Walk walk_of(const MapCall& call) {
    std::vector<Dims> outputs;
    outputs.reserve(call.outputs.size());
    for (const Layout& output : call.outputs) outputs.push_back(output.strides);
    return {call.shape, in_memory_order(first_axes(call.shape.size()), outputs[0]),
            walked_strides(call, outputs)};
  }

  const Processor& processor_;
  MapCall call_;
  Walk walk_;
  Schedule schedule_;
  std::int64_t tiles_;
  int shares_;
};

}  // namespace backplane::primitives::detail
