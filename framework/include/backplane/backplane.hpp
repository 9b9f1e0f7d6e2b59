/// All that a host needs, but for NVIDIA's own handles, which <backplane/cuda.hpp> has.
#pragma once

#include <backplane/arena.hpp>
#include <backplane/arena_group.hpp>
#include <backplane/config.hpp>
#include <backplane/device.hpp>
#include <backplane/device_group.hpp>
#include <backplane/device_scope.hpp>
#include <backplane/half.hpp>
#include <backplane/host_generator.hpp>
#include <backplane/log.hpp>
#include <backplane/math.hpp>
#include <backplane/named_op.hpp>
#include <backplane/ops.hpp>
#include <backplane/primitive_ops.hpp>
#include <backplane/registry.hpp>
#include <backplane/routing.hpp>
#include <backplane/stream.hpp>
#include <backplane/tensor.hpp>
#include <backplane/trace_range.hpp>
#include <backplane/transformer_ops.hpp>
#include <backplane/version.hpp>
