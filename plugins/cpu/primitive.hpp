#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

namespace backplane::cpu {

/// A prepared computation on f32 operands in a fixed layout. Several threads may run it at once.
class Primitive {
 public:
  /// The operands are x, w, y and the bias of a convolution, or a, b and c of a product.
  using Pointers = std::array<std::byte*, 4>;

  Primitive() = default;
  Primitive(const Primitive&) = delete;
  Primitive& operator=(const Primitive&) = delete;
  virtual ~Primitive() = default;

  /// Which kernel it runs, such as "jit:avx2".
  virtual std::string implementation() const = 0;
  /// Whether `run` also applies a convolution's activation.
  virtual bool applies_activation() const { return false; }
  /// False if it cannot take these values, or its library can no longer be used, as during `exit`.
  /// The output is then unspecified.
  virtual bool run(const Pointers& operands, std::byte* scratch) const = 0;

  /// Not 0 if `run` takes its constant weights as `pack` writes them. Such a run always succeeds.
  virtual std::uint64_t packed_bytes() const { return 0; }
  /// Equal for primitives whose `pack` writes the same bytes.
  virtual std::string packed_format() const { return {}; }
  virtual void pack(std::byte* /*packed*/, std::byte* /*weights*/) const {}
};

}  // namespace backplane::cpu
