/// A host's own kernel, which the tests load as a fatbin, a cubin and PTX.

extern "C" __global__ void prebuilt_axpy(float* y, const float* x, float factor, int count) {
  const int i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < count) y[i] += factor * x[i];
}
