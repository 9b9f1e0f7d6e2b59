#include <elf.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>

#include "toys.hpp"

namespace backplane::test {
namespace {

class Probe : public ::testing::Test {
 protected:
  std::filesystem::path install(const std::string& name, const std::string& source = "deadly") {
    auto file = folder_.path / ("libbackplane_" + name + ".so");
    std::filesystem::copy(test_plugin(source), file, std::filesystem::copy_options::skip_existing);
    return file;
  }
  Registry registry(const std::string& config = "") const {
    return Registry(Config::parse("plugins.paths = ['" + folder_.path.native() + "']\n" + config));
  }
  /// Why a copy of the plugin `deadly` under that name is broken; empty if it is not.
  std::string reason(const std::string& name, const std::string& config = "") {
    install(name);
    const BackendInfo backend = registry(config).backend(name);
    return backend.status == BackendStatus::ok ? "" : "broken: " + backend.reason;
  }

  TempFolder folder_;
};

TEST_F(Probe, EachWayToDieBecomesAReason) {
  for (const std::string moment : {"load", "entry", "list"}) {
    const auto when = HasSubstr(moment == "list" ? "listed its devices" : "being loaded");
    EXPECT_THAT(reason(moment + "_crash"), AllOf(HasSubstr("SIGSEGV"), when));
    EXPECT_THAT(reason(moment + "_abort"),
                AllOf(HasSubstr("SIGABRT"), HasSubstr("no licence"), when));
    EXPECT_THAT(reason(moment + "_exit"), AllOf(HasSubstr("exit(0)"), when));
    EXPECT_THAT(reason(moment + "_noise"), HasSubstr("\"Acme driver 1.0\\n\" to standard output"));
    for (const std::string deed : {"_hang", "_flood"}) {
      EXPECT_THAT(reason(moment + deed, "plugins.probe_timeout = 0.3"),
                  HasSubstr("timed out after 0.3 s"));
    }
  }
  EXPECT_THAT(reason("garbage"), HasSubstr("SIGSEGV"));
  EXPECT_EQ(registry().open("load_crash,list_exit,cpu").id(), "cpu:0");
}

TEST_F(Probe, AnIllegalInstructionIsAnErrorOnEveryPath) {
  const auto file = install("trap", "trap");
  EXPECT_ERROR(registry().open("trap"), unavailable, file, "it crashed with signal");
  EXPECT_ERROR(Registry().load(file), unusable, file, "it crashed with signal");
  Registry loaded;
  loaded.load(install("list_abort"));
  EXPECT_ERROR(loaded.open("list_abort"), unavailable, "SIGABRT");
}

TEST_F(Probe, TruncatedForeignAndOddFilesAreNamedForWhatTheyAre) {
  std::filesystem::resize_file(install("cut", "toy"), 20000);
  std::fstream foreign(install("foreign", "toy"), std::ios::in | std::ios::out | std::ios::binary);
  foreign.seekp(offsetof(Elf64_Ehdr, e_machine)).put(static_cast<char>(EM_RISCV)).flush();
  ASSERT_EQ(mkfifo((folder_.path / "libbackplane_fifo.so").c_str(), 0600), 0);
  for (const std::string config : {"", "plugins.trusted = ['cut', 'foreign', 'fifo']"}) {
    EXPECT_ERROR(registry(config).open("cut"), unavailable, "truncated", "20000 bytes");
    EXPECT_ERROR(registry(config).open("foreign"), unavailable, "another architecture", "RISC-V");
    EXPECT_ERROR(registry(config).open("fifo"), unavailable, "not a regular file");
  }
}

TEST_F(Probe, ListsWithTheUsersOptions) {
  EXPECT_EQ(reason("list_crash", "backend.list_crash.spare = true"), "");
  EXPECT_THAT(reason("list_crash", "backend.list_crash.spare = false"), HasSubstr("SIGSEGV"));
  EXPECT_THAT(reason("calm", "backend.calm.doom = true"), HasSubstr("SIGABRT"));
  EXPECT_EQ(reason("calm"), "");
}

TEST_F(Probe, StandardErrorAndChildrenOfAPluginDoNoHarm) {
  EXPECT_EQ(reason("list_mutter"), "");
  EXPECT_THAT(reason("load_daemon_hang", "plugins.probe_timeout = 0.3"), HasSubstr("timed out"));
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1) << "a child was left behind";
}

TEST_F(Probe, TrustedAndOwnPluginsSkipItAndOthersHaveItOnce) {
  const LogCapture log(LogLevel::debug);
  EXPECT_EQ(reason("load_noise", "plugins.trusted = ['load_noise']"), "");
  registry().open("cpu");
  EXPECT_THAT(log.lines, Not(Contains(HasSubstr("probing"))));
  install("toy", "toy");
  const Registry shared = registry();
  run_on_threads(4, [&](int) { shared.open("toy"); });
  EXPECT_THAT(log.lines, Contains(HasSubstr("probing")).Times(1));
  install("cpu", "trap");
  EXPECT_ERROR(registry().open("cpu"), unavailable, "it crashed with signal");
}

TEST_F(Probe, WorksInAHostThatIgnoresSigchldOrHasClosedItsStandardStreams) {
  GTEST_FLAG_SET(death_test_style, "fast");  // The child uses this test's folder.
  const auto answers = [&] {
    const bool is_right = reason("calm").empty() &&
                          reason("load_exit").find("exit(0)") != std::string::npos &&
                          reason("list_crash").find("SIGSEGV") != std::string::npos;
    _exit(is_right ? 0 : 1);
  };
  EXPECT_EXIT((std::signal(SIGCHLD, SIG_IGN), answers()), ::testing::ExitedWithCode(0), "");
  EXPECT_EXIT((close(0), close(1), close(2), answers()), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace backplane::test
