/* The extension that the CUDA plugin offers under the name "cuda". Hosts use it through
 * <backplane/cuda.hpp>. The rules of abi.h apply, and any thread may make these calls. */
#ifndef BACKPLANE_CUDA_ABI_H
#define BACKPLANE_CUDA_ABI_H

/* NOLINTBEGIN(modernize-*): this is C. */
#include <backplane/abi.h>

#define BP_CUDA_EXTENSION "cuda"

enum { BP_CUDA_STREAM = 0, BP_CUDA_CUBLAS = 1, BP_CUDA_CUDNN = 2, BP_CUDA_CURAND = 3 };

typedef struct bp_cuda_extension {
  size_t struct_size;
  void* self; /* the first argument of each call */
  /* Gives a BP_CUDA_* handle that is bound to `queue`, and lives as long. The first call makes it,
   * may block, and takes `seed` for a generator. `flags` are BP_OP_*. */
  bp_code (*handle)(void* self, bp_queue queue, int32_t kind, uint64_t seed, uint32_t flags,
                    void** handle, bp_error* error);
  /* Later work on the cudaStream_t `waiter` waits for the work now in `queue`. Does not block. */
  bp_code (*make_wait)(void* self, void* waiter, bp_queue queue, bp_error* error);
} bp_cuda_extension;
/* NOLINTEND(modernize-*) */

#endif /* BACKPLANE_CUDA_ABI_H */
