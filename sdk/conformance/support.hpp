/// What a device supports, asked without running anything.
#pragma once

#include <backplane/abi.h>

#include <backplane/layout.hpp>
#include <backplane/op_definition.hpp>
#include <backplane/routing.hpp>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace backplane::conformance {

/// A group of calls in abi.h, or a flag of the device.
struct Feature {
  std::string name;
  bool is_supported = false;
};

std::vector<Feature> features_of(const bp_backend& table, const Device& device);

/// A small dense call of an op, in the form that a backend is given, without optional operands.
struct Sample {
  Sample(std::string_view op, DType dtype);

  std::string_view name;
  Layout output;
  std::vector<Layout> inputs;
  /// A pooling's window and stride, or a format. Others have their defaults.
  std::map<std::string, std::vector<std::int64_t>> attributes;
  bool reduces = false;  ///< It does so along the last axis.
};

/// How a device would run an op's sample.
struct Routes {
  ops::Route dense = ops::Route::native;
  ops::Route strided = ops::Route::native;  ///< With gaps between each operand's elements.
  std::string reason;                       ///< Why the backend declined either, if it did.
};

/// With a `spacing` of 2, each operand has gaps between its elements.
ops::Routing route_of(const Device& device, const Sample& sample, std::int64_t spacing = 1);
Routes routes_of(const Device& device, const Sample& sample);

}  // namespace backplane::conformance
