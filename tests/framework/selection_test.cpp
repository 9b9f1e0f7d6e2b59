#include "toys.hpp"

namespace backplane::test {
namespace {

std::string reason_for(const Explanation& explanation, const std::string& device) {
  for (const auto& candidate : explanation.candidates) {
    if (candidate.device == device) return candidate.reason;
  }
  return "not a candidate";
}

TEST(Selection, RefusesASelectorThatDoesNotParseWhole) {
  for (const std::string text : {"cpu:0x", "cpu:", ":0", "cpu:-1", "cpu:+1", "cpu:0:0", "cpu,",
                                 "cpu cuda", "auto:0", "cpu:99999999999", " "}) {
    EXPECT_ERROR(open(text), invalid_config, "\"" + text + "\"");
  }
  const Variable device("BACKPLANE_DEVICE", "cpu:x");
  EXPECT_ERROR(open(), invalid_config, "BACKPLANE_DEVICE", "\"cpu:x\"");
}

TEST(Selection, AnOptionParsesAndPrints) {
  EXPECT_EQ(to_string(DeviceOption::parse(" CUDA : 1 ")), "cuda:1");
  EXPECT_EQ(to_string(DeviceOption::parse("cpu")), "cpu:0");
  EXPECT_ERROR(DeviceOption::parse("cuda,cpu"), invalid_config, "one device");
}

TEST(Selection, ASingleNameWorksOrIsAnError) {
  const std::string none = "backend.toy.devices = 0\n";
  EXPECT_ERROR(toy_registry(none).open("toy:0"), unavailable,
               "cannot open \"toy:0\": it found no device", "Available: cpu:0", "\"toy:0,cpu\"");
  EXPECT_ERROR(toy_registry(none + "device = 'toy:0'").open(), unavailable, "(from app.toml:3:1)",
               "no device");
  EXPECT_ERROR(toy_registry().open("toy:1"), unavailable, "only toy:0");
  const Variable device("BACKPLANE_DEVICE", "toy:0");
  EXPECT_ERROR(toy_registry(none).open(), unavailable, "(from BACKPLANE_DEVICE)", "no device");
}

TEST(Selection, CudaWithoutAGpuIsAnErrorWhereverItIsAskedFor) {
  const Variable hidden("CUDA_VISIBLE_DEVICES", "");
  const Registry registry;
  const Device fallback = registry.open("cuda,cpu");
  EXPECT_EQ(fallback.id(), "cpu:0");
  const std::string reason = reason_for(fallback.explanation(), "cuda");
  EXPECT_THAT(reason, ::testing::ContainsRegex("driver|device|libcuda|libbackplane_cuda"));
  EXPECT_ERROR(registry.open("cuda:0"), unavailable, "\"cuda:0\"", reason);
  EXPECT_ERROR(Registry(Config::parse("device = 'cuda:0'")).open(), unavailable, "config:1:1",
               reason);
  const Variable device("BACKPLANE_DEVICE", "cuda:0");
  EXPECT_ERROR(Registry().open(), unavailable, "BACKPLANE_DEVICE", reason);
}

TEST(Selection, AListGivesTheFirstThatWorksAndCanSayWhy) {
  const LogCapture log;
  const Device device = toy_registry("backend.toy.devices = 0").open("toy,cpu,minimal");
  EXPECT_EQ(device.id(), "cpu:0");
  EXPECT_EQ(reason_for(device.explanation(), "toy"), "it found no device");
  EXPECT_THAT(reason_for(device.explanation(), "minimal"), HasSubstr("cpu:0 comes first"));
  EXPECT_THAT(to_string(device.explanation()), HasSubstr("toy: it found no device\n"));
  EXPECT_THAT(log.lines, IsEmpty());
}

TEST(Selection, PassingOverWhatIsBrokenUnknownOrUnusableWarns) {
  for (const auto& [fault, words] : std::vector<std::pair<std::string, std::string>>{
           {"throws", "the toy threw\\nup"}, {"unusable", "too old"}, {"open", "jammed"}}) {
    const LogCapture log;
    EXPECT_EQ(toy_registry("backend.toy.fault = '" + fault + "'").open("cdua,toy,cpu").id(),
              "cpu:0");
    EXPECT_THAT(log.lines, ElementsAre(HasSubstr("cdua: no such backend"), HasSubstr(words)));
  }
}

TEST(Selection, EachFailingBackendHasItsOwnStatusBesideAWorkingCpu) {
  std::map<std::string, BackendInfo> found;
  for (const BackendInfo& info :
       toy_registry("backend.toy.fault = 'throws'\nbackend.minimal.devices = 0").backends())
    found[info.name] = info;
  EXPECT_EQ(found["cpu"].status, BackendStatus::ok);
  EXPECT_EQ(found["toy"].status, BackendStatus::broken);
  EXPECT_THAT(found["toy"].reason, HasSubstr("the toy threw"));
  EXPECT_EQ(found["minimal"].status, BackendStatus::unavailable);
  EXPECT_EQ(found["minimal"].reason, "it found no device");
}

TEST(Selection, AutoTakesARealAcceleratorOrElseTheCpu) {
  const Explanation simulated = toy_registry().explain();
  EXPECT_EQ(to_string(*simulated.selected), "cpu:0");
  EXPECT_THAT(reason_for(simulated, "toy:0"), HasSubstr("simulated"));
  const std::string real = "[backend.toy]\nsimulated = false\n";
  EXPECT_EQ(toy_registry(real).open().id(), "toy:0");
  EXPECT_EQ(toy_registry(real + "kind = 'cpu'").open().id(), "cpu:0");
  EXPECT_EQ(toy_registry(real + "kind = 'gpu'\n[backend.minimal]\nsimulated = false").open().id(),
            "toy:0");
}

TEST(Selection, GpuCountsEachBackendsGpusOnce) {
  const Registry registry =
      toy_registry("[backend.minimal]\nkind = 'gpu'\n[backend.toy]\nkind = 'gpu'\ndevices = 2");
  EXPECT_EQ(registry.open("gpu").id(), "minimal:0");
  EXPECT_EQ(registry.open("GPU:1").id(), "toy:1");
  EXPECT_ERROR(registry.open("gpu:2"), unavailable, "only gpu:0 to gpu:1",
               "same device as minimal:0");
  EXPECT_ERROR(toy_registry().open("gpu"), unavailable, "no backend has a usable GPU");
}

TEST(Selection, ByTypeOfMemory) {
  EXPECT_EQ(toy_registry().open(DeviceType::CPU).id(), "cpu:0");
  EXPECT_EQ(toy_registry().open(DeviceType::Custom).id(), "minimal:0");
  EXPECT_ERROR(toy_registry().open(DeviceType::Metal), unavailable, "Metal");
}

TEST(Selection, LocalRankComesFromTheLauncherModuloTheDevices) {
  const Registry registry = toy_registry("backend.toy.devices = 3");
  const auto chosen = [&] { return registry.explain("toy:local_rank").selected->index; };
  EXPECT_EQ(chosen(), 0);
  const Variable slurm("SLURM_LOCALID", "1");
  EXPECT_EQ(chosen(), 1);
  const Variable mpi("OMPI_COMM_WORLD_LOCAL_RANK", "2");
  EXPECT_EQ(chosen(), 2);
  const Variable torch("LOCAL_RANK", "4");
  EXPECT_EQ(chosen(), 1);
  const Variable wrong("LOCAL_RANK", "one");
  EXPECT_ERROR(chosen(), invalid_config, "LOCAL_RANK", "\"one\"");
}

TEST(Selection, DevicesThatFallShortArePassedOver) {
  const auto explain = [](const std::string& requirement) {
    return toy_registry("backend.toy.devices = 3\n[require]\n" + requirement).explain("toy,cpu");
  };
  EXPECT_EQ(to_string(*explain("min_memory = '2 GiB'").selected), "toy:1");
  EXPECT_EQ(reason_for(explain("min_memory = '2 GiB'"), "toy:0"),
            "it has 1 GiB of memory, and require.min_memory at app.toml:4:1 asks for 2 GiB");
  EXPECT_EQ(to_string(*explain("name = 'mark 2'").selected), "toy:2");
  EXPECT_EQ(to_string(*explain("uuid = 'ABCD0001'").selected), "toy:1");
  EXPECT_EQ(to_string(*explain("min_memory = '1000 TiB'").selected), "cpu:0");
}

TEST(Selection, ExplainingOpensNothing) {
  EXPECT_EQ(to_string(*toy_registry("backend.toy.fault = 'open'").explain("toy").selected),
            "toy:0");
}

}  // namespace
}  // namespace backplane::test
