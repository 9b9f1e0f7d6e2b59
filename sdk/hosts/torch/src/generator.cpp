#include "generator.hpp"

#include <ATen/ATen.h>

#include <cstring>

namespace torch_backplane {
namespace {

/// A place in Backplane's random sequence. PyTorch holds its mutex round each call.
struct Generator final : c10::GeneratorImpl {
  explicit Generator(c10::DeviceIndex index)
      : GeneratorImpl({device_type, index}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  void set_current_seed(std::uint64_t seed) override { state = {seed, 0}; }
  std::uint64_t current_seed() const override { return state.seed; }
  void set_offset(std::uint64_t offset) override { state.offset = offset; }
  std::uint64_t get_offset() const override { return state.offset; }
  std::uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return state.seed;
  }

  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    TORCH_CHECK(bytes.numel() == sizeof(state), "RNG state is wrong size");
    std::memcpy(&state, bytes.data(), sizeof(state));
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    at::TensorBase bytes = at::detail::empty_cpu({sizeof(state)}, at::kByte);
    std::memcpy(bytes.mutable_data_ptr(), &state, sizeof(state));
    return bytes.unsafeReleaseIntrusivePtr();
  }
  GeneratorImpl* clone_impl() const override {
    auto* copy = new Generator(device().index());
    copy->state = state;
    return copy;
  }

  bp::RandomState state{c10::default_rng_seed_val, 0};
};

}  // namespace

at::Generator new_generator(c10::DeviceIndex index) {
  return at::make_generator<Generator>(resolved(index));
}

const at::Generator& default_generator(c10::DeviceIndex index) {
  static const auto* const all = [] {
    auto* generators = new std::vector<at::Generator>;
    for (c10::DeviceIndex i = 0; i < device_count(); ++i)
      generators->emplace_back(new_generator(i)).seed();
    return generators;
  }();
  return (*all)[resolved(index)];
}

bp::RandomState take_random_state(const std::optional<at::Generator>& generator,
                                  std::int64_t count) {
  at::Generator chosen = generator && generator->defined() ? *generator : default_generator(-1);
  TORCH_CHECK(chosen.device().type() == device_type,
              "Expected a 'backplane' device type for generator but found '",
              chosen.device().type(), "'");
  const std::lock_guard lock(chosen.mutex());
  bp::RandomState& state = chosen.get<Generator>()->state;
  // A block of the sequence gives at least two numbers.
  return std::exchange(state, {state.seed, state.offset + (count + 1) / 2});
}

}  // namespace torch_backplane
