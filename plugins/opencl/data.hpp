#pragma once

#include "kernels.hpp"

namespace backplane::opencl {

/// Sets every element of an operand to the same bits.
class Filler {
 public:
  Filler(SharedDevice& device, const Layout& out);
  void operator()(Queue& queue, const Address& out, cl_ulong bits) const;

 private:
  OwnFunction function_;
  Walk walk_;
  DType dtype_;
};

}  // namespace backplane::opencl
