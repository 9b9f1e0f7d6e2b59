/// What the handles of <backplane/host.h> point to.
#pragma once

#include <backplane/host.h>

#include <backplane/device.hpp>
#include <backplane/program.hpp>

#include "core/text.hpp"

struct bp_device_t {
  backplane::Device device;
  std::vector<bp_property> properties{};  ///< They point into the device's info.
};
struct bp_stream_t {
  backplane::Stream stream;
};
struct bp_event_t {
  backplane::Event event;
};
struct bp_tensor_t {
  const backplane::Tensor& to_write() const {
    if (read_only) backplane::detail::refuse("the tensor came through DLPack as read-only");
    return tensor;
  }

  backplane::Tensor tensor;
  bool read_only = false;
};
struct bp_pinned_t {
  backplane::HostBuffer buffer;
};
struct bp_program_t {
  backplane::Program program;
};
