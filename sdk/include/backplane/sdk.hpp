/// All that a plugin needs. It is header-only: a plugin never links libbackplane.
#pragma once

#include <backplane/sdk/context.hpp>
#include <backplane/sdk/export.hpp>
#include <backplane/sdk/kernel_table.hpp>
#include <backplane/sdk/loop.hpp>
#include <backplane/sdk/op.hpp>
#include <backplane/sdk/settings.hpp>
