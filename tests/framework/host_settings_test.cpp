/// Variables, launchers and process-wide settings, as hosts and sites have them.
#include <locale>

#include "toys.hpp"

namespace backplane::test {
namespace {

namespace fs = std::filesystem;

TEST(HostSettings, TheTraceVariableIsASwitchAsWellAsAPath) {
  const TempFolder folder;
  const fs::path before = fs::current_path();
  fs::current_path(folder.path);
  const Variable home("HOME", folder.path);
  const auto files_after = [&](const char* value) {
    const Variable trace("BACKPLANE_TRACE", value);
    toy_registry("trace = '" + (folder.path / "configured.json").native() + "'").open("cpu");
    std::vector<std::string> names;
    for (const auto& file : fs::directory_iterator(folder.path))
      names.push_back(file.path().filename());
    for (const std::string& name : names) fs::remove(name);
    return names;
  };
  for (const char* off : {"0", "off", "False", "no"}) EXPECT_THAT(files_after(off), IsEmpty());
  EXPECT_THAT(files_after("1"), ElementsAre("backplane-trace.json"));
  EXPECT_THAT(files_after("~/own.json"), ElementsAre("own.json"));
  fs::current_path(before);
}

TEST(HostSettings, ATildeInAVariableIsTheHomeFolder) {
  const TempFolder folder;
  fs::create_directory(folder.path / "plugins");
  fs::copy(test_plugin("toy"), folder.path / "plugins");
  folder.write("app.toml", "device = 'toy'");
  const Variable home("HOME", folder.path);
  const Variable path("BACKPLANE_PLUGIN_PATH", "/nonexistent:~/plugins");
  const Variable config("BACKPLANE_CONFIG", "~/app.toml");
  EXPECT_EQ(Registry().open().id(), "toy:0");
}

TEST(HostSettings, TextWithoutQuotesGetsAHint) {
  EXPECT_ERROR(Config::parse("device = cpu # mine"), invalid_config, "quotes, as in \"cpu\"");
  EXPECT_ERROR(Config::parse("device = [toy, cpu]"), invalid_config, "needs quotes");
}

TEST(HostSettings, ASiteFileThatCannotBeReadSaysWhyThatIsFatal) {
  const TempFolder folder;
  fs::create_directories(folder.path / "backplane/config.toml");
  const Variable site("XDG_CONFIG_DIRS", folder.path);
  EXPECT_ERROR(Config::load(), invalid_config, "config.toml", "may deny plugins");
}

TEST(HostSettings, ALocaleWithOtherSeparatorsChangesNothing) {
  struct German : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const auto describe = [] {
    const Registry registry = toy_registry("backend.toy.memory = '1.5 GiB'\nseed = 1234567");
    const Device toy = registry.open("toy");
    return std::tuple(registry.open("cpu").memory_info().total, toy.info().memory_total,
                      toy.option().options, to_string(toy.explanation()));
  };
  const std::locale before = std::locale::global(std::locale(std::locale::classic(), new German));
  const auto got = describe();
  std::locale::global(before);
  EXPECT_EQ(got, describe());
  EXPECT_EQ(std::get<1>(got), 3U << 29);
}

TEST(HostSettings, EachLaunchersRankIsReadAndExplained) {
  const Variable slurm("SLURM_LOCALID", "0");
  for (const char* name : {"FLUX_TASK_LOCAL_ID", "MVP_COMM_WORLD_LOCAL_RANK", "PMI_LOCAL_RANK",
                           "JSM_NAMESPACE_LOCAL_RANK"}) {
    const Variable rank(name, "2");
    const Explanation answer = toy_registry("backend.toy.devices = 3").explain("toy:local_rank");
    EXPECT_EQ(answer.selected->index, 2);
    EXPECT_THAT(to_string(answer), HasSubstr(name));
  }
}

TEST(HostSettings, RanksShareOutOnlyTheDevicesThatMeetTheRequirements) {
  const Registry registry = toy_registry("backend.toy.devices = 3\nrequire.min_memory = '2 GiB'");
  for (int rank = 0; rank < 4; ++rank) {
    const Variable variable("LOCAL_RANK", std::to_string(rank));
    EXPECT_EQ(registry.open("toy:local_rank").option().index, 1 + rank % 2);
  }
}

/// A GPU that two platforms offer, and another, with no UUIDs.
struct TwoPlatforms : MinimalBackend {
  using MinimalBackend::MinimalBackend;
  static std::vector<DeviceInfo> devices(const sdk::Settings& /*settings*/) {
    const auto gpu = [](const char* platform, const char* address) {
      return DeviceInfo{.name = "GPU",
                        .type = DeviceType::OpenCL,
                        .kind = DeviceKind::gpu,
                        .memory_total = 1 << 20,
                        .properties = {{"platform", platform}, {"pci_address", address}}};
    };
    return {gpu("a", "0000:01:00.0"), gpu("b", "0000:01:00.0"), gpu("b", "0000:02:00.0")};
  }
};

TEST(HostSettings, AGpuOnTwoPlatformsCountsOnceAndAutoTriesOpenClFirst) {
  Registry registry = toy_registry();
  registry.add(sdk::backend_table<TwoPlatforms>("twice"));
  EXPECT_EQ(registry.open("gpu:1").id(), "twice:2");
  const Variable rank("LOCAL_RANK", "1");
  EXPECT_EQ(registry.open("twice:local_rank").id(), "twice:2");
  const LogCapture log;
  EXPECT_EQ(registry.open("auto").id(), "cpu:0");
  EXPECT_THAT(log.lines, Contains(HasSubstr("failed a small trial")));
}

}  // namespace
}  // namespace backplane::test
