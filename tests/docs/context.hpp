/// What the manual's C++ snippets take as given.
#pragma once

#include <backplane/backplane.hpp>
#include <backplane/cuda.hpp>
#include <iostream>

namespace bp = backplane;

extern bp::Registry registry;
extern bp::Device device;
extern bp::Stream stream, loader, compute;
extern bp::Tensor b, batch, column_sums, gradient, out, total, trained_weights, w, x, y;
extern std::string source;
extern std::int64_t count;
extern std::size_t bytes;
extern float factor;
void clip_on_cpu(const bp::Stream&, const bp::ops::Call&);
void clip_on_cuda(const bp::Stream&, const bp::ops::Call&);
