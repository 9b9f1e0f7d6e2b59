/// The CPU plugin inside a host that uses OpenMP itself.
#include <omp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>

#include "helpers.hpp"

namespace backplane::test {
namespace {

Device open_threads(int threads) {
  return open({.backend = "cpu", .seed = 1, .options = {{"threads", std::to_string(threads)}}});
}

/// A hash of every bit of some large ops' results. Each output starts as NaN, and must not stay so.
std::string digest_of_work() {
  const Stream stream = open_threads(3).stream();
  const auto random = [&](const Dims& shape) {
    const Tensor made = stream.empty(shape);
    ops::random_uniform(stream, made);
    return made;
  };
  std::vector<Tensor> outputs;
  const auto output = [&](const Dims& shape) {
    ops::fill(stream, outputs.emplace_back(stream.empty(shape)), NAN);
    return outputs.back();
  };
  const Tensor a = random({300, 300});
  const Tensor x = random({6, 16, 20, 20});
  const Tensor w = random({32, 16, 3, 3});
  const Tensor dy = random({6, 32, 18, 18});
  ops::matmul(stream, output(a.shape()), a, a);
  ops::matmul(stream, output(a.shape()), a, stream.constant(random(a.shape())));
  ops::conv2d(stream, output(dy.shape()), x, w);
  ops::conv2d_backward_input(stream, output(x.shape()), dy, w);
  ops::conv2d_backward_weight(stream, output(w.shape()), {}, dy, x);
  ops::softmax(stream, output(a.shape()), a);
  ops::sum(stream, output({}), a);
  std::string bytes;
  for (const Tensor& one : outputs) {
    const std::vector<float> values = stream.download<float>(one);
    if (std::ranges::any_of(values, [](float value) { return std::isnan(value); }))
      throw std::runtime_error("part of an output was never written");
    bytes.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  }
  return std::to_string(std::hash<std::string>()(bytes));
}

/// OpenMP reads its variables as the process starts, so each is tried in a new one.
void expect_the_same_under(const char* name, const std::string& value) {
  const char* inherited = std::getenv("EXPECTED_DIGEST");
  const std::string expected = inherited != nullptr ? inherited : digest_of_work();
  const Variable digest("EXPECTED_DIGEST", expected);
  const Variable setting(name, value);
  EXPECT_EXIT(std::exit(digest_of_work() == expected ? 0 : 1), ::testing::ExitedWithCode(0), "")
      << name << '=' << value;
}

TEST(OpenMp, NoVariableChangesABit) {
  for (const auto& [name, value] : {std::pair{"OMP_THREAD_LIMIT", "1"},
                                    {"OMP_THREAD_LIMIT", "2"},
                                    {"OMP_DYNAMIC", "true"},
                                    {"OMP_MAX_ACTIVE_LEVELS", "0"},
                                    {"OMP_NUM_THREADS", "7,2"},
                                    {"OMP_PROC_BIND", "true"},
                                    {"OMP_STACKSIZE", "1000000G"}})
    expect_the_same_under(name, value);
}

TEST(OpenMp, BoundThreadsLeaveBackplaneEveryCpu) {
  const auto default_threads = [] { return open("cpu").option().options.at("threads"); };
  const char* inherited = std::getenv("EXPECTED_THREADS");
  const std::string expected = inherited != nullptr ? inherited : default_threads();
  const Variable threads("EXPECTED_THREADS", expected);
  const Variable bind("OMP_PROC_BIND", "true");
  EXPECT_EXIT(std::exit(default_threads() == expected ? 0 : 1), ::testing::ExitedWithCode(0), "");
}

TEST(OpenMp, AOneDnnThatIsBuiltForTbbIsNotUsed) {
  if (is_sanitized) GTEST_SKIP() << "a sanitizer must be the first library";
  const Variable claim("LD_PRELOAD", BACKPLANE_TBB_CLAIM);
  EXPECT_EXIT(std::exit(digest_of_work().empty() ? 1 : 0), ::testing::ExitedWithCode(0),
              "slower kernels");
}

// TSan cannot see how OpenMP orders the host's own threads.
#ifndef __SANITIZE_THREAD__

int per_thread = 0;
#pragma omp threadprivate(per_thread)

TEST(OpenMp, OpsInsideTheHostsParallelRegionAreRight) {
  const std::string expected = digest_of_work();
  std::array<std::string, 2> got;
#pragma omp parallel for num_threads(2)
  for (std::string& one : got) one = digest_of_work();
  EXPECT_THAT(got, Each(expected));
}

TEST(OpenMp, TheHostKeepsItsSettingsAndItsThreadsData) {
  omp_set_dynamic(0);
  omp_set_num_threads(5);
#pragma omp parallel
  per_thread = 100 + omp_get_thread_num();
  digest_of_work();
  run_on_threads(1, [](int) { digest_of_work(); });
  EXPECT_EQ(omp_get_max_threads(), 5);
  int total = 0;
#pragma omp parallel reduction(+ : total)
  total += per_thread;
  EXPECT_EQ(total, 510);
}

TEST(OpenMp, TheChildOfAHostThatHadThreadsComputes) {
  if (is_sanitized) GTEST_SKIP() << "a sanitizer's own locks are not safe in that child";
#pragma omp parallel num_threads(3)
  per_thread = 1;
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(digest_of_work().empty() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

#endif

}  // namespace
}  // namespace backplane::test
