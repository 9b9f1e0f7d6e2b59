/// The arguments of the sample kernels.
#pragma once

namespace sample {

template <class T>
struct Arrays {
  const T* in;
  T* out;
  unsigned count;
};

}  // namespace sample
