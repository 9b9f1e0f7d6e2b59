#include <fstream>
#include <nlohmann/json.hpp>

#include "toys.hpp"

namespace backplane::test {
namespace {

using Json = nlohmann::json;

class Trace : public ::testing::Test {
 protected:
  Registry registry() const {
    return toy_registry("op_fallback = 'allow'\ntrace = '" + file.native() + "'");
  }

  /// The events that have those fields.
  std::vector<Json> events(const Json& fields) const {
    std::vector<Json> found;
    for (const Json& event : Json::parse(std::ifstream(file))) {
      Json patched = event;
      patched.merge_patch(fields);
      if (patched == event) found.push_back(event);
    }
    return found;
  }
  /// A command, or a range in the form of one.
  Json slice(const std::string& name) const {
    std::vector<Json> found = events({{"ph", "X"}, {"name", name}});
    for (Json range : events({{"ph", "b"}, {"name", name}})) {
      range["dur"] = start(events({{"ph", "e"}, {"id", range["id"]}}).at(0)) - start(range);
      found.push_back(range);
    }
    EXPECT_EQ(found.size(), 1U) << name;
    return found.at(0);
  }
  static double start(const Json& event) { return event["ts"]; }
  static double end(const Json& event) { return start(event) + event["dur"].get<double>(); }

  const TempFolder folder;
  const std::filesystem::path file = folder.path / "trace.json";
};

TEST_F(Trace, HasATrackForEachStreamWithWorkWhereItRanAndRangesRoundIt) {
  const Device device = registry().open("cpu");
  const Stream first = device.stream(0);
  const Stream second = device.stream(7);
  const Tensor x = upload(first, {1, 2});
  Gate gate(second);
  {
    const TraceRange on_host(device, "queueing");
    const TraceRange on_stream(second, "step");
    ops::exp(second, x, x);
    ops::neg(second, x, x);
  }
  first.wait(second.record());
  ops::abs(first, x, x);
  gate.open();
  device.synchronize();

  const Json step = slice("step");
  constexpr double rounding = 0.01;
  EXPECT_LE(end(slice("queueing")), start(step));
  EXPECT_LE(start(step), start(slice("exp")));
  EXPECT_LE(end(slice("exp")), start(slice("neg")) + rounding);
  EXPECT_LE(end(slice("neg")), end(step) + rounding);
  EXPECT_LE(end(step), start(slice("abs")) + rounding);
  EXPECT_EQ(slice("wait for cpu:0 stream 7")["tid"], slice("abs")["tid"]);
  EXPECT_EQ(slice("upload")["args"]["bytes"], 8);
  EXPECT_EQ(events({{"name", "thread_name"}, {"tid", step["tid"]}}).at(0)["args"]["name"],
            "cpu:0 stream 7");
  EXPECT_NE(step["tid"], slice("abs")["tid"]);
}

TEST_F(Trace, ShowsFallbacksFailuresAndMemoryOfSeveralDevicesOnceTheyClose) {
  {
    const Stream stream = registry().open("toy").stream();
    const Tensor x = upload(stream, {-13});
    stream.allocate(1000);
    ops::neg(stream, x, x);
    const Tensor zero = upload(stream, {0});
    ops::div(stream, x, x, zero);
    EXPECT_ERROR(stream.synchronize(), failed, "13 by 0");
    stream.copy(x.memory(), zero.memory());
  }
  EXPECT_EQ(slice("neg on the CPU")["cat"], "fallback");
  EXPECT_THAT(slice("div")["args"]["failure"].get<std::string>(), HasSubstr("13 by 0"));
  EXPECT_EQ(slice("copy")["args"]["timing"], "submission");
  EXPECT_EQ(events({{"name", "process_name"}}).size(), 2U);
  std::vector<int> live;
  for (const Json& event : events({{"name", "memory"}, {"pid", slice("div")["pid"]}}))
    live.push_back(event["args"]["live"]);
  EXPECT_THAT(std::vector(live.begin(), live.begin() + 3), ElementsAre(128, 128 + 1024, 128));
  EXPECT_EQ(live.back(), 0);
}

TEST_F(Trace, CommandsOfThreadsThatShareAStreamDoNotOverlap) {
  const Stream stream = registry().open("cpu").stream(1);
  run_on_threads(3, [&](int) {
    const Buffer buffer = stream.allocate(8);
    for (int i = 0; i < 1000; ++i) stream.memset(buffer, 0);
  });
  stream.synchronize();
  const std::vector<Json> slices = events({{"name", "memset"}});
  ASSERT_EQ(slices.size(), 3000U);
  for (std::size_t i = 1; i < slices.size(); ++i)
    ASSERT_LE(end(slices[i - 1]), start(slices[i]) + 0.01);
}

TEST_F(Trace, RangesThatCrossAreAsyncEventsWhichPerfettoKeeps) {
  {
    const Stream stream = registry().open("cpu").stream(1);
    std::optional<TraceRange> first(std::in_place, stream, "first");
    const TraceRange second(stream, "second");
    first.reset();
  }
  for (const char* name : {"first", "second"}) {
    EXPECT_THAT(events({{"ph", "X"}, {"name", name}}), IsEmpty());
    EXPECT_GE(slice(name)["dur"], 0);
  }
  EXPECT_LE(end(slice("first")), end(slice("second")) + 0.01);
}

TEST_F(Trace, NamesStayText) {
  const Device device = registry().open("cpu");
  const std::string name = "\"}, {\\\n\x1b</script>\xc3\xa9";
  device.set_label(name);
  { const TraceRange range(device.stream(), name + "\xff"); }
  device.synchronize();
  EXPECT_EQ(slice(name + "\xef\xbf\xbd")["cat"], "range");
  EXPECT_THAT(events({{"name", "process_name"}}).back()["args"]["name"].get<std::string>(),
              HasSubstr(name));
}

TEST_F(Trace, IsWrittenAsItGoesEvenIfTheHostNeverWaits) {
  for (const char* backend : {"cpu", "toy"}) {
    const Stream stream = registry().open(backend).stream();
    const Buffer from = stream.allocate(8);
    const Buffer to = stream.allocate(8);
    const std::size_t before = events({{"name", "copy"}}).size();
    for (int i = 0; i < 6000; ++i) stream.copy(to, from);
    EXPECT_GT(events({{"name", "copy"}}).size() - before, 3000U) << backend;
  }
  EXPECT_EQ(events({{"name", "copy"}}).size(), 12000U);
}

TEST_F(Trace, IsWholeAfterAnExitWithWorkQueued) {
  GTEST_FLAG_SET(death_test_style, "fast");  // The child writes to this test's folder.
  const auto host = [&] {
    static const Stream stream = registry().open("toy").stream();
    stream.copy(stream.allocate(8), stream.allocate(8));
    std::exit(0);
  };
  EXPECT_EXIT(host(), ::testing::ExitedWithCode(0), "");
  EXPECT_EQ(slice("copy")["args"]["bytes"], 8);
}

TEST_F(Trace, ItsPathComesFromTheConfigOrTheVariableAndMustBeWritable) {
  const auto config = folder.write("app/app.toml", "trace = 'out.json'");
  Registry(Config::load(config)).explain("cpu");
  EXPECT_FALSE(std::filesystem::exists(folder.path / "app/out.json"));
  Registry(Config::load(config)).open("cpu");
  EXPECT_TRUE(Json::parse(std::ifstream(folder.path / "app/out.json")).is_array());
  const Variable variable("BACKPLANE_TRACE", "/nonexistent/trace.json");
  EXPECT_ERROR(Registry(Config::load(config)).open("cpu"), invalid_config, "BACKPLANE_TRACE",
               "/nonexistent/trace.json", "No such file");
}

}  // namespace
}  // namespace backplane::test
