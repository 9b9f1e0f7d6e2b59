/* The C boundary between Backplane and a backend plugin. C99; needs no other Backplane file.
 *
 * A plugin is a file libbackplane_<name>.so that exports one symbol, backplane_plugin_entry.
 *
 * Rules that hold for everything below:
 * - A struct that begins with struct_size only grows at its end. Its writer sets struct_size, and
 *   nobody touches a field past that size (see BP_HAS). A struct that you are given has every field
 *   that is not marked "since"; only a bp_error may be shorter. Other structs never change.
 * - The pointer to a list of no items may be null.
 * - Enumerations travel as int32_t. Decline a value that you do not know with BP_UNSUPPORTED.
 * - Pointers passed to a call are borrowed until it returns, unless its comment says otherwise.
 *   No heap memory changes owner, and no exception crosses.
 * - A call that returns bp_code returns BP_OK, or writes a message into `error` and changes none of
 *   its outputs. With BP_OK it has written each of them.
 * - Calls that take a bp_context may come from any thread. They come one at a time for each
 *   physical device unless it declares BP_DEVICE_THREAD_SAFE; calls that take a queue come one at a
 *   time for that queue in any case.
 */
#ifndef BACKPLANE_ABI_H
#define BACKPLANE_ABI_H

/* NOLINTBEGIN(modernize-*): this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Plugins of any minor version load. Another major version is refused. */
#define BP_ABI_MAJOR 1
#define BP_ABI_MINOR 1

#define BP_MAX_RANK 8

/* True if the struct at `pointer` is long enough to hold `field`. */
#define BP_HAS(type, pointer, field) \
  ((pointer)->struct_size >= offsetof(type, field) + sizeof((pointer)->field))

/* ---- Errors ---- */

typedef int32_t bp_code;
enum {
  BP_OK = 0,
  BP_FAILED = 1,           /* none of the causes below */
  BP_INVALID_ARGUMENT = 2, /* the request is wrong, on any device */
  BP_UNSUPPORTED = 3,      /* the request is right, but this backend does not do it */
  BP_OUT_OF_MEMORY = 4,    /* the device stays usable */
  BP_UNAVAILABLE = 5,      /* this machine has no such device, or no driver for it */
  BP_UNUSABLE = 6,         /* the hardware is there, but cannot be used: an old driver, say */
  BP_DEVICE_LOST = 7       /* the device will do no more work in this process */
};

/* The caller sets struct_size, which may leave `message` less room, or none. Write at most
 * struct_size - offsetof(bp_error, message) bytes, the zero among them. */
typedef struct bp_error {
  size_t struct_size;
  char message[4096]; /* UTF-8, ends with a zero byte */
} bp_error;

/* ---- Handles: the plugin gives them their meaning. A context or a kernel may be null. ---- */

typedef struct bp_context_t* bp_context; /* one opened device */
typedef struct bp_queue_t* bp_queue;     /* work that runs in order; null without queues */
typedef struct bp_fence_t* bp_fence;     /* a point in a queue */
typedef struct bp_kernel_t* bp_kernel;   /* an op prepared for certain operands */

/* A place in memory. For device memory, `memory` is what allocate returned, which need not be a
 * pointer. For host memory it is a pointer. */
typedef struct bp_address {
  void* memory;
  uint64_t offset; /* bytes */
} bp_address;

/* ---- What the host gives a plugin ---- */

enum { BP_LOG_DEBUG = 0, BP_LOG_INFO = 1, BP_LOG_WARNING = 2, BP_LOG_ERROR = 3 };

/* Valid for the life of the process. */
typedef struct bp_services {
  size_t struct_size;
  void (*log)(int32_t level, const char* message); /* any thread */
} bp_services;

enum { BP_OPTION_BOOL = 0, BP_OPTION_INT = 1, BP_OPTION_SIZE = 2, BP_OPTION_STRING = 3 };

/* A key that users may set under [backend.<name>]. */
typedef struct bp_option_spec {
  size_t struct_size;
  const char* name;
  int32_t type;              /* BP_OPTION_* */
  const char* default_value; /* spelt as in bp_settings */
  const char* help;          /* one line */
  int64_t min, max;          /* the range of a BP_OPTION_INT; no limit if both are 0 */
} bp_option_spec;

typedef struct bp_settings {
  size_t struct_size;
  const bp_services* services;
  /* One checked value for each of bp_backend.options, in that order: "true" or "false", a decimal
   * number (bytes, for a size), or the string. */
  const char* const* values;
  size_t value_count;
} bp_settings;

/* ---- Devices ---- */

enum { BP_KIND_CPU = 0, BP_KIND_GPU = 1, BP_KIND_ACCELERATOR = 2 };

/* With none of these set, the framework assumes the least. */
enum {
  BP_DEVICE_SIMULATED = 1,        /* never picked unless it is asked for */
  BP_DEVICE_SPLITS_BLOCKS = 2,    /* one allocation may hold several buffers */
  BP_DEVICE_HAS_POINTERS = 4,     /* memory + offset is an address in the device's own space */
  BP_DEVICE_HOST_ADDRESSABLE = 8, /* and the host can read and write at that address */
  BP_DEVICE_THREAD_SAFE = 16      /* calls need not be serialised */
};

typedef struct bp_property {
  const char* name;
  const char* value;
} bp_property;

typedef struct bp_device_info {
  size_t struct_size;
  const char* name;
  const char* uuid; /* may be null */
  int32_t type; /* the kind of memory, as DLPack's DLDeviceType: the host's is 1, CUDA's 2, OpenCL's
                   4, and your own 12 */
  int32_t kind; /* BP_KIND_* */
  uint32_t flags;          /* BP_DEVICE_* */
  uint32_t queue_count;    /* the most queues that one context may create; 0 means 1 */
  uint64_t memory_total;   /* bytes; 0 if unknown */
  uint64_t alignment;      /* of allocations, and of buffers in them: a power of two; 0 means 256 */
  uint64_t max_allocation; /* bytes; 0 if there is no limit but the memory */
  const bp_property* properties;
  size_t property_count;
} bp_device_info;

/* It copies `info` and all that it points to. */
typedef void (*bp_device_sink)(void* user, const bp_device_info* info);

enum { BP_COPY_TO_DEVICE = 0, BP_COPY_TO_HOST = 1, BP_COPY_ON_DEVICE = 2 };

/* ---- Ops: ops.h has the standard ones ---- */

/* DLPack's DLDataType. */
enum { BP_INT = 0, BP_UINT = 1, BP_FLOAT = 2, BP_BFLOAT = 4, BP_BOOL = 6 };
typedef struct bp_dtype {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} bp_dtype;

enum { BP_SCALAR_I64 = 0, BP_SCALAR_U64 = 1, BP_SCALAR_F64 = 2 };
typedef struct bp_scalar {
  int32_t type; /* BP_SCALAR_* */
  union {
    int64_t i64;
    uint64_t u64;
    double f64;
  } value;
} bp_scalar;

enum { BP_OPERAND_CONSTANT = 1 }; /* an input that never changes, and so may be packed */

typedef struct bp_operand {
  size_t struct_size;
  bp_dtype dtype;
  int32_t rank;
  const int64_t* shape;
  const int64_t* strides; /* in elements; never negative; 0 along a broadcast axis */
  uint32_t alignment;     /* the first element's address is a multiple of this, at every launch */
  int32_t aliases;        /* of an input: the output that is the very same view, else -1 */
  uint64_t flags;         /* BP_OPERAND_*: facts, which a backend is free to ignore */
} bp_operand;

typedef struct bp_attribute {
  size_t struct_size;
  const char* name;
  const int64_t* values;
  size_t value_count;
} bp_attribute;

/* Permissions and wishes, which a backend is free to ignore. */
enum {
  BP_OP_ALLOW_TF32 = 1,
  BP_OP_SAVE_SCRATCH = 2 /* memory is short, so a slower kernel with less scratch is better */
};

/* A standard op arrives validated, with a first output that is not empty. An op of the backend's
 * own is named "<backend>.<op>", and arrives as the host called it: check it yourself. */
typedef struct bp_op {
  size_t struct_size;
  const char* name;
  const bp_operand* const* outputs; /* an optional operand that is left out is null, */
  size_t output_count;
  const bp_operand* const* inputs; /* or past the count */
  size_t input_count;
  const bp_attribute* const* attributes; /* only those that differ from their default */
  size_t attribute_count;
  size_t scalar_count;
  uint32_t flags; /* BP_OP_* */
} bp_op;

typedef struct bp_launch {
  size_t struct_size;
  const bp_address* outputs; /* as many of each as at prepare; an empty operand may be null */
  const bp_address* inputs;
  const bp_scalar* scalars;
  bp_address scratch; /* of the size that prepare asked for; its contents are unspecified */
} bp_launch;

/* ---- The table ---- */

/* Without queues, every call has finished its work when it returns. With queues, the calls that
 * take one may return first, and the framework keeps what they use alive until a fence has passed.
 */
typedef struct bp_backend {
  size_t struct_size;
  int32_t abi_major, abi_minor; /* this header's; these three fields stay in every major version */
  const char* name;
  const bp_option_spec* const* options;
  size_t option_count;

  /* Required. */

  /* Calls `sink` for each device, in the order of their indices. Any thread; may block. With no
   * device, return BP_UNAVAILABLE or BP_UNUSABLE and say why. */
  bp_code (*list_devices)(const bp_settings* settings, bp_device_sink sink, void* user,
                          bp_error* error);
  /* Any thread; may block. `index` is that of a listed device, which may be open several times at
   * once. */
  bp_code (*open)(int32_t index, const bp_settings* settings, bp_context* context, bp_error* error);
  /* The last call on a context, after all that it made has been given back. May block. */
  void (*close)(bp_context context);
  /* `bytes` is not 0, and a null result counts as out of memory. May block. Do not cache. */
  bp_code (*allocate)(bp_context context, uint64_t bytes, void** memory, bp_error* error);
  /* No queued work uses `memory` any more. May block. */
  void (*deallocate)(bp_context context, void* memory);
  /* `direction` is a BP_COPY_*. The ranges do not overlap, and `bytes` is not 0. With queues, the
   * host's side comes from host_allocate if there is one. */
  bp_code (*copy)(bp_context context, bp_queue queue, int32_t direction, bp_address dst,
                  bp_address src, uint64_t bytes, bp_error* error);

  /* Queues: all of the next eight, or none. Only fence_wait should block for long. */

  bp_code (*queue_create)(bp_context context, bp_queue* queue, bp_error* error);
  /* The queue is idle. */
  void (*queue_destroy)(bp_context context, bp_queue queue);
  /* Later work on `queue` waits for a recorded fence of the same context. */
  bp_code (*queue_wait)(bp_context context, bp_queue queue, bp_fence fence, bp_error* error);
  bp_code (*fence_create)(bp_context context, int32_t timed, bp_fence* fence, bp_error* error);
  void (*fence_destroy)(bp_context context, bp_fence fence);
  /* The fence will pass when the work now in `queue` has ended. It may be recorded again once it
   * has passed and no queue waits for it. */
  bp_code (*fence_record)(bp_context context, bp_queue queue, bp_fence fence, bp_error* error);
  /* Asking again and again must be enough for a fence to pass. If work since the queue's previous
   * fence has failed, this and fence_wait return that failure, every time, once the work has ended.
   * Several threads may ask about one fence. */
  bp_code (*fence_query)(bp_context context, bp_fence fence, int32_t* passed, bp_error* error);
  /* Blocks until the fence has passed. */
  bp_code (*fence_wait)(bp_context context, bp_fence fence, bp_error* error);

  /* Queues, each optional. */

  /* Both fences are timed and have passed. */
  bp_code (*fence_elapsed)(bp_context context, bp_fence from, bp_fence to, double* seconds,
                           bp_error* error);
  /* Makes a queue of a native one that the host owns; queue_destroy must leave that one alive. */
  bp_code (*queue_import)(bp_context context, void* native, bp_queue* queue, bp_error* error);

  /* Memory, each optional. */

  bp_code (*memset)(bp_context context, bp_queue queue, bp_address dst, uint8_t value,
                    uint64_t bytes, bp_error* error);
  /* Pinned host memory, aligned to 64 bytes at least; both calls or neither. They may block. */
  bp_code (*host_allocate)(bp_context context, uint64_t bytes, void** memory, bp_error* error);
  void (*host_deallocate)(bp_context context, void* memory);
  bp_code (*memory_info)(bp_context context, uint64_t* free_bytes, uint64_t* total_bytes,
                         bp_error* error);
  /* Copies between two contexts of this backend. `context` is one of them, and owns `queue`. */
  bp_code (*copy_peer)(bp_context context, bp_queue queue, bp_context dst_context, bp_address dst,
                       bp_context src_context, bp_address src, uint64_t bytes, bp_error* error);
  /* Checks that `native` is `bytes` of this device's memory, and gives its address. The host
   * keeps it alive; it never reaches deallocate. */
  bp_code (*memory_import)(bp_context context, void* native, uint64_t bytes, bp_address* address,
                           bp_error* error);

  /* Ops: all three, or none. */

  /* May block. Return BP_UNSUPPORTED with the reason for an op, operand, attribute or scalar that
   * you do not know or do not do; a null operand counts as none. `scratch_bytes` is the device
   * memory that a launch needs, or 0. Do not cache: the framework does. */
  bp_code (*prepare)(bp_context context, const bp_op* op, bp_kernel* kernel,
                     uint64_t* scratch_bytes, bp_error* error);
  /* A thread-safe device may see one kernel launched on several streams at once. */
  bp_code (*launch)(bp_context context, bp_queue queue, bp_kernel kernel, const bp_launch* launch,
                    bp_error* error);
  /* Every launch of `kernel` has ended. */
  void (*release)(bp_context context, bp_kernel kernel);

  /* Others, each optional. */

  /* A table of further calls that lives as long as `context`, or null. Does not block.
   * extensions.h has those that the framework asks for. */
  const void* (*extension)(bp_context context, const char* name);
  /* The calling thread has gone idle; give back what you keep for it, such as helper threads. */
  void (*thread_idle)(bp_context context);
  /* Lets this device's kernels and copies reach the memory of another context of the backend, and
   * tells whether they can. Only thread-safe devices are asked. May block. */
  bp_code (*peer_enable)(bp_context context, bp_context peer, int32_t* enabled, bp_error* error);

  /* Constants: both, or neither. */

  /* The size of a constant input in the form that `kernel` wants it; 0 to take it as it is. If it
   * is not 0, every launch gets the packed copy's address in place of that input's. */
  uint64_t (*packed_bytes)(bp_context context, bp_kernel kernel, size_t input);
  /* Writes that form to `dst`, which is aligned as an allocation is. The framework owns it. */
  bp_code (*pack)(bp_context context, bp_queue queue, bp_kernel kernel, size_t input,
                  bp_address dst, bp_address src, bp_error* error);

  /* Constants, optional; since 1.1. */

  /* A name for that form, which lives as long as `kernel`. Kernels that give one name for the same
   * view of a constant share one packed copy. With null, the copy is this kernel's alone. */
  const char* (*packed_format)(bp_context context, bp_kernel kernel, size_t input);
} bp_backend;

/* Returns a table that lives as long as the process. It is called once, is told the host's ABI
 * version, and should touch no hardware. */
typedef const bp_backend* bp_plugin_entry(int32_t host_major, int32_t host_minor);
__attribute__((visibility("default"))) bp_plugin_entry backplane_plugin_entry;

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* BACKPLANE_ABI_H */
