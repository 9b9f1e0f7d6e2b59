#pragma once

#include <cstdint>

namespace backplane::cpu {

inline std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

}  // namespace backplane::cpu
