/// Sizes that only a real GPU has room and speed for.
#include "cuda_test.hpp"

namespace backplane::test {

std::string cuda_library_path() { return ""; }

namespace {

class CudaLarge : public ::testing::Test {
 protected:
  void SetUp() override {
    if (stream.device().memory_info().free < std::uint64_t{24} << 30)
      GTEST_SKIP() << "it needs 24 GiB";
  }

  template <class T>
  T only(const Tensor& x) const {
    const Tensor wide = stream.empty(x.shape(), dtype_of<T>);
    ops::copy(stream, wide, x);
    return stream.download<T>(wide).at(0);
  }

  Stream stream = cuda_registry().open("cuda").stream();
};

TEST_F(CudaLarge, IndexesPast32Bits) {
  const std::int64_t rows = 65539;
  const std::int64_t columns = 65537;
  const Tensor x = stream.empty({rows, columns}, DType::bf16);
  const Tensor last_row = x.slice(0, rows - 1, rows);
  const Tensor ramp = stream.empty({rows, 1}, DType::bf16);
  ops::fill(stream, x, 1);
  ops::fill(stream, last_row.slice(1, columns - 2, columns - 1), 5);
  ops::fill(stream, ramp, 1);
  ops::fill(stream, ramp.slice(0, rows - 1, rows), 2);
  ops::add(stream, x, x, x);
  ops::add(stream, x, x, ramp);

  const Tensor position = stream.empty({}, DType::i64);
  const Tensor value = stream.empty({}, DType::bf16);
  ops::argmax(stream, position, x);
  EXPECT_EQ(only<std::int64_t>(position), rows * columns - 2);
  ops::max(stream, value, x);
  EXPECT_EQ(only<float>(value), 12);
  ops::min(stream, value, x);
  EXPECT_EQ(only<float>(value), 3);
  EXPECT_EQ(only<float>(last_row), 4);
}

TEST_F(CudaLarge, ConvolvesMoreThanCudnnTakesAtOnce) {
  const std::int64_t images = 4099;
  const Tensor x = stream.empty({images, 256, 256, 8}, DType::bf16).permute({0, 3, 1, 2});
  const Tensor y = stream.empty({images, 128, 128, 8}, DType::bf16).permute({0, 3, 1, 2});
  const Tensor w = stream.empty({8, 8, 1, 1}, DType::bf16);
  ops::fill(stream, x, 1);
  ops::fill(stream, x.slice(0, images - 1, images), 3);
  ops::fill(stream, w, 1);
  ops::conv2d(stream, y, x, w, {.stride = 2});
  EXPECT_EQ(only<float>(y.slice(0, images - 2, images - 1)), 8);
  EXPECT_EQ(only<float>(y.slice(0, images - 1, images)), 24);

  ops::fill(stream, y, 0);
  ops::fill(stream, y.slice(0, 0, images, images - 1), 1);
  ops::conv2d_backward_weight(stream, w, {}, y, x, {.stride = 2});
  EXPECT_EQ(only<float>(w), (1 + 3) * 128 * 128);
}

}  // namespace
}  // namespace backplane::test
