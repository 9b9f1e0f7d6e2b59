/* The tables that the framework asks `bp_backend.extension` for, by name. Each is optional, and has
 * all of its calls or is not offered. The rules of abi.h apply. */
#ifndef BACKPLANE_EXTENSIONS_H
#define BACKPLANE_EXTENSIONS_H

/* NOLINTBEGIN(modernize-*): this is C. */
#include <backplane/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- A host's own device code ---- */

#define BP_MODULES_EXTENSION "modules"

typedef struct bp_module_t* bp_module;
typedef struct bp_function_t* bp_function; /* lives as long as its module */

enum { BP_CODE_CUDA_SOURCE = 0, BP_CODE_CUDA_BINARY = 1, BP_CODE_OPENCL_SOURCE = 2 };

typedef struct bp_module_code {
  size_t struct_size;
  int32_t format;   /* BP_CODE_* */
  const char* data; /* followed by a zero byte */
  uint64_t bytes;
  const char* const* options; /* for the compiler */
  size_t option_count;
} bp_module_code;

typedef struct bp_argument {
  size_t struct_size;
  const void* value; /* null if the argument is device memory */
  uint64_t value_bytes;
  bp_address address; /* of device memory; null if that is empty */
} bp_argument;

typedef struct bp_function_call {
  size_t struct_size;
  uint64_t groups[3];    /* each at least 1 */
  uint64_t threads[3];   /* in a group; each at least 1 */
  uint64_t shared_bytes; /* for each group */
  const bp_argument* const* arguments;
  size_t argument_count;
} bp_function_call;

typedef struct bp_modules {
  size_t struct_size;
  /* May block. Wrong code gives BP_INVALID_ARGUMENT, with the compiler's log. Do not cache. */
  bp_code (*module_load)(bp_context context, const bp_module_code* code, bp_module* module,
                         bp_error* error);
  /* Every launch of its functions has ended. */
  void (*module_unload)(bp_context context, bp_module module);
  /* May block. It is asked once for each name that it knows. */
  bp_code (*function_find)(bp_context context, bp_module module, const char* name,
                           bp_function* function, bp_error* error);
  /* Gives BP_INVALID_ARGUMENT for arguments or sizes that the function cannot take. */
  bp_code (*function_check)(bp_context context, bp_function function, const bp_function_call* call,
                            bp_error* error);
  /* `call` has been checked. A function may be launched on several queues at once. */
  bp_code (*function_launch)(bp_context context, bp_queue queue, bp_function function,
                             const bp_function_call* call, bp_error* error);
} bp_modules;

/* ---- Replaying a run of work faster than by its calls; only with queues ---- */

#define BP_CAPTURE_EXTENSION "capture"

typedef struct bp_capture_t* bp_capture;

/* The work has run on that queue before, and its memory and kernels outlive the capture. If any
 * call fails from `capture_begin` to `capture_end`, the framework makes the calls one by one. */
typedef struct bp_captures {
  size_t struct_size;
  /* Until `capture_end`, on the same thread, the queue's copies, memsets and launches are noted and
   * do not run. */
  bp_code (*capture_begin)(bp_context context, bp_queue queue, bp_error* error);
  /* Follows every begin that succeeded, and leaves the queue as usable as it was. May block. */
  bp_code (*capture_end)(bp_context context, bp_queue queue, bp_capture* capture, bp_error* error);
  /* On the queue that it was captured on. Its failures reach the next fence, as any work's do. */
  bp_code (*capture_launch)(bp_context context, bp_queue queue, bp_capture capture,
                            bp_error* error);
  /* Every launch of it has ended. */
  void (*capture_release)(bp_context context, bp_capture capture);
} bp_captures;

/* ---- Host code on the device's threads; only without queues, on memory that the host addresses */

#define BP_PARALLEL_EXTENSION "parallel_for"

typedef void (*bp_range_body)(void* user, int64_t begin, int64_t end);

typedef struct bp_parallel {
  size_t struct_size;
  /* Calls `body` on parts that cover [0, count) once, and blocks until all have returned. */
  bp_code (*parallel_for)(bp_context context, int64_t count, bp_range_body body, void* user,
                          bp_error* error);
} bp_parallel;

/* ---- For a driver that keeps a current device for each thread ---- */

#define BP_CURRENT_EXTENSION "current_device"

typedef struct bp_current {
  size_t struct_size;
  /* Makes the device current on the calling thread. `previous` needs no freeing. */
  bp_code (*current_enter)(bp_context context, void** previous, bp_error* error);
  /* Restores what `current_enter` found, even if that was nothing. */
  void (*current_leave)(bp_context context, void* previous);
  /* Asks the driver, since other libraries switch devices too. */
  bp_code (*is_current)(bp_context context, int32_t* current, bp_error* error);
} bp_current;

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* BACKPLANE_EXTENSIONS_H */
