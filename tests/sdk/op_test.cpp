#include <backplane/sdk.hpp>
#include <backplane/sdk/numbers.hpp>

#include "helpers.hpp"

namespace backplane::test {
namespace {

/// A `gelu` as a later Backplane might send it.
struct LaterOp {
  std::int64_t number = 1;
  bp_operand operand{sizeof(operand), {BP_FLOAT, 32, 1}, 1, &number, &number, 4, -1, 0};
  std::array<const bp_operand*, 2> operands{&operand, &operand};
  bp_attribute attribute{sizeof(attribute), "approximate", &number, 1};
  const bp_attribute* attributes = &attribute;
  bp_op raw{sizeof(raw), "gelu", operands.data(), 1, operands.data(), 1, &attributes, 1, 0, 0};

  void prepare() const {
    sdk::Op op(raw);
    op.output();
    op.input();
    op.attribute("approximate");
    op.check_understood();
  }
};

TEST(SdkOp, DeclinesWhateverThePluginDidNotRead) {
  EXPECT_NO_THROW(LaterOp().prepare());
  const std::vector<std::pair<std::string, std::function<void(LaterOp&)>>> changes{
      {"input 1", [](LaterOp& op) { op.raw.input_count = 2; }},
      {"output 1", [](LaterOp& op) { op.raw.output_count = 2; }},
      {"1 scalars", [](LaterOp& op) { op.raw.scalar_count = 1; }},
      {"attribute flavour", [](LaterOp& op) { op.attribute.name = "flavour"; }},
      {"attribute approximate", [](LaterOp& op) { op.attribute.value_count = 2; }},
      {"no op gelu2", [](LaterOp& op) { op.raw.name = "gelu2"; }},
      {"dtype", [](LaterOp& op) { op.operand.dtype.bits = 8; }},
      {"dtype", [](LaterOp& op) { op.operand.dtype.lanes = 4; }}};
  for (const auto& change : changes) {
    LaterOp op;
    change.second(op);
    EXPECT_ERROR(op.prepare(), unsupported, change.first);
  }
}

TEST(SdkExport, WritesNoFurtherThanTheHostsErrorStruct) {
  bp_error error{};
  error.struct_size = offsetof(bp_error, message) + 5;
  error.message[5] = '!';
  EXPECT_EQ(sdk::guarded(&error, [] { throw std::runtime_error("abc\u00e9f"); }), BP_FAILED);
  EXPECT_STREQ(error.message, "abc");
  EXPECT_EQ(error.message[5], '!');
}

TEST(SdkLoop, MergesAxesThatStepEvenly) {
  const auto dense =
      sdk::make_loop(sdk::Order::memory, {2, 1, 3, 4}, Dims{1, 9, 8, 2}, Dims{2, 7, 16, 4});
  EXPECT_EQ(dense.rank, 1);
  EXPECT_THAT(dense.offsets(5), ElementsAre(5, 10));
  const auto rows = sdk::make_loop(sdk::Order::row_major, {2, 3, 4}, Dims{12, 4, 1}, Dims{0, 0, 1});
  EXPECT_EQ(rows.rank, 2);
  EXPECT_THAT(rows.offsets(22), ElementsAre(22, 2));
}

TEST(SdkNumbers, PhiloxGivesThePublishedBlockForZeros) {
  const sdk::RandomBlock<float> block(0, 0);
  const std::array<std::uint32_t, 4> words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8};
  for (int i = 0; i < 4; ++i) EXPECT_EQ(block.uniform(i, 0, 1 << 24), words[i] >> 8);
}

}  // namespace
}  // namespace backplane::test
