#include <cstring>
#include <thread>

#include "toys.hpp"

namespace backplane::test {
namespace {

namespace fs = std::filesystem;

Registry with_folders(const std::vector<fs::path>& folders, const std::string& more = "") {
  std::string list;
  for (const fs::path& folder : folders) list += "'" + folder.native() + "',";
  return Registry(Config::parse("plugins.paths = [" + list + "]\n" + more));
}

Registry with_test_plugins(const std::string& more = "") {
  return with_folders({BACKPLANE_TEST_PLUGIN_DIR}, more);
}

void expect_round_trip(const Device& device) {
  EXPECT_THAT(device.stream().download<float>(upload(device.stream(), {1, 2})), ElementsAre(1, 2));
}

TEST(Loading, ABrokenFileGivesItsPathAndTheRealCause) {
  const Registry registry = with_test_plugins();
  EXPECT_ERROR(registry.open("orphan"), unavailable, test_plugin("orphan"),
               "libvanished_helper.so");
  EXPECT_ERROR(registry.open("unresolved"), unavailable, test_plugin("unresolved"),
               "helper_function");
  EXPECT_ERROR(registry.open("noentry"), unavailable, test_plugin("noentry"),
               "backplane_plugin_entry");
  EXPECT_ERROR(registry.open("future"), unavailable, test_plugin("future"), "ABI 2.1", "ABI 1.1");

  const TempFolder folder;
  const fs::path empty = folder.write("libbackplane_empty.so", "");
  fs::create_symlink("gone", folder.path / "libbackplane_dangling.so");
  fs::copy(test_plugin("toy"), folder.path / "libbackplane_renamed.so");
  EXPECT_ERROR(with_folders({folder.path}).open("empty"), unavailable, empty, "too short");
  EXPECT_ERROR(with_folders({folder.path}).open("dangling"), unavailable,
               "libbackplane_dangling.so", "No such file");
  EXPECT_ERROR(with_folders({folder.path}).open("renamed"), unavailable, "libbackplane_toy.so");
  EXPECT_ERROR(Registry().load(empty), unusable, empty, "too short");
}

// The plugin `trap` kills any process that loads it.

TEST(Loading, OpeningTheCpuRunsNoOtherPlugin) {
  const LogCapture log(LogLevel::debug);
  EXPECT_EQ(with_test_plugins().open("cpu,trap").id(), "cpu:0");
  EXPECT_THAT(log.lines, Not(Contains(HasSubstr("cuda"))));
}

TEST(Loading, ADeniedPluginNeverRuns) {
  Registry registry = with_test_plugins("plugins.deny = ['Trap']");
  EXPECT_EQ(registry.backend("trap").status, BackendStatus::denied);
  EXPECT_ERROR(registry.open("trap"), unavailable, "plugins.deny at config:2:");
  EXPECT_ERROR(registry.load(test_plugin("trap")), unavailable, "plugins.deny");
}

TEST(Loading, TheFirstOfANameWinsAndTheOtherNeverRuns) {
  const TempFolder first;
  const TempFolder second;
  fs::copy(test_plugin("toy"), first.path);
  fs::copy(test_plugin("trap"), second.path / "libbackplane_toy.so");
  const Variable path("BACKPLANE_PLUGIN_PATH", second.path);
  const Registry registry =
      with_folders({first.path, first.path / "."}, "plugins.deny = ['cuda', 'opencl']");
  expect_round_trip(registry.open("toy"));
  const std::vector<BackendInfo> backends = registry.backends();
  EXPECT_EQ(backends.back().status, BackendStatus::shadowed);
  EXPECT_EQ(backends.back().path, second.path / "libbackplane_toy.so");
  EXPECT_THAT(backends.back().reason, HasSubstr(first.path.native()));
  EXPECT_EQ(backends[backends.size() - 2].status, BackendStatus::ok);
}

TEST(Loading, TheWorkingDirectoryIsNeverSearched) {
  const TempFolder folder;
  fs::copy(test_plugin("trap"), folder.path / "libbackplane_cpu.so");
  folder.write("backplane/config.toml", "not toml");
  const fs::path before = fs::current_path();
  fs::current_path(folder.path);
  const Variable path("BACKPLANE_PLUGIN_PATH", ":/nonexistent::");
  const Variable dirs("XDG_CONFIG_DIRS", ".:");
  EXPECT_EQ(Registry().open("cpu").id(), "cpu:0");
  fs::current_path(before);
}

TEST(Loading, AMissingBackendListsTheFoldersSearched) {
  const Registry registry = with_folders({"/nonexistent/plugins"});
  EXPECT_ERROR(registry.open("cpo"), unavailable, "libbackplane_cpo.so", "/nonexistent/plugins",
               registry.search_path().back(), "did you mean \"cpu\"");
}

TEST(Loading, TheHostsFoldersComeBetweenTheUsersAndBackplanesOwn) {
  const Variable path("BACKPLANE_PLUGIN_PATH", "/nonexistent/user");
  const Registry registry(Config::parse("[profile.p]"), {BACKPLANE_TEST_PLUGIN_DIR});
  for (const char* profile : {"", "p"}) {
    EXPECT_THAT(registry.search_path(profile),
                ElementsAre("/nonexistent/user", fs::canonical(BACKPLANE_TEST_PLUGIN_DIR),
                            Registry(Config()).search_path().back()));
  }
  EXPECT_EQ(registry.open("toy").id(), "toy:0");
  EXPECT_ERROR(Registry(Config(), {""}), invalid_argument, "empty path");
}

/// A table that has exactly `size` bytes, so that AddressSanitizer sees a read past them.
const bp_backend& table_of_size(std::size_t size) {
  static auto* const kept = new std::vector<std::vector<std::byte>>;
  bp_backend whole = sdk::backend_table<MinimalBackend>("minimal");
  whole.struct_size = size;
  whole.abi_minor = size > sizeof(whole) ? 7 : 0;
  auto& bytes = kept->emplace_back(size, std::byte{0x55});
  std::memcpy(bytes.data(), &whole, std::min(size, sizeof(whole)));
  return *reinterpret_cast<const bp_backend*>(bytes.data());
}

TEST(Loading, ShorterAndLongerTablesLoad) {
  for (const std::size_t size : {offsetof(bp_backend, queue_create), sizeof(bp_backend) + 64}) {
    Registry registry;
    expect_round_trip(registry.open(registry.add(table_of_size(size))));
  }
  EXPECT_ERROR(Registry().add(table_of_size(offsetof(bp_backend, deallocate))), unusable,
               "lacks deallocate, copy");
}

TEST(Loading, HalfAGroupOfCallsIsRefusedByName) {
  static bp_backend table = sdk::backend_table<ToyBackend>("toy");
  table.fence_query = nullptr;
  EXPECT_ERROR(Registry().add(table), unusable, "lacks fence_query", "queue_create");
}

TEST(Loading, PluginsOfOtherToolchainsWorkAndKeepTheirOwnFunctions) {
  const Registry registry = with_test_plugins();
  for (const std::string name : {"clang", "lively", "oldstrings"}) {
    if (!fs::exists(test_plugin(name))) continue;  // Without clang++.
    const Device device = registry.open(name);
    EXPECT_EQ(device.info().name, name);
    expect_round_trip(device);
    EXPECT_ERROR(device.stream().allocate(2 << 20), out_of_memory, "too much for " + name);
  }
}

TEST(Loading, APluginOutlivesItsRegistryAndItsHostsThreads) {
  std::promise<void> used;
  std::promise<void> registry_gone;
  std::optional registry = with_test_plugins();
  std::thread host([&] {
    expect_round_trip(registry->open("lively"));
    used.set_value();
    registry_gone.get_future().wait();
  });
  used.get_future().wait();
  registry.reset();
  registry_gone.set_value();
  host.join();
}

TEST(Loading, ThreadsThatOpenASlowBackendTogetherStartItOnce) {
  const LogCapture log(LogLevel::info);
  const Registry registry = with_test_plugins();
  run_on_threads(16, [&](int) { expect_round_trip(registry.open("lively")); });
  EXPECT_EQ(std::count(log.lines.begin(), log.lines.end(), "starting\\n\\x1b[2J{} %s"), 1);
}

}  // namespace
}  // namespace backplane::test
