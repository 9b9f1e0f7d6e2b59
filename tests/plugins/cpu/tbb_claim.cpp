/// Preloaded, it makes oneDNN say that it was built for TBB, and ends a process that then uses it.
#include <oneapi/dnnl/dnnl.h>

#include <cstdlib>

#pragma GCC visibility push(default)

const dnnl_version_t* dnnl_version() {
  static const dnnl_version_t version{DNNL_VERSION_MAJOR, DNNL_VERSION_MINOR,
                                      DNNL_VERSION_PATCH, "",
                                      DNNL_RUNTIME_TBB,   DNNL_RUNTIME_NONE};
  return &version;
}

dnnl_status_t dnnl_primitive_execute(const_dnnl_primitive_t /*primitive*/, dnnl_stream_t /*stream*/,
                                     int /*nargs*/, const dnnl_exec_arg_t* /*args*/) {
  std::abort();
}

#pragma GCC visibility pop
