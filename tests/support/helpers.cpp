#include "helpers.hpp"

#include <cstdlib>
#include <fstream>
#include <latch>
#include <thread>

namespace backplane::test {

::testing::AssertionResult throws(ErrorCode code, const std::vector<std::string>& parts,
                                  const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    if (error.code() != code)
      return ::testing::AssertionFailure()
             << "it threw code " << static_cast<int>(error.code()) << ": " << message;
    for (const std::string& part : parts) {
      if (message.find(part) == std::string::npos)
        return ::testing::AssertionFailure() << "<" << part << "> is not in: " << message;
    }
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "it did not throw";
}

Tensor upload(const Stream& stream, const std::vector<float>& values, const Dims& shape) {
  Tensor tensor = stream.empty(shape.empty() ? Dims{std::ssize(values)} : shape);
  stream.upload(tensor, values);
  return tensor;
}

Gate::Gate(const Stream& stream) {
  stream.enqueue([opened = opened_.get_future().share()] { opened.wait(); });
}

void Gate::open() {
  if (!std::exchange(is_open_, true)) opened_.set_value();
}

LogCapture::LogCapture(LogLevel level) {
  set_log_level(level);
  set_log_handler([this](LogLevel, std::string_view line) { lines.emplace_back(line); });
}

LogCapture::~LogCapture() {
  set_log_handler({});
  set_log_level(LogLevel::warning);
}

Variable::Variable(const char* name, const std::string& value) : name_(name) {
  if (const char* before = std::getenv(name)) before_ = before;
  setenv(name, value.c_str(), 1);
}

Variable::~Variable() {
  if (before_) {
    setenv(name_, before_->c_str(), 1);
  } else {
    unsetenv(name_);
  }
}

TempFolder::TempFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "backplane-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  path = std::filesystem::canonical(pattern);
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

std::filesystem::path TempFolder::write(const std::filesystem::path& name,
                                        const std::string& content) const {
  std::filesystem::create_directories((path / name).parent_path());
  std::ofstream(path / name, std::ios::binary) << content;
  return path / name;
}

void run_on_threads(int count, const std::function<void(int)>& body) {
  std::latch start(count);
  std::vector<std::future<void>> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) {
    threads.push_back(std::async(std::launch::async, [&, i] {
      start.arrive_and_wait();
      body(i);
    }));
  }
  for (auto& thread : threads) thread.get();
}

const bp_backend* installed_table(const std::string& name) {
  const std::filesystem::path folder = Registry(Config()).search_path().back();
  return &conformance::load_table(folder / ("libbackplane_" + name + ".so"));
}

bool register_conformance(const std::string& prefix, const conformance::Opener& open,
                          const std::function<const bp_backend*()>& table) {
  class Case : public ::testing::Test {
   public:
    explicit Case(std::function<conformance::Outcome()> run) : run_(std::move(run)) {}
    void TestBody() override {
      const auto [kind, message, fell_back] = run_();
      if (kind == conformance::Outcome::Kind::skipped) GTEST_SKIP() << message;
      EXPECT_EQ(kind, conformance::Outcome::Kind::passed) << message;
    }

   private:
    std::function<conformance::Outcome()> run_;
  };
  for (const conformance::Case& test : conformance::cases()) {
    if (test.needs_table && !table) continue;
    const auto run = [&test, open, table] {
      return conformance::run(test, open, test.needs_table ? table() : nullptr);
    };
    const std::size_t dot = test.name.find('.');
    ::testing::RegisterTest((prefix + test.name.substr(0, dot)).c_str(),
                            test.name.substr(dot + 1).c_str(), nullptr, nullptr, __FILE__, __LINE__,
                            [run]() -> Case* { return new Case(run); });
  }
  return true;
}

}  // namespace backplane::test

int main(int argc, char** argv) {
  // The machine's own settings must not reach the tests.
  for (const char* name :
       {"BACKPLANE_CONFIG", "BACKPLANE_DEVICE", "BACKPLANE_PLUGIN_PATH", "BACKPLANE_LOG",
        "LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID", "FLUX_TASK_LOCAL_ID",
        "PMI_LOCAL_RANK", "BACKPLANE_TRACE", "OMP_NUM_THREADS"}) {
    unsetenv(name);
  }
  setenv("XDG_CONFIG_HOME", "/nonexistent", 1);
  setenv("XDG_CONFIG_DIRS", "/nonexistent", 1);
  ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
  ::testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
