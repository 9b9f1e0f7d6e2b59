#pragma once

#include <optional>

#include "convert.hpp"
#include "simd.hpp"

namespace backplane::cpu {

/// Applies a function over operands of one shape, computing in `T`.
template <class T>
class Mapper {
 public:
  /// `b` is null for a function of one element.
  Mapper(Function function, const Layout& out, const Layout& a, const Layout* b);
  void operator()(int threads, std::byte* out, const std::byte* a, const std::byte* b, T alpha = 0,
                  T beta = 0) const;
  /// On the calling thread, for the elements [begin, end) in memory order. They are whole rows.
  void map_part(std::byte* out, const std::byte* a, const std::byte* b, T alpha, T beta,
                std::int64_t begin, std::int64_t end) const;

 private:
  const Vectors<T>& vectors_ = simd().of<T>();
  Function function_;
  bool is_binary_;
  sdk::Loop<3> loop_;
  std::array<RunAccess<T>, 3> access_;
  /// Not 0 if `b` is one short row or one element, repeated, as a bias is. A tile of such rows is
  /// mapped at a time.
  std::int64_t period_ = 0;
  bool needs_tiles_;
  /// The operands are too large for the caches, so the output is written past them.
  bool streams_;
};

/// Adds the bias and applies the activation of a matmul or a convolution, in place.
template <class T>
class Epilogue {
 public:
  /// `bias` has the shape of `out`, or is null.
  Epilogue(const Layout& out, const Layout* bias, Activation activation);
  void operator()(int threads, std::byte* out, const std::byte* bias) const;
  /// As `Mapper::map_part`.
  void apply_to_part(std::byte* out, const std::byte* bias, std::int64_t begin,
                     std::int64_t end) const;

 private:
  std::optional<Mapper<T>> add_, activate_;
};

}  // namespace backplane::cpu
