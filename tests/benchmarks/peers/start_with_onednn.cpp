#include <dnnl.h>

#include <vector>

/// Its status is 0 if the same product is right.
int main() {
  const std::vector<float> a(128 * 128, 1);
  std::vector<float> c(a.size());
  dnnl_sgemm('N', 'N', 128, 128, 128, 1, a.data(), 128, a.data(), 128, 0, c.data(), 128);
  return c.back() == 128 ? 0 : 1;
}
