#include <backplane/backplane.hpp>
#include <backplane/cuda.hpp>
#include <iostream>

namespace bp = backplane;

int main() try {
  const bp::Stream stream = bp::open().stream();
  const bp::Tensor x = stream.empty({1});
  stream.upload(x, std::array{3.0F});
  bp::ops::mul(stream, x, x, x);
  std::cout << stream.device().id() << ' ' << stream.download<float>(x)[0] << '\n';
} catch (const bp::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
