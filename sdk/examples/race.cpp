/// A race between two streams, for the validator to find. With --mended, it has the missing wait.
#include <backplane/backplane.hpp>
#include <iostream>

namespace bp = backplane;

int main(int argc, char** argv) try {
  const bool is_mended = argc > 1 && argv[1] == std::string_view("--mended");
  const bp::Device device = bp::open();
  const bp::Stream compute = device.stream(0);
  const bp::Stream loader = device.stream(1);
  const bp::Tensor batch = compute.empty({64, 784});
  const bp::Tensor total = compute.empty({});
  bp::ops::fill(compute, batch, 0);
  compute.synchronize();

  loader.upload(batch, std::vector<float>(batch.count(), 1));
  if (is_mended) compute.wait(loader.record());
  bp::ops::sum(compute, total, batch);
  std::cout << compute.download<float>(total)[0] << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
