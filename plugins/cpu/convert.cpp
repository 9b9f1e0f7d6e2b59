#include "convert.hpp"

#include <backplane/sdk/numbers.hpp>
#include <cstring>

#include "simd.hpp"
#include "team.hpp"

namespace backplane::cpu {
namespace {

template <class To, class From>
void convert(void* dst, std::int64_t dst_stride, const void* src, std::int64_t src_stride,
             std::int64_t count) {
  // A host may have stored any byte in a bool.
  using Stored = std::conditional_t<std::is_same_v<From, bool>, std::uint8_t, From>;
  const auto cast = [](Stored value) { return sdk::cast<To>(static_cast<From>(value)); };
  auto* to = static_cast<To*>(dst);
  const auto* from = static_cast<const Stored*>(src);
  if (dst_stride == 1 && src_stride == 0) {
    std::fill_n(to, count, cast(*from));
  } else if (dst_stride != 1 || src_stride != 1) {
    for (std::int64_t i = 0; i < count; ++i) to[i * dst_stride] = cast(from[i * src_stride]);
  } else if constexpr (std::is_same_v<To, Stored>) {
    std::memmove(to, from, count * sizeof(To));
  } else {
    static const CastRun vectorised = simd().cast_run_for(dtype_of<To>, dtype_of<From>);
    if (vectorised != nullptr) return vectorised(to, from, count);
    for (std::int64_t i = 0; i < count; ++i) to[i] = cast(from[i]);
  }
}

/// `layout`, without the axes along which `like` repeats.
Layout distinct_part(Layout layout, const Layout& like) {
  for (std::size_t i = 0; i < layout.rank(); ++i) {
    if (like.strides[i] == 0) layout.shape[i] = std::min<std::int64_t>(layout.shape[i], 1);
  }
  return layout;
}

}  // namespace

Convert converter(DType to, DType from) {
  return with_type(to, [&]<class To>(To) {
    return with_type(from, []<class From>(From) -> Convert { return convert<To, From>; });
  });
}

Copier::Copier(const Layout& dst, const Layout& src)
    : loop_(sdk::make_loop(sdk::Order::memory, dst.shape, dst.strides, src.strides)),
      convert_(converter(dst.dtype, src.dtype)),
      dst_size_(static_cast<std::int64_t>(size_of(dst.dtype))),
      src_size_(static_cast<std::int64_t>(size_of(src.dtype))) {}

void Copier::copy_part(void* dst, const void* src, std::int64_t begin, std::int64_t end) const {
  const auto& strides = loop_.inner().strides;
  loop_.for_each_run(begin, end, end, [&](const auto& offsets, std::int64_t, std::int64_t length) {
    convert_(static_cast<std::byte*>(dst) + offsets[0] * dst_size_, strides[0],
             static_cast<const std::byte*>(src) + offsets[1] * src_size_, strides[1], length);
  });
}

void Copier::operator()(int threads, void* dst, const void* src) const {
  parallel_for(threads, loop_.count, 1,
               [&](std::int64_t begin, std::int64_t end) { copy_part(dst, src, begin, end); });
}

Staged::Staged(const Layout& given, const Layout& wanted, sdk::ScratchPlan& scratch)
    : wanted_(wanted),
      in_place_(given.dtype == wanted.dtype && sdk::same_strides(given, wanted)),
      offset_(scratch.reserve(in_place_ ? 0 : wanted.extent())),
      in_(distinct_part(wanted, wanted), given),
      out_(given, wanted) {}

std::byte* Staged::read(int threads, const bp_address& operand, const bp_launch& launch) const {
  if (!in_place_) in_(threads, place(operand, launch), sdk::pointer(operand));
  return place(operand, launch);
}

void Staged::write_back(int threads, const bp_address& operand, const bp_launch& launch) const {
  if (!in_place_) out_(threads, sdk::pointer(operand), place(operand, launch));
}

}  // namespace backplane::cpu
