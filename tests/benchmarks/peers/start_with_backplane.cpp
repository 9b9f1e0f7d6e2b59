#include <backplane/backplane.hpp>

/// Its status is 0 if one product, which is large enough to go to oneDNN, is right.
int main() try {
  const backplane::Stream stream = backplane::open("cpu").stream();
  const backplane::Tensor a = stream.empty({128, 128});
  const backplane::Tensor c = stream.empty({128, 128});
  stream.upload(a, std::vector<float>(128 * 128, 1));
  backplane::ops::matmul(stream, c, a, a);
  return stream.download<float>(c).back() == 128 ? 0 : 1;
} catch (const std::exception&) {
  return 1;
}
