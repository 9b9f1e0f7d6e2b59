#include <backplane/backplane.hpp>

/// Its status is 0 if one small product is right.
int main() try {
  const backplane::Stream stream = backplane::open("cpu").stream();
  const backplane::Tensor a = stream.empty({2, 2});
  const backplane::Tensor c = stream.empty({2, 2});
  stream.upload(a, std::vector<float>{1, 2, 3, 4});
  backplane::ops::matmul(stream, c, a, a);
  return stream.download<float>(c)[3] == 22 ? 0 : 1;
} catch (const std::exception&) {
  return 1;
}
