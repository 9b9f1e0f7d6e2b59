#pragma once

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <string>

namespace backplane::detail {

/// A file of Chrome's trace events, which is whole JSON after each flush. Any thread may use it.
class TraceFile {
 public:
  /// The first call for a path empties the file, and the result lives as long as the process.
  /// Throws `invalid_config`, with `origin`, if it cannot be written.
  static TraceFile& open(const std::filesystem::path& path, const std::string& origin);

  /// `event` is a JSON object. Little is held back, so memory stays bounded.
  void add(const std::string& event) noexcept;
  void flush() noexcept;

 private:
  void create(std::filesystem::path path, const std::string& origin);
  void write_pending() noexcept;

  std::mutex mutex_;
  std::filesystem::path path_;
  int descriptor_ = -1;
  bool has_failed_ = false;
  bool has_events_ = false;
  std::uint64_t written_ = 0;  ///< Bytes, without the closing bracket.
  std::string pending_;
};

/// A JSON string of any bytes.
std::string json_string(std::string_view text);

}  // namespace backplane::detail
