#include "toys.hpp"

namespace backplane::test {
namespace {

std::string setting(const Explanation& explanation, const std::string& key) {
  for (const auto& one : explanation.settings) {
    if (one.key == key) return one.value + " from " + one.origin;
  }
  return "unset";
}

std::uint64_t size_of_text(const std::string& value) {
  return Registry(Config::parse("backend.cpu.memory_limit = " + value))
      .explain("cpu")
      .selected->memory_limit.value();
}

TEST(Config, ReadsSizesAsPeopleSpellThem) {
  for (const auto& [text, bytes] :
       std::vector<std::pair<std::string, std::uint64_t>>{{"4096", 4096},
                                                          {"1_000", 1000},
                                                          {"'4096'", 4096},
                                                          {"'12 B'", 12},
                                                          {"'512M'", 536870912},
                                                          {"'4g'", 4294967296},
                                                          {"'1.5 GiB'", 1610612736},
                                                          {"'4 GB'", 4000000000},
                                                          {"'4gb'", 4000000000},
                                                          {"' 2 kib '", 2048},
                                                          {"'2kB'", 2000},
                                                          {"'8Mi'", 8388608},
                                                          {"'.5K'", 512},
                                                          {"'0.1 KiB'", 102},
                                                          {"'1T'", 1099511627776},
                                                          {"'1\u00a0MB'", 1000000}}) {
    EXPECT_EQ(size_of_text(text), bytes) << text;
  }
}

TEST(Config, RefusesSizesThatAreWrongOrAmbiguous) {
  for (const auto& wrong : std::vector<std::pair<std::string, std::string>>{
           {"'1,5 GiB'", "comma"},
           {"'4 Gb'", "bits"},
           {"'4 GiBs'", "unit"},
           {"'-1G'", "negative"},
           {"-1", "negative"},
           {"''", "no number"},
           {"'1.5'", "needs a unit"},
           {"1.5", "a fraction"},
           {"'1e9'", "unit"},
           {"'9000000 PiB'", "too large"},
           {"'" + std::string(99, '9') + "'", "digits"},
           {"0", "no limit"},
           {"true", "true or false"}}) {
    EXPECT_ERROR(size_of_text(wrong.first), invalid_config, "config:1:", wrong.second)
        << wrong.first;
  }
}

TEST(Config, AFileAsPeopleSaveItMeansTheSameAsACleanOne) {
  const TempFolder folder;
  const auto explain = [&](const std::string& text) {
    return Registry(Config::load(folder.write("app.toml", text))).explain().selected.value();
  };
  const DeviceOption expected{"cpu", 0, 42, 1 << 30, {{"threads", "1"}}};
  EXPECT_EQ(explain("device = ['nope', 'cpu']\nseed = 42\n[backend.cpu]\nthreads = 1\nmemory_limit "
                    "= '1 GiB'\n"),
            expected);
  EXPECT_EQ(explain("\xef\xbb\xbf# caf\u00e9\r\ndevice = \" Nope , CPU:0 \"\r\n\r\nseed\t= 42 "
                    "\r\n[ backend.CPU ]\r\nthreads = 1\r\nmemory_limit = '1g'"),
            expected);
}

TEST(Config, AMistakeGetsItsFileLineAndMend) {
  for (const auto& wrong : std::vector<std::pair<std::string, std::vector<std::string>>>{
           {"devise = 'cpu'",
            {"app.toml:2:1", "unknown key \"devise\"", "did you mean \"device\"?", "seed"}},
           {"[requires]", {"app.toml:2:2", "unknown table", "did you mean \"require\"?"}},
           {"[require]\nminmemory = 1", {"app.toml:3:1", "in [require]", "\"min_memory\""}},
           {"[backend.cpu]\nthread = 2",
            {"app.toml:3:1: unknown key \"thread\" in [backend.cpu]; did you mean \"threads\"?"}},
           {"[backend.cpu]\nthreads = '2'",
            {"app.toml:3:1", "whole number from 1 to 1024", "the string \"2\""}},
           {"[backend.cpu]\nthreads = 2.0", {"app.toml:3:1", "the fraction 2"}},
           {"[backend.cpu]\nthreads = 0", {"app.toml:3:1", "from 1 to 1024"}},
           {"[backend.cpu]\nthreads = 1\n[backend.CPU]\nthreads = 2", {"also set at app.toml:"}},
           {"backend.cpu = 2", {"app.toml:2:9", "must be a table"}},
           {"seed = '1'", {"app.toml:2:1", "whole number, not a string"}},
           {"seed = -1", {"app.toml:2:1", "negative"}},
           {"seed = 1\nseed = 2", {"app.toml:3:", "redefine"}},
           {"device = []", {"app.toml:2:1", "no device"}},
           {"device = ['cpu', 1]", {"app.toml:2:18", "must be a string"}},
           {"device = 'cpu:0x'", {"app.toml:2:1", "\"cpu:0x\""}},
           {"op_fallback = 'warm'",
            {"app.toml:2:1", "did you mean \"warn\"?", "allow, warn, error"}},
           {"plugins.probe_timeout = 0", {"app.toml:2:", "more than 0"}},
           {"[arena.a]\nsizes = 1", {"app.toml:3:1", "\"size\""}},
           {"[profile.a]\nprofile = 1", {"app.toml:3:1", "in [profile.a]"}},
           {"[.a]", {"app.toml:2:"}},
           {"\"a\\u001b\\nb\" = 1", {"\"a\\x1b\\nb\""}},
           {"device = \"caf\xe9\"", {"app.toml:", "utf-8"}}}) {
    EXPECT_TRUE(throws(ErrorCode::invalid_config, wrong.second, [&] {
      toy_registry(wrong.first).open("cpu");
    })) << wrong.first;
  }
}

TEST(Config, ALetterBeyondAsciiIsNeverTakenForABlank) {
  for (const std::string letter : {"\u00e9", "\u0416", "\u3042", "\ufefd"}) {
    for (const std::string& text :
         {letter + "seed = 1", "seed = " + letter + "1", "seed = 1\"" + letter + "\""}) {
      EXPECT_ERROR(Config::parse(text), invalid_config, "config:1:") << text;
    }
    const Registry registry(Config::parse("require.name = \"\"\"\\\n " + letter + "\"\"\""));
    EXPECT_THAT(setting(registry.explain("cpu"), "require.name"), ::testing::StartsWith(letter));
  }
}

TEST(Config, RefusesWhatIsNoConfigFile) {
  const TempFolder folder;
  EXPECT_ERROR(Config::load(folder.path / "gone.toml"), invalid_config, "gone.toml",
               "No such file");
  EXPECT_ERROR(Config::load(folder.path), invalid_config, "Is a directory");
  EXPECT_ERROR(Config::load("/dev/zero"), invalid_config, "1 MiB");
  EXPECT_ERROR(Config::load(folder.write("wide.toml", std::string("\xff\xfes\0", 4))),
               invalid_config, "wide.toml:1:1", "UTF-16");
  EXPECT_ERROR(Config::parse(std::string("s\0e\0", 4)), invalid_config, "UTF-16");
  const Variable named("BACKPLANE_CONFIG", folder.path / "gone.toml");
  EXPECT_ERROR(Config::load(), invalid_config, "gone.toml", "BACKPLANE_CONFIG");
}

TEST(Config, LimitsDepthButNotDotsInText) {
  std::string dotted = "a";
  for (int i = 0; i < 100000; ++i) dotted += ".a";
  for (const std::string& text :
       {dotted + " = 1", "[" + dotted + "]", "a = " + std::string(100000, '['),
        "x = '''a''''\n" + dotted + " = 1"}) {
    EXPECT_ERROR(Config::parse(text), invalid_config, "32 levels");
  }
  EXPECT_NO_THROW(Config::parse("# " + dotted + "\nrequire.name = \"\\\"" + dotted +
                                "\"\nrequire.uuid = '''\n" + dotted + "'''"));
}

TEST(Config, LaterFilesOverrideKeyByKeyAndDenyAddsUp) {
  const TempFolder folder;
  const auto site = folder.write(
      "site/backplane/config.toml",
      "seed = 1\nop_fallback = 'error'\nplugins.deny = ['a']\nbackend.cpu.threads = 7");
  folder.write("lesser/backplane/config.toml", "backend.cpu.threads = 9");
  const auto user = folder.write("user/backplane/config.toml",
                                 "seed = 2\nop_fallback = 'allow'\nplugins.deny = ['B']");
  const auto app = folder.write("app/app.toml", "seed = 3\nplugins.paths = ['plugins']");
  const Variable dirs("XDG_CONFIG_DIRS",
                      (folder.path / "site").native() + ":" + (folder.path / "lesser").native());
  const Variable home("XDG_CONFIG_HOME", folder.path / "user");
  const Variable named("BACKPLANE_CONFIG", folder.write("named.toml", "seed = 4"));

  const Registry registry(Config::load(app));
  const Explanation explanation = registry.explain("cpu");
  EXPECT_EQ(setting(explanation, "seed"), "3 from " + app.native() + ":1:1");
  EXPECT_EQ(setting(explanation, "op_fallback"), "allow from " + user.native() + ":2:1");
  EXPECT_EQ(setting(explanation, "backend.cpu.threads"), "7 from " + site.native() + ":4:13");
  EXPECT_THAT(setting(explanation, "plugins.deny"), ::testing::StartsWith("a, b from"));
  EXPECT_EQ(registry.search_path().front(), folder.path / "app/plugins");
  EXPECT_EQ(Registry().explain("cpu").selected->seed, 4);
}

TEST(Config, TheArgumentBeatsTheProfileTheVariableAndTheFile) {
  const Registry registry = toy_registry(
      "device = 'toy:0'\nseed = 5\nbackend.toy.devices = 4\n[profile.own]\ndevice = "
      "'toy:2'\n[profile.other]\nseed = 6");
  EXPECT_EQ(setting(registry.explain(), "device"), "toy:0 from app.toml:2:1");
  const Variable device("BACKPLANE_DEVICE", "toy:1");
  EXPECT_EQ(setting(registry.explain(), "device"), "toy:1 from BACKPLANE_DEVICE");
  EXPECT_EQ(registry.open_profile("other").id(), "toy:1");
  EXPECT_EQ(registry.open_profile("other").seed(), 6);
  EXPECT_EQ(registry.open_profile("own").id(), "toy:2");
  EXPECT_EQ(registry.open_profile("own").seed(), 5);
  EXPECT_EQ(registry.open("toy:3", "own").id(), "toy:3");
  EXPECT_ERROR(registry.open_profile("onw"), invalid_config, "\"onw\"", "other, own");
}

TEST(Config, OptionsInCodeAreCheckedAndBeatTheFile) {
  const Registry registry = toy_registry("seed = 1\n[backend.toy]\nmemory = '1M'\nqueues = 5");
  const Device device =
      registry.open({.backend = "toy", .seed = 9, .options = {{"memory", "2 MiB"}}});
  EXPECT_EQ(device.info().memory_total, 2 << 20);
  EXPECT_EQ(device.info().queue_count, 5);
  EXPECT_EQ(setting(device.explanation(), "seed"), "9 from the argument");
  EXPECT_ERROR(registry.open({.backend = "toy", .options = {{"splits", "yes"}}}), invalid_config,
               "true or false");
  EXPECT_ERROR(registry.open({.backend = "toy", .options = {{"queue", "1"}}}), invalid_config,
               "\"queues\"");
}

TEST(Config, ATableForABackendThatIsNotInstalledWarnsOnce) {
  const LogCapture log;
  const Registry registry = toy_registry("[backend.tyo]\nanything = 1\nelse = 2");
  registry.open("cpu");
  registry.open("cpu");
  EXPECT_THAT(log.lines, ElementsAre(AllOf(HasSubstr("app.toml:3:1"), HasSubstr("[backend.tyo]"),
                                           HasSubstr("toy"))));
}

TEST(Config, ADrawnSeedCanBeReadBackToRepeatARun) {
  const auto draw = [](const Device& device) {
    const Tensor x = device.stream().empty({4});
    ops::random_uniform(device.stream(), x);
    return device.stream().download<float>(x);
  };
  const Device first = open("cpu");
  EXPECT_NE(open("cpu").seed(), first.seed());
  EXPECT_EQ(draw(toy_registry("seed = " + std::to_string(first.seed())).open("cpu")), draw(first));
}

}  // namespace
}  // namespace backplane::test
