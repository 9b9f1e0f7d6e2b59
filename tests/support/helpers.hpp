/// What the tests share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <backplane/backplane.hpp>
#include <conformance.hpp>
#include <filesystem>
#include <functional>
#include <future>
#include <string>
#include <vector>

namespace backplane::test {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
inline constexpr bool is_sanitized = true;
#else
inline constexpr bool is_sanitized = false;
#endif

/// Whether `action` throws an `Error` with that code and all of `parts` in its message.
::testing::AssertionResult throws(ErrorCode code, const std::vector<std::string>& parts,
                                  const std::function<void()>& action);
#define EXPECT_ERROR(statement, code, ...) \
  EXPECT_TRUE(                             \
      ::backplane::test::throws(::backplane::ErrorCode::code, {__VA_ARGS__}, [&] { statement; }))

Tensor upload(const Stream& stream, const std::vector<float>& values, const Dims& shape = {});

/// Holds a stream behind a host task, until it is opened or goes out of scope.
class Gate {
 public:
  explicit Gate(const Stream& stream);
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() { open(); }
  void open();

 private:
  std::promise<void> opened_;
  bool is_open_ = false;
};

/// Collects Backplane's log while it lives.
class LogCapture {
 public:
  explicit LogCapture(LogLevel level = LogLevel::warning);
  LogCapture(const LogCapture&) = delete;
  LogCapture& operator=(const LogCapture&) = delete;
  ~LogCapture();

  std::vector<std::string> lines;
};

/// Sets an environment variable while it lives.
class Variable {
 public:
  Variable(const char* name, const std::string& value);
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable();

 private:
  const char* name_;
  std::optional<std::string> before_;
};

class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  /// Makes the folders on the way, and returns the file's path.
  std::filesystem::path write(const std::filesystem::path& name, const std::string& content) const;

  std::filesystem::path path;
};

void run_on_threads(int count, const std::function<void(int)>& body);

/// Registers each conformance case as the test `<prefix><Group>.<Behaviour>`. Ops that fall back
/// run to the end. The cases at the C boundary are left out unless there is a way to the `table`.
bool register_conformance(const std::string& prefix, const conformance::Opener& open,
                          const std::function<const bp_backend*()>& table = {});
/// The table of one of the plugins that are built beside the library.
const bp_backend* installed_table(const std::string& name);

}  // namespace backplane::test
