/// All that a host needs.
#pragma once

#include <backplane/arena_group.hpp>
#include <backplane/half.hpp>
#include <backplane/log.hpp>
#include <backplane/named_op.hpp>
#include <backplane/ops.hpp>
#include <backplane/registry.hpp>
#include <backplane/trace_range.hpp>
