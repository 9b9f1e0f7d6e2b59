/// A host's own code, as work that runs on device memory in a stream's order.
#pragma once

#include "backend/module_cache.hpp"
#include "stream/stream_state.hpp"

namespace backplane::detail {

struct LoadedFunction {
  std::string name;
  Ref<LoadedModule> module;
  bp_function function;
};

/// `regions` has one for each argument. Throws if the backend finds fault with the call.
Ref<Work> function_launch(StreamState& stream, LoadedFunction function, const Grid& grid,
                          const std::vector<Argument>& arguments, std::span<const Region> regions);

/// The work of `Stream::parallel_for`.
Ref<Work> parallel_loop(PluginContext& context, std::int64_t count, std::span<const Region> regions,
                        RangeBody body);

/// The work of `Stream::copy_items`.
Ref<Work> assignment(const ItemType& type, const Region& dst, const Region& src);

}  // namespace backplane::detail
