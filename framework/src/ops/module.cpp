/// A host's own device code.
#include <algorithm>

#include "backend/module_cache.hpp"
#include "debug/overrun.hpp"

namespace backplane {
namespace detail {
namespace {

/// What a `Module` or a `Function` points to.
struct CodeState final : Object {
  CodeState(DeviceState& owner, Ref<LoadedModule> loaded)
      : device(&owner), module(std::move(loaded)) {}

  const Ref<DeviceState> device;
  const Ref<LoadedModule> module;
  std::string name;
  bp_function function = nullptr;
};

class FunctionLaunch final : public Work {
 public:
  FunctionLaunch(const CodeState& code, const Grid& grid, const std::vector<Argument>& arguments,
                 std::span<const Region> regions)
      : Work(code.name),
        context_(code.device->context()),
        module_(code.module),
        function_(code.function),
        values_(arguments.size()),
        raw_(arguments.size()) {
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      values_[i] = arguments[i].value;
      raw_[i] = {sizeof(bp_argument), values_[i].empty() ? nullptr : values_[i].data(),
                 values_[i].size(), regions[i].address()};
      list_.push_back(&raw_[i]);
    }
    call_ = {sizeof(call_), {1, 1, 1}, {1, 1, 1}, grid.shared_bytes, list_.data(), list_.size()};
    for (std::size_t i = 0; i < grid.groups.size(); ++i)
      call_.groups[i] = std::max<std::int64_t>(grid.groups[i], 1);
    std::copy(grid.threads.begin(), grid.threads.end(), call_.threads);
    try {
      context_.function_check(function_, call_);
    } catch (const Error& error) {
      fail(error.code(), "cannot launch ", quote(name), ": ", error.what());
    }
  }

  void run(bp_queue queue) override { context_.function_launch(queue, function_, call_); }

 private:
  PluginContext& context_;
  const Ref<LoadedModule> module_;
  bp_function function_;
  std::vector<std::vector<std::byte>> values_;
  std::vector<bp_argument> raw_;
  std::vector<const bp_argument*> list_;
  bp_function_call call_{};
};

void check_grid_sizes(const char* what, const Dims& sizes, std::int64_t least) {
  const auto is_wrong = [&](std::int64_t size) { return size < least || size > 0xffffffff; };
  if (sizes.empty() || sizes.size() > 3 || std::any_of(sizes.begin(), sizes.end(), is_wrong))
    refuse("a grid's ", what, " must be one to three sizes from ", least, " to 2^32 - 1, not ",
           sizes);
}

}  // namespace

}  // namespace detail

using detail::Access;
using detail::CodeState;

Module Device::load_module(CodeFormat format, std::string_view code,
                           const std::vector<std::string>& compiler_options) const {
  detail::DeviceState& device = detail::state_of(*this);
  if (code.empty()) detail::refuse("the module's code is empty");
  auto loaded =
      device.with_room([&] { return device.modules().load(format, code, compiler_options); });
  return Access::handle<Module>(*new CodeState(device, std::move(loaded)));
}

Function Module::function(std::string_view name) const {
  const auto& code = Access::get<CodeState>(*this);
  if (name.find('\0') != std::string::npos)
    detail::refuse(detail::quote(name), " cannot name a kernel");
  const detail::Ref<CodeState> found = new CodeState(*code.device, code.module);
  found->name = name;
  found->function = code.module->function(found->name);
  return Access::handle<Function>(*found);
}

const std::string& Function::name() const { return Access::get<CodeState>(*this).name; }

void Stream::launch(const Function& function, const Grid& grid,
                    const std::vector<Argument>& arguments) const {
  using namespace detail;
  StreamState& stream = state_of(*this);
  const auto& code = Access::get<CodeState>(function);
  if (code.device != &stream.device()) stream.device().refuse_foreign("the function", *code.device);
  check_grid_sizes("groups", grid.groups, 0);
  check_grid_sizes("threads", grid.threads, 1);
  std::vector<Region> regions(arguments.size());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].value.empty()) continue;
    state_on(stream.device(), arguments[i].tensor.buffer(), "an argument");
    regions[i] = region_of(arguments[i].tensor, arguments[i].use);
  }
  const Ref<Work> launch = new FunctionLaunch(code, grid, arguments, regions);
  if (std::find(grid.groups.begin(), grid.groups.end(), 0) != grid.groups.end()) return;
  if (!stream.device().validates()) return stream.submit({launch, regions});
  Touches touches;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].value.empty())
      touches.push_back(touch_by_foreign_code(arguments[i].tensor, arguments[i].use, i));
  }
  submit_watched(stream, cat("the kernel ", quote(code.name)), touches, {launch, regions});
}

}  // namespace backplane
