#pragma once

#include "memory/device_memory.hpp"
#include "ops/signature.hpp"

namespace backplane::detail {

class Constant;

/// One call of any op, less its scalars. It borrows what it points to.
struct OpCall {
  struct Operand {
    const Layout* layout = nullptr;  ///< Null if it is left out.
    const Tensor* tensor = nullptr;  ///< Null if the call is not a host's, or only a question.
    Constant* constant = nullptr;    ///< Null if it may change.
    RegionPlace place;
  };
  /// What only a call of a vendor's or a host's op has.
  struct Named {
    std::string_view name;
    const ops::Attributes& attributes;
    std::size_t scalar_count;
    const ops::Implementation* cpu_version;  ///< Null if the host has registered none.
    std::string declined{};  ///< Why the host's version for this backend has, if it has.
  };

  [[gnu::always_inline]] OpCall(const OpDefinition& op, std::size_t outputs, std::size_t inputs)
      : definition(op), output_count(outputs) {
    const std::size_t count = outputs + inputs;
    operands = {few_.operands.data(), count};
    regions = {few_.regions.data(), count};
    if (count > few_.operands.size()) move_to_heap(count);
  }
  [[gnu::always_inline]] ~OpCall() {
    if (many_ != nullptr) free_heap();
  }
  OpCall(const OpCall&) = delete;
  OpCall& operator=(const OpCall&) = delete;

  [[gnu::always_inline]] void set(std::size_t index, const DeviceMemory& memory,
                                  const Layout& layout, const Region& region) {
    // Field by field: a whole copy would read words that have only just been stored, which stalls.
    regions[index] = {region.block, region.offset, region.bytes, region.use};
    operands[index].layout = &layout;
    operands[index].place = memory.place_of(region);
  }

  const OpDefinition& definition;
  std::size_t output_count;
  std::span<Operand> operands;  ///< The outputs, then the inputs.
  std::span<Region> regions;    ///< Of the same.
  std::span<const Numbers> attributes;
  const Named* named = nullptr;
  bool allows_tf32 = false;
  bool may_leave_device = true;  ///< Whether it may fall back on the CPU.

 private:
  // What the spans point into. Sizing two small vectors would take a tenth of a small op's time.
  struct Few {
    std::array<Operand, 5> operands;
    std::array<Region, 5> regions;
  };
  struct Many {
    std::vector<Operand> operands;
    std::vector<Region> regions;
  };

  [[gnu::noinline]] void move_to_heap(std::size_t count) {
    many_ = new Many{std::vector<Operand>(count), std::vector<Region>(count)};
    operands = many_->operands;
    regions = many_->regions;
  }
  [[gnu::noinline]] void free_heap() { delete many_; }

  Few few_;
  Many* many_ = nullptr;  ///< Owned.
};

}  // namespace backplane::detail
