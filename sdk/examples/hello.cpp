// Opens the device that the config selects, and multiplies two matrices on it.
#include <backplane/backplane.hpp>
#include <iostream>

namespace bp = backplane;

int main() try {
  const bp::Device device = bp::open();
  const bp::Stream stream = device.stream();
  const bp::Tensor a = stream.empty({2, 3});
  const bp::Tensor product = stream.empty({2, 2});
  stream.upload(a, std::vector<float>{1, 2, 3, 4, 5, 6});
  bp::ops::matmul(stream, product, a, a.transpose());
  std::cout << device.id() << ":";
  for (const float value : stream.download<float>(product)) std::cout << ' ' << value;
  std::cout << '\n';
} catch (const bp::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
