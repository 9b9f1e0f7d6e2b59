#include "random_programs.hpp"
#include "toys.hpp"

namespace backplane::test {
namespace {

struct Subject {
  const char *label, *backend, *config;
};
void PrintTo(const Subject& subject, std::ostream* out) { *out << subject.label; }

class RandomPrograms : public ::testing::TestWithParam<Subject> {
 protected:
  void SetUp() override {
    if (GetParam().backend != std::string("opencl")) return;
    if (!std::filesystem::exists(plain.search_path().back() / "libbackplane_opencl.so"))
      GTEST_SKIP() << "the OpenCL plugin is not built";
#ifdef __SANITIZE_ADDRESS__
    GTEST_SKIP() << "PoCL's compiler leaks";
#endif
  }

  const std::string config = std::string("op_fallback = 'allow'\n") + GetParam().config;
  static Registry registry(const std::string& text) {
    return GetParam().backend == std::string("opencl") ? Registry(Config::parse(text))
                                                       : toy_registry(text);
  }
  const Registry plain = registry(config);
  const Registry validated = registry("validate = true\n" + config);
  const ValidatedOpener open = [this](bool validate) {
    return (validate ? validated : plain).open(GetParam().backend);
  };
};

TEST_P(RandomPrograms, GiveTheResultOfASequentialModel) {
  expect_random_programs_match_the_model(open, 30);
}

TEST_P(RandomPrograms, RaceExactlyWhenTheValidatorSaysSo) {
  expect_the_validator_finds_exactly_the_models_races(open, 50);
}

INSTANTIATE_TEST_SUITE_P(
    , RandomPrograms,
    ::testing::Values(Subject{"cpu", "cpu", ""}, Subject{"minimal", "minimal", ""},
                      Subject{"toy", "toy", "backend.toy = {splits = true, queues = 9}"},
                      Subject{"shared_queue", "toy", ""}, Subject{"opencl", "opencl", ""}),
    [](const auto& one) { return one.param.label; });

}  // namespace
}  // namespace backplane::test
