/// How oneDNN is entered, and how its primitives are put in sequence.
#pragma once

#include <atomic>
#include <dnnl.hpp>
#include <functional>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "onednn.hpp"

namespace backplane::cpu::onednn {

using Description = dnnl::memory::desc;
using Sizes = dnnl::memory::dims;
inline constexpr auto f32 = dnnl::memory::data_type::f32;

/// What a call relies on. A JIT primitive has its own code, and so can still run during `exit`.
enum class Needs { static_objects, own_code };

/// Every call to oneDNN is inside `work`, which keeps it to this thread and holds `fork` and `exit`
/// back. False if `work` was not called. Calls do not nest.
bool call(Needs needs, const std::function<void()>& work);
/// The same, for work that makes primitives.
bool call_to_create(const std::function<void()>& work);

/// Whether a call may generate code as it runs, on any thread. Without the room it would abort.
bool has_room_for_lazy_code();

const dnnl::engine& engine();
dnnl::primitive_attr attributes();

inline Sizes sizes(const Dims& dims) { return {dims.begin(), dims.end()}; }
inline Description strided(const Layout& layout) {
  return {sizes(layout.shape), f32, sizes(layout.strides)};
}

/// Empty if oneDNN has no kernel for it. Version 3 takes a primitive's arguments directly, and
/// version 2 in a descriptor of their own.
template <class P, class... Hint, class... Arguments>
typename P::primitive_desc describe(const std::tuple<Hint...>& hint,
                                    const Arguments&... arguments) {
  return std::apply(
      [&](const Hint&... forward) {
#if DNNL_VERSION_MAJOR >= 3
        return typename P::primitive_desc(engine(), arguments..., forward..., attributes(), true);
#else
        return typename P::primitive_desc(typename P::desc(arguments...), attributes(), engine(),
                                          forward..., true);
#endif
      },
      hint);
}

/// Primitives that run one after another, on operands and on scratch memory. Once it is built, any
/// number of threads may run it, each with its own scratch memory.
class Sequence {
 public:
  /// An argument of a primitive: one of the operands, or a part of the scratch memory.
  struct Memory {
    static constexpr std::size_t in_scratch = std::tuple_size_v<Primitive::Pointers>;

    Description description;
    std::size_t operand;
    std::uint64_t offset = 0;
  };
  using Arguments = std::vector<std::pair<int, Memory>>;

  Memory temporary(const Description& description) {
    return {description, Memory::in_scratch, scratch_.reserve(description.get_size())};
  }
  void add(const dnnl::primitive_desc_base& description, Arguments arguments);
  void reorder(const Memory& to, const Memory& from);

  std::uint64_t scratch_bytes() const { return scratch_.size(); }
  /// False if it did not run; see `call`.
  bool run(Needs needs, const Primitive::Pointers& operands, std::byte* scratch) const;

 private:
  sdk::ScratchPlan scratch_;
  std::vector<std::pair<dnnl::primitive, Arguments>> steps_;

  /// oneDNN's objects for the arguments of each step. Making them takes microseconds, so a thread
  /// leaves them in its slot for the next run.
  struct Binding {
    explicit Binding(std::size_t steps) : arguments(steps) {}

    dnnl::stream stream{engine()};
    std::vector<std::unordered_map<int, dnnl::memory>> arguments;
  };
  struct alignas(64) Slot {
    ~Slot() { delete binding.load(); }

    std::atomic<Binding*> binding{nullptr};
  };
  std::unique_ptr<std::array<Slot, 16>> bindings_ = std::make_unique<std::array<Slot, 16>>();
};

}  // namespace backplane::cpu::onednn
