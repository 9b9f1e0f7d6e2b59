/// An op as it crosses the C boundary, which a case may bend in ways that the framework never does.
#pragma once

#include <optional>

#include "port.hpp"
#include "support.hpp"

namespace backplane::conformance {

struct Offer {
  struct Attribute {
    std::string name;
    std::vector<std::int64_t> values;
  };

  /// The op's f32 sample. A product's scalars are 1 and 0, and a lone scalar is 1.
  explicit Offer(std::string_view op);

  std::string name;
  std::vector<std::optional<Layout>> outputs;
  std::vector<std::optional<Layout>> inputs;
  std::vector<Attribute> attributes;
  std::vector<bp_scalar> scalars;
  std::optional<bp_dtype> dtype;  ///< Of every operand, in place of its own.
};

struct Prepared {
  Reply reply;
  bp_kernel kernel = nullptr;
  std::uint64_t scratch_bytes = 0;
};

/// Gives `use` the offer as a `bp_op`, which lives until it returns.
void as_raw_op(const Port& port, const Offer& offer, const std::function<void(const bp_op&)>& use);
/// The port releases the kernel. Skips the case if the backend has no ops.
Prepared prepare(Port& port, const Offer& offer);
/// Those of `names`, or of all ops that take no program, that the backend takes. Skips the case if
/// there is none.
std::vector<Offer> accepted_offers(Port& port, std::vector<std::string_view> names = {});

struct Launched {
  Reply reply;
  void* output = nullptr;
  void* scratch = nullptr;  ///< With `scratch_guard` bytes of `pattern` after what was asked for.
  std::uint64_t scratch_bytes = 0;
};
inline constexpr std::size_t scratch_guard = 256;

/// Launches an accepted offer on the port's queue, and does not wait. Each floating input is full
/// of `value`, and each index or label is `index`.
Launched launch(Port& port, const Offer& offer, double value, int index = 0);

}  // namespace backplane::conformance
