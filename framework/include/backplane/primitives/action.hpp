#pragma once

#include <backplane/primitives/elements.hpp>

namespace backplane::primitives::detail {

/// One thing that the interpreter does to a tile. Most make a tile of values.
struct Action {
  enum Kind {
    compute,
    read,
    count,
    load,
    scalar,
    constant,
    write,
    linked,  ///< It is computed by a later `chain`, and only says where its values will be.
    chain,
    absorbed,  ///< Its users do its work themselves.
    prefetch_in,
    prefetch_out
  };

  /// Whether a `linked` one's values leave the registers.
  bool is_stored() const { return links.back().code == Link::code_of(Link::store, Link::array); }

  Kind kind;
  DType dtype;
  std::int64_t number = 0;  ///< An input, an output, a scalar, or a constant's bits.
  /// Earlier actions while it is being scheduled, and then their slots.
  std::vector<std::size_t> arguments{};
  Step step = nullptr;
  int opcode = -1;            ///< Of arithmetic.
  std::vector<Link> links{};  ///< Their arrays are numbered as `arguments` are.
  Dims axes{};                ///< Those of a `load`'s table that its arguments index.
  std::size_t walked = 0;     ///< Its operand of the walk.
  Strided memory{};           ///< Of what it reads, or of the output that it writes.
  /// A `read` that may use the input where it lies, or a result that may go straight into `output`.
  bool is_direct = false;
  std::int64_t output = 0;
  bool is_uniform = false;  ///< It has one value for the whole launch.
  std::size_t slot = 0;     ///< The tile that it fills.
};

}  // namespace backplane::primitives::detail
