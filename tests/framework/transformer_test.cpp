/// The checks and the routes of attention and the quantised ops. Conformance has their results.
#include "helpers.hpp"

namespace backplane::test {
namespace {

TEST(Attention, WrongOperandsAreRefused) {
  const Stream stream = open("cpu").stream();
  const auto attend = [&](const Dims& query, const Dims& key, const Dims& value,
                          const Tensor& mask = {}) {
    ops::attention(stream, stream.empty(query), stream.empty(query), stream.empty(key),
                   stream.empty(value), {mask});
  };
  EXPECT_ERROR(attend({8}, {8}, {8}), invalid_argument, "from 2 to 7 axes");
  EXPECT_ERROR(attend({2, 8}, {3, 4}, {3, 8}), invalid_argument, "key must have 8 columns");
  EXPECT_ERROR(attend({2, 8}, {3, 8}, {4, 8}), invalid_argument, "value must have 3 rows");
  EXPECT_ERROR(attend({2, 8}, {3, 8}, {3, 4}), invalid_argument, "out must have the shape");
  EXPECT_ERROR(attend({3, 2, 8}, {2, 3, 8}, {2, 3, 8}), invalid_argument, "no multiple");
  EXPECT_ERROR(attend({3, 2, 8}, {0, 3, 8}, {0, 3, 8}), invalid_argument, "no multiple");
  EXPECT_ERROR(attend({4, 2, 8}, {2, 3, 8}, {1, 3, 8}), invalid_argument, "2 heads");
  EXPECT_ERROR(attend({3, 1, 2, 8}, {2, 1, 3, 8}, {3, 1, 3, 8}), invalid_argument, "broadcast");
  EXPECT_ERROR(attend({2, 8}, {3, 8}, {3, 8}, stream.empty({3, 2})), invalid_argument, "mask");
  EXPECT_ERROR(attend({2, 8}, {3, 8}, {3, 8}, stream.empty({2, 3}, DType::i32)), invalid_argument,
               "mask must be bool");
  const Tensor x = stream.empty({2, 8});
  EXPECT_ERROR(ops::attention(stream, x, x, x, x), invalid_argument, "overlaps");
}

TEST(Attention, TakesOneHeadWithoutAnAxisForIt) {
  const Stream stream = open("cpu").stream();
  const Tensor same = upload(stream, {1, 1, 1}, {3, 1});
  const Tensor out = stream.empty({3, 1});
  ops::attention(stream, out, same, same, upload(stream, {2, 4, 12}, {3, 1}),
                 {.causal = ops::Causal::from_start});
  EXPECT_THAT(stream.download<float>(out), testing::Pointwise(testing::FloatEq(), {2, 3, 6}));
}

TEST(Quantized, WrongOperandsAreRefused) {
  using enum BlockFormat;
  const Stream stream = open("cpu").stream();
  const auto bytes = [&](const Dims& shape) { return stream.empty(shape, DType::u8); };
  const Tensor x = stream.empty({2, 32});
  const Tensor out = stream.empty({2, 5});
  const auto multiply = [&](const Tensor& weights, BlockFormat format, const Tensor& experts = {}) {
    ops::quantized_matmul(stream, out, x, weights, format, {experts});
  };
  EXPECT_ERROR(multiply(bytes({5, 19}), q4_0), invalid_argument, "19 bytes", "q4_0 has 18");
  EXPECT_ERROR(multiply(bytes({5, 36}), q4_0), invalid_argument, "32 columns", "64");
  EXPECT_ERROR(multiply(bytes({4, 18}), q4_0), invalid_argument, "out must have the shape");
  EXPECT_ERROR(multiply(stream.empty({5, 18}), q4_0), invalid_argument, "must be u8");
  EXPECT_ERROR(multiply(bytes({5, 32}), none), invalid_argument, "f16, bf16 or f32");
  EXPECT_ERROR(multiply(bytes({5, 18}), static_cast<BlockFormat>(99)), invalid_argument, "format");
  EXPECT_ERROR(multiply(bytes({5, 18}), q4_0, stream.empty({2}, DType::i32)), invalid_argument,
               "rank 3");
  EXPECT_ERROR(multiply(bytes({3, 5, 18}), q4_0, stream.empty({2})), invalid_argument, "i32");
  EXPECT_ERROR(ops::dequantize(stream, out, bytes({2, 18}), q4_0), invalid_argument, "[2, 32]");
  EXPECT_ERROR(ops::quantize(stream, bytes({2, 22}), x, q5_0), invalid_argument, "q8_0 and q4_0");
  EXPECT_ERROR(ops::quantize(stream, bytes({2, 36}), x, q4_0), invalid_argument, "[2, 64]");
}

/// Their decompositions would give the same results, a hundred times more slowly.
TEST(CpuKernels, ALanguageModelsOpsAreNative) {
  const Device cpu = open("cpu");
  const auto dense = [](DType dtype, const Dims& shape) {
    return Layout{dtype, shape, dense_strides(shape)};
  };
  const Layout x = dense(DType::f32, {4, 32});
  const Layout cache = dense(DType::f16, {4, 32});
  const Layout blocks = dense(DType::u8, {4, 18});
  const ops::CallOptions q4_0{.attributes = {{"format", {1}}}};
  for (const ops::Routing& routing :
       {ops::route_of(cpu, "rms_norm", {}, {x}),
        ops::route_of(cpu, "attention", {}, {x, cache, cache, dense(DType::boolean, {4})}),
        ops::route_of(cpu, "quantized_matmul", {}, {x, blocks}, q4_0),
        ops::route_of(cpu, "dequantize", {cache}, {blocks}, q4_0)})
    EXPECT_EQ(routing.route, ops::Route::native) << routing.reason;
}

}  // namespace
}  // namespace backplane::test
