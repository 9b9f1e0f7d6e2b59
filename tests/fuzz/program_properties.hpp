/// Any numbers are refused as a program, or can be written back and run without touching any memory
/// but the operands'.
#pragma once

#include <backplane/primitives/host_map.hpp>
#include <backplane/sdk/expand.hpp>

#include "properties.hpp"

namespace backplane::fuzz {

/// Most random numbers would fail the first check, so a byte picks among those that mean something.
inline std::vector<std::int64_t> words_from(std::span<const std::uint8_t> bytes) {
  constexpr std::int64_t extremes[] = {-1, INT64_MIN, INT64_MAX, 1 << 16, 0x7fc00000, -64, 4097};
  std::vector<std::int64_t> words;
  for (const std::uint8_t byte : bytes) {
    words.push_back(byte < 128   ? byte
                    : byte < 240 ? static_cast<std::int64_t>(primitives::all_dtypes[byte % 13])
                                 : extremes[byte % std::size(extremes)]);
  }
  return words;
}

/// Tells whether they were a program.
inline bool check_program(std::span<const std::int64_t> words) {
  const auto dense = [](DType dtype, const Dims& shape) {
    return Layout{dtype, shape, dense_strides(shape)};
  };
  const std::vector<Layout> operands{dense(DType::f32, {3, 5}), dense(DType::f32, {3, 5}),
                                     dense(DType::i64, {3, 5}), dense(DType::f16, {4}),
                                     dense(DType::boolean, {0, 2})};
  std::vector<bp_operand> raw;
  std::vector<std::vector<std::uint8_t>> memory;
  std::vector<bp_address> addresses;
  for (const Layout& layout : operands) {
    const auto dtype = static_cast<unsigned>(layout.dtype);
    raw.push_back({sizeof(bp_operand),
                   {static_cast<std::uint8_t>(dtype >> 8), static_cast<std::uint8_t>(dtype), 1},
                   static_cast<std::int32_t>(layout.rank()),
                   layout.shape.data(),
                   layout.strides.data(),
                   1,
                   -1,
                   0});
    addresses.push_back({memory.emplace_back(layout.extent(), 0x81).data(), 0});
  }
  const bp_operand* const listed[] = {&raw[0], &raw[1], &raw[2], &raw[3], &raw[4]};
  const bp_attribute program{sizeof(bp_attribute), "program", words.data(), words.size()};
  const bp_attribute* const attributes = &program;
  const bp_scalar scalars[] = {{BP_SCALAR_I64, {.i64 = 2}}, {BP_SCALAR_F64, {.f64 = -1e300}}};

  std::optional<primitives::MapCall> call;
  try {
    call.emplace(bp_op{sizeof(bp_op), "map", listed, 1, listed + 1, 4, &attributes, 1, 2, 0});
  } catch (const Error& error) {
    require(error.code() == ErrorCode::invalid_argument || error.code() == ErrorCode::unsupported,
            "a program is refused as wrong or as unknown", error.what());
    check_message(error.what(), "the program");
    return false;
  }
  require(std::ranges::equal(primitives::words_of(call->code), words), "a program round-trips");
  for (int pass = 0; pass < 2; ++pass, call->code = sdk::expand(call->code)) {
    const primitives::Processor processor;
    try {
      primitives::detail::HostMap(processor, *call)
          .launch(nullptr,
                  {sizeof(bp_launch), addresses.data(), addresses.data() + 1, scalars, {}});
    } catch (const Error& error) {
      check_message(error.what(), "map: the index");
    }
  }
  return true;
}

}  // namespace backplane::fuzz
