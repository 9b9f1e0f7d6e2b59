// Calls cuBLAS itself, between two of Backplane's ops on one stream.
#include <cublas_v2.h>

#include <backplane/backplane.hpp>
#include <backplane/cuda.hpp>
#include <iostream>

namespace bp = backplane;

int main() try {
  const bp::Device device = bp::open("cuda");
  const bp::Stream stream = device.stream();
  const bp::Tensor x = stream.empty({4});
  stream.upload(x, std::vector<float>{1, 2, 3, 4});
  bp::ops::mul(stream, x, x, x);
  {
    const bp::DeviceScope scope(device);
    const float factor = 10;
    auto* data = static_cast<float*>(stream.address(x, bp::Use::write));
    const cublasStatus_t status = cublasSscal(bp::cuda::cublas(stream), 4, &factor, data, 1);
    if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(status));
  }
  bp::ops::neg(stream, x, x);
  std::cout << device.id() << ":";
  for (const float value : stream.download<float>(x)) std::cout << ' ' << value;
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
