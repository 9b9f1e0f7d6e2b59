#pragma once

#include <cstdint>
#include <string_view>

namespace backplane::detail {

/// Reads "4096", "512M", "4g", "1.5 GiB" (binary) or "4 GB" (decimal) as bytes, rounding down.
/// Throws `invalid_config`.
std::uint64_t parse_size(std::string_view text);

}  // namespace backplane::detail
