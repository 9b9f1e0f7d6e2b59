/* Backplane for a host in C, or in any language that can call C. C99. Link with -lbackplane.
 * docs/c.md is the guide, and docs/hosts.md says how devices, streams and failures behave.
 *
 * Rules that hold for everything below:
 * - Within BP_ABI_MAJOR nothing here changes or goes. A struct that begins with struct_size only
 *   grows at its end: zero it, and set struct_size to its sizeof. One that is shorter than in 1.1
 *   gives BP_INVALID_ARGUMENT, and a longer one with a field that is not 0 gives BP_UNSUPPORTED.
 * - A call returns BP_OK; or it returns another code, writes a message into `error`, and changes
 *   none of its results. `error` may be null. No exception crosses.
 * - A null pointer or handle gives BP_INVALID_ARGUMENT, unless a comment allows it. A list of no
 *   items may be null. Pointers are borrowed until the call returns.
 * - Release each handle that you are given once, in any order: it keeps alive what it needs, and so
 *   does queued work. Releasing null does nothing. Any thread may use any handle.
 */
#ifndef BACKPLANE_HOST_H
#define BACKPLANE_HOST_H

/* NOLINTBEGIN(modernize-*): this is C. */
#include <backplane/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BP_API __attribute__((visibility("default")))

/* Besides the codes of abi.h. */
enum {
  BP_INVALID_CONFIG = 100, /* a config file, selector or option is wrong */
  BP_FORKED = 101,         /* the handle belongs to the parent process */
  BP_VALIDATION = 102      /* the validator has found a bug in the host */
};

typedef struct bp_device_t* bp_device;   /* an opened device */
typedef struct bp_stream_t* bp_stream;   /* work on one device, run in order */
typedef struct bp_event_t* bp_event;     /* a point in a stream */
typedef struct bp_tensor_t* bp_tensor;   /* a typed, strided view of device memory */
typedef struct bp_pinned_t* bp_pinned;   /* host memory that streams copy asynchronously */
typedef struct bp_program_t* bp_program; /* a function of single elements, for any device */

BP_API void bp_device_release(bp_device device);
BP_API void bp_stream_release(bp_stream stream);
BP_API void bp_event_release(bp_event event);
BP_API void bp_tensor_release(bp_tensor tensor);
BP_API void bp_pinned_release(bp_pinned pinned);
BP_API void bp_program_release(bp_program program);

/* The loaded library's BP_ABI_MAJOR and BP_ABI_MINOR. Either may be null. */
BP_API void bp_abi_version(int32_t* major, int32_t* minor);

/* ---- Devices ---- */

/* Each may be null. With neither config, the site's, the user's and BACKPLANE_CONFIG are read. */
typedef struct bp_open_options {
  size_t struct_size;
  const char* config_file; /* read after the site's and the user's */
  const char* config_text; /* TOML, in place of every file */
  const char* profile;
} bp_open_options;

/* Opens the first device that works of a selector, such as "cuda:1" or "gpu,cpu". With a null or
 * empty one, the config or the environment picks it. `options` may be null. */
BP_API bp_code bp_open(const char* selector, const bp_open_options* options, bp_device* device,
                       bp_error* error);
/* Such as "cuda:1". The text, here and in `info`, lives as long as the handle. */
BP_API bp_code bp_device_id(bp_device device, const char** id, bp_error* error);
BP_API bp_code bp_device_describe(bp_device device, bp_device_info* info, bp_error* error);
/* Bytes, as the backend sees them. */
BP_API bp_code bp_device_memory(bp_device device, uint64_t* free_bytes, uint64_t* total_bytes,
                                bp_error* error);
/* Gives cached memory back to the backend. */
BP_API bp_code bp_device_trim(bp_device device, bp_error* error);
/* Restarts the random ops. */
BP_API bp_code bp_device_set_seed(bp_device device, uint64_t seed, bp_error* error);
/* How many op calls have run on the CPU because the device declined them. */
BP_API bp_code bp_device_fallback_count(bp_device device, uint64_t* count, bp_error* error);
/* Waits for every stream, and returns the first failure. */
BP_API bp_code bp_device_synchronize(bp_device device, bp_error* error);

/* ---- Streams and events ---- */

/* The stream of that index, from 0 to 1023. */
BP_API bp_code bp_device_stream(bp_device device, int32_t index, bp_stream* stream,
                                bp_error* error);
/* A stream over a native one, such as a cudaStream_t, which must outlive the device. */
BP_API bp_code bp_device_wrap_stream(bp_device device, void* native, bp_stream* stream,
                                     bp_error* error);
/* Waits for the work so far, and returns its failure. The stream is then usable again. */
BP_API bp_code bp_stream_synchronize(bp_stream stream, bp_error* error);
/* Marks the end of the work so far. `timed` is for bp_event_elapsed. */
BP_API bp_code bp_stream_record(bp_stream stream, int32_t timed, bp_event* event, bp_error* error);
/* Makes later work wait for an event of any device. The host goes on. */
BP_API bp_code bp_stream_wait(bp_stream stream, bp_event event, bp_error* error);
/* Whether bp_event_wait would return at once. */
BP_API bp_code bp_event_query(bp_event event, int32_t* ended, bp_error* error);
/* Waits for the work before the event, and returns its failure. */
BP_API bp_code bp_event_wait(bp_event event, bp_error* error);
/* Waits for two timed events of one device, and gives its time between them. */
BP_API bp_code bp_event_elapsed(bp_event from, bp_event to, double* seconds, bp_error* error);

/* ---- Memory ---- */

typedef struct bp_layout {
  size_t struct_size;
  bp_dtype dtype; /* such as {BP_FLOAT, 32, 1} */
  int32_t rank;
  int64_t shape[BP_MAX_RANK];
  int64_t strides[BP_MAX_RANK]; /* in elements; never negative; 0 repeats an element */
} bp_layout;

/* An uninitialised, dense, row-major tensor. */
BP_API bp_code bp_tensor_empty(bp_stream stream, bp_dtype dtype, int32_t rank, const int64_t* shape,
                               bp_tensor* tensor, bp_error* error);
BP_API bp_code bp_tensor_layout(bp_tensor tensor, bp_layout* layout, bp_error* error);
/* Another view of the same memory, which starts `offset` bytes after the tensor's first element. It
 * must end within that memory. So a tensor is sliced, transposed, reshaped or broadcast. */
BP_API bp_code bp_tensor_view(bp_tensor tensor, const bp_layout* layout, uint64_t offset,
                              bp_tensor* view, bp_error* error);
/* A view that promises no more changes, so that a backend may repack it once. While it lives, a
 * write to its bytes is refused. */
BP_API bp_code bp_tensor_constant(bp_stream stream, bp_tensor tensor, bp_tensor* constant,
                                  bp_error* error);
/* `*data` is aligned to 64 bytes, and lives as long as the handle. */
BP_API bp_code bp_pinned_allocate(bp_device device, uint64_t bytes, bp_pinned* pinned, void** data,
                                  bp_error* error);

/* ---- Transfers. The host's side has exactly the tensor's elements, in row-major order. ---- */

/* Returns when `src` may be reused. */
BP_API bp_code bp_upload(bp_stream stream, bp_tensor dst, const void* src, uint64_t bytes,
                         bp_error* error);
/* Waits until the data is there. After a failure, what `dst` holds is unspecified. */
BP_API bp_code bp_download(bp_stream stream, void* dst, uint64_t bytes, bp_tensor src,
                           bp_error* error);
/* These two queue the copy, and return at once. `offset` is in bytes, into the pinned memory. */
BP_API bp_code bp_upload_pinned(bp_stream stream, bp_tensor dst, bp_pinned src, uint64_t offset,
                                bp_error* error);
BP_API bp_code bp_download_pinned(bp_stream stream, bp_pinned dst, uint64_t offset, bp_tensor src,
                                  bp_error* error);
/* Between dense tensors of one shape and dtype, of which one may be on any other device. */
BP_API bp_code bp_copy(bp_stream stream, bp_tensor dst, bp_tensor src, bp_error* error);

/* ---- Programs: docs/programs.md has their functions and rules ---- */

/* One call in a program. Values are numbered from 0: the parameters, and then each step's result.
 *
 * `function` is a name of backplane.math, such as "multiply" or "where", or one of these:
 *     "number", "bool"           no argument: the constant `number`
 *     "astype", "bitcast"        a value; `number` is the dtype's code times 256, plus its bits
 *     "index", "size"            no argument; `number` is the axis
 *     "table_size"               a parameter; `number` is the axis
 *     "load"                     a parameter, and an index for each of its axes
 *     "load_or"                  the same, and then the value for an index out of range */
typedef struct bp_step {
  const char* function;
  const int32_t* arguments; /* earlier values */
  size_t argument_count;
  bp_scalar number; /* of those above; an integer, unless it is a constant */
} bp_step;

BP_API bp_code bp_program_create(size_t parameter_count, const bp_step* steps, size_t step_count,
                                 const int32_t* results, size_t result_count, bp_program* program,
                                 bp_error* error);

/* ---- Ops: <backplane/ops.h> lists the standard ones ---- */

/* Operands and scalars are in the op's order. A standard op's lists may end early, and an optional
 * operand may be null. Attributes are by name, in any order. What is left out has its default. */
typedef struct bp_call {
  size_t struct_size;
  const char* op; /* a standard op, such as "matmul", or a vendor's, such as "acme.fft" */
  const bp_tensor* outputs;
  size_t output_count;
  const bp_tensor* inputs;
  size_t input_count;
  const bp_scalar* scalars;
  size_t scalar_count;
  const bp_attribute* const* attributes;
  size_t attribute_count;
  /* For "map", and if wanted for "reduce". Each of the program's parameters then has an input, and
   * a null one stands for the next of the scalars. */
  bp_program program;
} bp_call;

/* Queues the op. Wrong operands are refused at once; a failure of the work comes at a wait. */
BP_API bp_code bp_run(bp_stream stream, const bp_call* call, bp_error* error);

/* ---- DLPack 1, for sharing memory without a copy. <dlpack/dlpack.h> defines the struct. ---- */

struct DLManagedTensorVersioned;

/* Work that `stream` gets from now on may use the memory, natively too. Before any other use,
 * synchronize that stream. The consumer calls the deleter. The device must have pointers. */
BP_API bp_code bp_tensor_to_dlpack(bp_stream stream, bp_tensor tensor,
                                   struct DLManagedTensorVersioned** managed, bp_error* error);
/* A view of memory that is on this device. The producer's work on it must have ended, or come
 * before that of the streams that will use it. After BP_OK, and only then, Backplane calls the
 * deleter, on any thread, when its last view is released and its work has ended. */
BP_API bp_code bp_tensor_from_dlpack(bp_device device, struct DLManagedTensorVersioned* managed,
                                     bp_tensor* tensor, bp_error* error);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* BACKPLANE_HOST_H */
