#pragma once

#include <cstdint>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <vector>

namespace fashion {

inline constexpr std::int64_t side = 28;
inline constexpr std::int64_t classes = 10;
/// Of one file. It bounds the memory that a small gzip file can ask for.
inline constexpr std::size_t max_items = 100'000;

/// A data file is missing, or is not what it should be.
struct DataError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Dataset {
  /// Reads the IDX files of the split "train" or "t10k", gzipped or not. Throws `DataError`.
  static Dataset read(const std::filesystem::path& folder, const std::string& split);

  std::vector<std::uint8_t> pixels;
  std::vector<std::int32_t> labels;
};

}  // namespace fashion
