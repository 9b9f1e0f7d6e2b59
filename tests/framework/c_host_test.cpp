// <backplane/host.h>. tests/python/c_dlpack_test.py tries its DLPack beside NumPy's.
#include <backplane/host.h>
#include <backplane/ops.h>

#include <deque>

#include "toys.hpp"

namespace backplane::test {
namespace {

constexpr bp_dtype c_f32{BP_FLOAT, 32, 1}, c_i64{BP_INT, 64, 1};

class CHost : public testing::Test {
 protected:
  void SetUp() override { open("cpu", ""); }
  void TearDown() override {
    // The device goes first: any order will do.
    for (auto& release : releases_) release();
  }

  void open(const char* selector, const std::string& config) {
    const bp_open_options options{sizeof(options), nullptr, config.c_str(), nullptr};
    ok(bp_open(selector, &options, &device, &error));
    ok(bp_device_stream(device, 0, &stream, &error));
    own(device, bp_device_release);
    own(stream, bp_stream_release);
  }
  void open_toy() {
    open("toy", "op_fallback = 'allow'\nplugins.paths = ['" BACKPLANE_TEST_PLUGIN_DIR "']");
  }

  void ok(bp_code code) const {
    if (code != BP_OK) throw std::runtime_error(error.message);
  }
  void expect_code(bp_code got, bp_code wanted, const std::string& words) {
    EXPECT_EQ(got, wanted) << words << ": " << error.message;
    EXPECT_THAT(error.message, HasSubstr(words));
    error.message[0] = '\0';
  }
  template <class Handle>
  Handle own(Handle handle, void (*release)(Handle)) {
    releases_.emplace_back([=] { release(handle); });
    return handle;
  }

  template <class T = float>
  bp_tensor tensor(const std::vector<std::int64_t>& shape, const std::vector<T>& values = {}) {
    bp_tensor made = nullptr;
    ok(bp_tensor_empty(stream, std::is_same_v<T, float> ? c_f32 : c_i64,
                       static_cast<int>(shape.size()), shape.data(), &made, &error));
    own(made, bp_tensor_release);
    if (!values.empty())
      ok(bp_upload(stream, made, values.data(), values.size() * sizeof(T), &error));
    return made;
  }
  std::vector<float> values(bp_tensor of, std::size_t count) {
    std::vector<float> result(count);
    ok(bp_download(stream, result.data(), count * sizeof(float), of, &error));
    return result;
  }

  bp_code run(const char* op, const std::vector<bp_tensor>& outputs,
              const std::vector<bp_tensor>& inputs, const std::vector<double>& numbers = {},
              const ops::Attributes& named = {}, bp_program program = nullptr) {
    std::vector<bp_scalar> scalars;
    scalars.reserve(numbers.size());
    for (const double number : numbers) scalars.push_back({BP_SCALAR_F64, {.f64 = number}});
    std::deque<bp_attribute> attributes;
    std::vector<const bp_attribute*> list;
    for (const auto& [name, given] : named)
      list.push_back(&attributes.emplace_back(
          bp_attribute{sizeof(bp_attribute), name.c_str(), given.data(), given.size()}));
    const bp_call call{sizeof(call),   op,
                       outputs.data(), outputs.size(),
                       inputs.data(),  inputs.size(),
                       scalars.data(), scalars.size(),
                       list.data(),    list.size(),
                       program};
    return bp_run(stream, &call, &error);
  }

  bp_error error{sizeof(bp_error), {}};
  bp_device device = nullptr;
  bp_stream stream = nullptr;

 private:
  std::vector<std::function<void()>> releases_;
};

TEST_F(CHost, OpensByConfigAndDescribesTheDevice) {
  const TempFolder folder;
  const std::string file = folder.write(
      "app.toml", "plugins.paths = ['" BACKPLANE_TEST_PLUGIN_DIR "']\n[profile.p]\ndevice = 'toy'");
  bp_open_options options{sizeof(options), file.c_str(), nullptr, "p"};
  bp_device toy = nullptr;
  ok(bp_open(nullptr, &options, &toy, &error));
  const char* id = nullptr;
  ok(bp_device_id(own(toy, bp_device_release), &id, &error));
  EXPECT_STREQ(id, "toy:0");

  bp_device_info info{};
  info.struct_size = sizeof(info);
  ok(bp_device_describe(device, &info, &error));
  const DeviceInfo expected = backplane::open("cpu").info();
  EXPECT_EQ(info.name, expected.name);
  EXPECT_TRUE((info.flags & BP_DEVICE_HOST_ADDRESSABLE) != 0);
  ASSERT_EQ(info.property_count, expected.properties.size());
  EXPECT_EQ(info.properties[0].value, expected.properties[0].second);

  options.config_text = "";
  expect_code(bp_open("cpu", &options, &toy, &error), BP_INVALID_ARGUMENT, "not both");
  options = {sizeof(options), nullptr, "devise = 1", nullptr};
  expect_code(bp_open("cpu", &options, &toy, &error), BP_INVALID_CONFIG, "devise");
  expect_code(bp_open("nope", nullptr, &toy, &error), BP_UNAVAILABLE, "nope");
}

TEST_F(CHost, RunsOpsByNameOnViews) {
  bp_tensor x = tensor<float>({2, 3}, {1, 2, 3, 4, 5, 6});
  bp_layout layout{sizeof(layout), c_f32, 2, {2, 2}, {1, 3}};
  bp_tensor corner = nullptr;
  ok(bp_tensor_view(x, &layout, sizeof(float), &corner, &error));
  EXPECT_THAT(values(own(corner, bp_tensor_release), 4), ElementsAre(2, 5, 3, 6));
  layout = {sizeof(layout), {}, 0, {}, {}};
  ok(bp_tensor_layout(corner, &layout, &error));
  EXPECT_THAT(std::span(layout.strides, layout.rank), ElementsAre(1, 3));

  bp_tensor sums = tensor({2});
  ok(run(BP_OP_SUM, {sums}, {corner}, {}, {{"axes", {1}}}));
  ok(run(BP_OP_AXPBY, {sums}, {sums, sums}, {10}));
  EXPECT_THAT(values(sums, 2), ElementsAre(77, 99));

  bp_tensor constant = nullptr;
  ok(bp_tensor_constant(stream, sums, &constant, &error));
  expect_code(run("neg", {sums}, {own(constant, bp_tensor_release)}), BP_INVALID_ARGUMENT,
              "constant");
  expect_code(run("mutmul", {x}, {}), BP_UNSUPPORTED, "did you mean \"matmul\"");
  expect_code(run("acme.fft", {x}, {}), BP_UNSUPPORTED, "acme.fft");
  expect_code(run("sum", {x}, {x}, {}, {{"axis", {1}}}), BP_INVALID_ARGUMENT, "\"axes\"");
  expect_code(run("add", {x}, {x}), BP_INVALID_ARGUMENT, "b is an empty handle");
  for (const std::uint64_t offset : {std::uint64_t{8}, ~std::uint64_t{3}})
    EXPECT_EQ(bp_tensor_view(corner, &layout, offset, &constant, &error), BP_INVALID_ARGUMENT);
}

TEST_F(CHost, RunsPrograms) {
  // table[index] * (scale + 1), and its sum.
  const std::int32_t load[] = {0, 1}, add[] = {2, 4}, multiply[] = {3, 5};
  std::vector<bp_step> steps{{"load", load, 2, {}},
                             {"number", nullptr, 0, {BP_SCALAR_I64, {1}}},
                             {"add", add, 2, {}},
                             {"multiply", multiply, 2, {}}};
  bp_program program = nullptr;
  const std::int32_t result = 6;
  const auto create = [&] {
    return bp_program_create(3, steps.data(), steps.size(), &result, 1, &program, &error);
  };
  ok(create());
  own(program, bp_program_release);
  bp_tensor table = tensor<float>({3}, {1, 2, 4}), out = tensor({2}), total = tensor({});
  bp_tensor indices = tensor<std::int64_t>({2}, {2, 0});
  ok(run("map", {out}, {table, indices, nullptr}, {0.5}, {}, program));
  EXPECT_THAT(values(out, 2), ElementsAre(6, 1.5));
  ok(run("reduce", {total}, {table, indices, nullptr}, {1}, {{"kind", {BP_REDUCE_SUM}}}, program));
  EXPECT_THAT(values(total, 1), ElementsAre(10));
  ok(run("reduce", {total}, {table}, {}, {{"kind", {BP_REDUCE_MAX}}}));
  EXPECT_THAT(values(total, 1), ElementsAre(4));

  ok(run("map", {out}, {table, tensor<std::int64_t>({2}, {0, 3}), nullptr}, {0}, {}, program));
  expect_code(bp_stream_synchronize(stream, &error), BP_INVALID_ARGUMENT, "out of range");
  expect_code(run("map", {out}, {table, indices, nullptr}, {}, {}, program), BP_INVALID_ARGUMENT,
              "1 null inputs");
  expect_code(run("map", {out}, {out}), BP_INVALID_ARGUMENT, "needs a program");
  expect_code(run("neg", {out}, {out}, {}, {}, program), BP_INVALID_ARGUMENT, "takes no program");
  steps[2].arguments = multiply;
  expect_code(create(), BP_INVALID_ARGUMENT, "step 2: there is no value 5");
  steps[1].function = "nombre";
  expect_code(create(), BP_UNSUPPORTED, "step 1");
}

TEST_F(CHost, OrdersStreamsAndDevicesWithEvents) {
  bp_tensor on_cpu = tensor({2});
  bp_stream cpus = stream;
  open_toy();
  bp_pinned pinned = nullptr;
  void* data = nullptr;
  ok(bp_pinned_allocate(device, 16, &pinned, &data, &error));
  const std::span host(static_cast<float*>(data), 4);
  std::ranges::copy(std::array{3.0F, 4.0F, 0.0F, 0.0F}, host.begin());
  bp_tensor x = tensor({2});
  ok(bp_upload_pinned(stream, x, own(pinned, bp_pinned_release), 0, &error));
  ok(run("neg", {x}, {x}));
  bp_event event = nullptr;
  ok(bp_stream_record(stream, 0, &event, &error));
  bp_stream other = nullptr;
  ok(bp_device_stream(device, 1, &other, &error));
  ok(bp_stream_wait(own(other, bp_stream_release), own(event, bp_event_release), &error));
  ok(bp_download_pinned(other, pinned, 8, x, &error));
  ok(bp_device_synchronize(device, &error));
  EXPECT_THAT(host, ElementsAre(3, 4, -3, -4));
  std::int32_t ended = 0;
  std::uint64_t fallbacks = 0;
  ok(bp_event_query(event, &ended, &error));
  ok(bp_device_fallback_count(device, &fallbacks, &error));
  EXPECT_EQ(ended, 1);
  EXPECT_EQ(fallbacks, 1);
  EXPECT_EQ(bp_download_pinned(other, pinned, 12, x, &error), BP_INVALID_ARGUMENT);

  stream = cpus;
  ok(bp_copy(stream, on_cpu, x, &error));
  EXPECT_THAT(values(on_cpu, 2), ElementsAre(-3, -4));
}

/// Calls `function` with each of its pointers null in turn, but for those at the places `optional`.
template <class... Parameters>
void expect_nulls_refused(bp_code (*function)(Parameters...),
                          std::initializer_list<std::size_t> optional,
                          std::type_identity_t<Parameters>... given) {
  for (std::size_t place = 0; place + 1 < sizeof...(given); ++place) {
    std::tuple arguments{given...};
    std::size_t at = 0;
    bool is_pointer = false;
    const auto clear = [&]<class T>(T& argument) {
      if (at++ != place) return;
      is_pointer = std::is_pointer_v<T>;
      argument = {};
    };
    std::apply([&](auto&... each) { (clear(each), ...); }, arguments);
    if (!is_pointer || std::ranges::count(optional, place) > 0) continue;
    EXPECT_EQ(std::apply(function, arguments), BP_INVALID_ARGUMENT)
        << typeid(function).name() << place;
    std::get<bp_error*>(arguments) = nullptr;
    EXPECT_EQ(std::apply(function, arguments), BP_INVALID_ARGUMENT)
        << typeid(function).name() << place;
  }
}

TEST_F(CHost, NullArgumentsGiveCodesAndChangeNoResult) {
  bp_tensor x = tensor({1}), made = nullptr;
  bp_event event = nullptr, new_event = nullptr;
  bp_pinned pinned = nullptr, new_pinned = nullptr;
  void *data = nullptr, *new_data = nullptr;
  ok(bp_stream_record(stream, 1, &event, &error));
  ok(bp_pinned_allocate(device, 4, &pinned, &data, &error));
  own(event, bp_event_release);
  own(pinned, bp_pinned_release);
  bp_stream new_stream = nullptr;
  bp_program program = nullptr;
  DLManagedTensorVersioned* managed = nullptr;
  const char* id = nullptr;
  bp_device_info info{};
  info.struct_size = sizeof(info);
  bp_layout layout{sizeof(layout), c_f32, 0, {}, {}};
  std::uint64_t count = 0;
  std::int32_t zero = 0;
  double seconds = 0;
  const std::int64_t one = 1;
  const bp_step step{"negative", &zero, 1, {}};
  const bp_call call{sizeof(call), "neg", &x, 1, &x, 1, nullptr, 0, nullptr, 0, nullptr};

  expect_nulls_refused(bp_open, {0, 1}, "cpu", nullptr, &device, &error);
  expect_nulls_refused(bp_device_id, {}, device, &id, &error);
  expect_nulls_refused(bp_device_describe, {}, device, &info, &error);
  expect_nulls_refused(bp_device_memory, {}, device, &count, &count, &error);
  expect_nulls_refused(bp_device_trim, {}, device, &error);
  expect_nulls_refused(bp_device_set_seed, {}, device, 1, &error);
  expect_nulls_refused(bp_device_fallback_count, {}, device, &count, &error);
  expect_nulls_refused(bp_device_synchronize, {}, device, &error);
  expect_nulls_refused(bp_device_stream, {}, device, 0, &new_stream, &error);
  expect_nulls_refused(bp_device_wrap_stream, {1}, device, nullptr, &new_stream, &error);
  expect_nulls_refused(bp_stream_synchronize, {}, stream, &error);
  expect_nulls_refused(bp_stream_record, {}, stream, 0, &new_event, &error);
  expect_nulls_refused(bp_stream_wait, {}, stream, event, &error);
  expect_nulls_refused(bp_event_query, {}, event, &zero, &error);
  expect_nulls_refused(bp_event_wait, {}, event, &error);
  expect_nulls_refused(bp_event_elapsed, {}, event, event, &seconds, &error);
  expect_nulls_refused(bp_tensor_empty, {}, stream, c_f32, 1, &one, &made, &error);
  expect_nulls_refused(bp_tensor_layout, {}, x, &layout, &error);
  expect_nulls_refused(bp_tensor_view, {}, x, &layout, 0, &made, &error);
  expect_nulls_refused(bp_tensor_constant, {}, stream, x, &made, &error);
  expect_nulls_refused(bp_pinned_allocate, {}, device, 4, &new_pinned, &new_data, &error);
  expect_nulls_refused(bp_upload, {}, stream, x, data, 4, &error);
  expect_nulls_refused(bp_download, {}, stream, data, 4, x, &error);
  expect_nulls_refused(bp_upload_pinned, {}, stream, x, pinned, 0, &error);
  expect_nulls_refused(bp_download_pinned, {}, stream, pinned, 0, x, &error);
  expect_nulls_refused(bp_copy, {}, stream, x, tensor({1}), &error);
  expect_nulls_refused(bp_program_create, {}, 1, &step, 1, &zero, 1, &program, &error);
  expect_nulls_refused(bp_run, {}, stream, &call, &error);
  expect_nulls_refused(bp_tensor_to_dlpack, {}, stream, x, &managed, &error);
  EXPECT_EQ(bp_tensor_from_dlpack(device, nullptr, &made, &error), BP_INVALID_ARGUMENT);
  EXPECT_THAT((std::vector<const void*>{made, new_event, new_pinned, new_data, new_stream, program,
                                        managed, id, info.name}),
              testing::Each(nullptr));
  EXPECT_EQ(count, 0);

  for (const auto spoil : std::initializer_list<void (*)(bp_call&)>{
           [](bp_call& it) { it.op = nullptr; }, [](bp_call& it) { it.outputs = nullptr; },
           [](bp_call& it) { it.inputs = nullptr; }, [](bp_call& it) { it.scalar_count = 1; },
           [](bp_call& it) { it.attribute_count = 1; }}) {
    bp_call spoilt = call;
    spoil(spoilt);
    expect_code(bp_run(stream, &spoilt, &error), BP_INVALID_ARGUMENT, "is null");
  }
  bp_tensor_release(nullptr);
  bp_abi_version(nullptr, &zero);
  EXPECT_EQ(zero, BP_ABI_MINOR);
}

TEST_F(CHost, ShortArgumentsGiveCodesAndLongerStructsAreUnderstoodOrDeclined) {
  bp_tensor x = tensor<float>({2}, {1, 2});
  float room[2] = {};
  expect_code(bp_download(stream, room, 4, x, &error), BP_INVALID_ARGUMENT, "8 bytes, not 4");
  expect_code(bp_upload(stream, x, room, 7, &error), BP_INVALID_ARGUMENT, "8 bytes, not 7");
  const std::int64_t shape[BP_MAX_RANK + 1] = {-1};
  bp_tensor made = nullptr;
  for (const int rank : {-1, 1, BP_MAX_RANK + 1})
    EXPECT_EQ(bp_tensor_empty(stream, c_f32, rank, shape, &made, &error), BP_INVALID_ARGUMENT);
  expect_code(bp_tensor_empty(stream, {BP_FLOAT, 8, 1}, 0, nullptr, &made, &error), BP_UNSUPPORTED,
              "8 bits");

  // Each is no longer than it says, so that a sanitizer sees a touch past its end.
  const auto only_size = std::make_unique<std::size_t>(sizeof(std::size_t));
  void* const stub = only_size.get();
  const auto expect_short = [&](bp_code code) {
    expect_code(code, BP_INVALID_ARGUMENT, "struct_size");
  };
  expect_short(bp_open("cpu", static_cast<bp_open_options*>(stub), &device, &error));
  expect_short(bp_device_describe(device, static_cast<bp_device_info*>(stub), &error));
  expect_short(bp_tensor_layout(x, static_cast<bp_layout*>(stub), &error));
  expect_short(bp_tensor_view(x, static_cast<bp_layout*>(stub), 0, &made, &error));
  expect_short(bp_run(stream, static_cast<bp_call*>(stub), &error));
  EXPECT_EQ(bp_run(nullptr, nullptr, static_cast<bp_error*>(stub)), BP_INVALID_ARGUMENT);
  bp_error brief{offsetof(bp_error, message) + 4, "xxxxxx"};
  EXPECT_EQ(bp_stream_synchronize(nullptr, &brief), BP_INVALID_ARGUMENT);
  EXPECT_EQ(std::string_view(brief.message, 6), std::string_view("the\0xx", 6));

  struct {
    bp_call known;
    std::int64_t later;
  } longer{{sizeof(longer), "neg", &x, 1, &x, 1, nullptr, 0, nullptr, 0, nullptr}, 0};
  ok(bp_run(stream, &longer.known, &error));
  longer.later = 1;
  expect_code(bp_run(stream, &longer.known, &error), BP_UNSUPPORTED, "does not know");
  EXPECT_THAT(values(x, 2), ElementsAre(-1, -2));
}

}  // namespace
}  // namespace backplane::test
