/// The CUDA tests are built twice: for the stand-in, and for a real GPU.
#pragma once

#include <api.hpp>
#include <backplane/cuda.hpp>

#include "helpers.hpp"

namespace backplane::test {

/// The stand-in's folder, or empty for NVIDIA's own libraries.
std::string cuda_library_path();

/// `options` are further lines of [backend.cuda].
inline Registry cuda_registry(const std::string& options = "") {
  return Registry(Config::parse(
      "op_fallback = 'error'\nplugins.deny = ['opencl']\n[backend.cuda]\nlibrary_path = '" +
      cuda_library_path() + "'\n" + options));
}

/// The libraries that the plugin uses, for calls of the test's own.
inline cuda::Api& nvidia() { return cuda::Api::load(cuda_library_path()); }

#define NVIDIA_FUNCTION(table, name)                             \
  ::backplane::cuda::Function<decltype(::name)>(nvidia(), #name, \
                                                (table).library.symbol(BACKPLANE_TEXT(name)))

inline CUcontext current_context() {
  CUcontext context = nullptr;
  nvidia().driver().get_context(&context);
  return context;
}

}  // namespace backplane::test
