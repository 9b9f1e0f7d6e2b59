#include <dnnl.h>

/// Its status is 0 if one small product is right.
int main() {
  const float a[] = {1, 2, 3, 4};
  float c[4] = {};
  dnnl_sgemm('N', 'N', 2, 2, 2, 1, a, 2, a, 2, 0, c, 2);
  return c[3] == 22 ? 0 : 1;
}
