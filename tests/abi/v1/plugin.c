/* A plugin of ABI 1.0, which is built against the headers beside it and never changes. It has an
 * option, a property, queues with timed fences, pinned memory, an op and an extension. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */
#include <backplane/extensions.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct bp_context_t {
  char unused;
};
struct bp_queue_t {
  char unused;
};
struct bp_fence_t {
  double seconds;
};
struct bp_kernel_t {
  int64_t count;
};

static bp_code fail(bp_error* error, bp_code code, const char* message) {
  const size_t start = offsetof(bp_error, message);
  /* NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.*) */
  if (error->struct_size > start)
    snprintf(error->message, error->struct_size - start, "%s", message);
  return code;
}

#define MEMORY ((uint64_t)1 << 30)
#define MAKE(result, bytes)                                                       \
  do {                                                                            \
    void* made = NULL;                                                            \
    if ((bytes) > MEMORY || posix_memalign(&made, 64, bytes) != 0)                \
      return fail(error, BP_OUT_OF_MEMORY, "the frozen device is out of memory"); \
    *(result) = made;                                                             \
  } while (0)

static char* at(bp_address address) { return (char*)address.memory + address.offset; }

static bp_code list_devices(const bp_settings* settings, bp_device_sink sink, void* user,
                            bp_error* error) {
  const bp_property property = {"greeting", settings->values[0]};
  const bp_device_info info = {.struct_size = sizeof(info),
                               .name = "Frozen at 1.0",
                               .uuid = "frozen-0",
                               .type = 12,
                               .kind = BP_KIND_ACCELERATOR,
                               .flags = BP_DEVICE_SIMULATED | BP_DEVICE_SPLITS_BLOCKS,
                               .queue_count = 64,
                               .memory_total = MEMORY,
                               .alignment = 64,
                               .properties = &property,
                               .property_count = 1};
  sink(user, &info);
  return BP_OK;
}

static bp_code open_device(int32_t index, const bp_settings* settings, bp_context* context,
                           bp_error* error) {
  settings->services->log(BP_LOG_INFO, settings->values[0]);
  MAKE(context, sizeof(**context));
  return BP_OK;
}
static void close_device(bp_context context) { free(context); }

static bp_code allocate(bp_context context, uint64_t bytes, void** memory, bp_error* error) {
  MAKE(memory, bytes);
  return BP_OK;
}
static void deallocate(bp_context context, void* memory) { free(memory); }

static bp_code copy(bp_context context, bp_queue queue, int32_t direction, bp_address dst,
                    bp_address src, uint64_t bytes, bp_error* error) {
  if (direction < BP_COPY_TO_DEVICE || direction > BP_COPY_ON_DEVICE)
    return fail(error, BP_UNSUPPORTED, "it does not know that kind of copy");
  memcpy(at(dst), at(src), bytes);
  return BP_OK;
}
static bp_code set(bp_context context, bp_queue queue, bp_address dst, uint8_t value,
                   uint64_t bytes, bp_error* error) {
  memset(at(dst), value, bytes);
  return BP_OK;
}

/* Work ends before its call returns, so a fence has passed as soon as it is recorded. */
static bp_code queue_create(bp_context context, bp_queue* queue, bp_error* error) {
  MAKE(queue, sizeof(**queue));
  return BP_OK;
}
static void queue_destroy(bp_context context, bp_queue queue) { free(queue); }
static bp_code queue_wait(bp_context context, bp_queue queue, bp_fence fence, bp_error* error) {
  return BP_OK;
}
static bp_code fence_create(bp_context context, int32_t timed, bp_fence* fence, bp_error* error) {
  MAKE(fence, sizeof(**fence));
  return BP_OK;
}
static void fence_destroy(bp_context context, bp_fence fence) { free(fence); }
static bp_code fence_record(bp_context context, bp_queue queue, bp_fence fence, bp_error* error) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  fence->seconds = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
  return BP_OK;
}
static bp_code fence_query(bp_context context, bp_fence fence, int32_t* passed, bp_error* error) {
  *passed = 1;
  return BP_OK;
}
static bp_code fence_wait(bp_context context, bp_fence fence, bp_error* error) { return BP_OK; }
static bp_code fence_elapsed(bp_context context, bp_fence from, bp_fence to, double* seconds,
                             bp_error* error) {
  *seconds = to->seconds - from->seconds;
  return BP_OK;
}

/* The number of elements of a dense f32 operand; else 0. */
static int64_t dense_count(const bp_operand* operand) {
  int64_t count = 1;
  if (operand == NULL || operand->dtype.code != BP_FLOAT || operand->dtype.bits != 32 ||
      operand->dtype.lanes != 1)
    return 0;
  for (int32_t axis = operand->rank - 1; axis >= 0; --axis) {
    if (operand->shape[axis] != 1 && operand->strides[axis] != count) return 0;
    count *= operand->shape[axis];
  }
  return count;
}

static bp_code prepare(bp_context context, const bp_op* op, bp_kernel* kernel,
                       uint64_t* scratch_bytes, bp_error* error) {
  if (strcmp(op->name, "axpby") != 0 || op->output_count != 1 || op->input_count != 2 ||
      op->attribute_count != 0 || op->scalar_count != 2 || dense_count(op->outputs[0]) == 0 ||
      dense_count(op->inputs[0]) == 0 || dense_count(op->inputs[1]) == 0)
    return fail(error, BP_UNSUPPORTED, "it has only axpby, for dense f32");
  MAKE(kernel, sizeof(**kernel));
  (*kernel)->count = dense_count(op->outputs[0]);
  *scratch_bytes = 0;
  return BP_OK;
}
static bp_code launch(bp_context context, bp_queue queue, bp_kernel kernel, const bp_launch* with,
                      bp_error* error) {
  float* out = (float*)at(with->outputs[0]);
  const float* x = (const float*)at(with->inputs[0]);
  const float* y = (const float*)at(with->inputs[1]);
  if (with->scalars[0].type != BP_SCALAR_F64 || with->scalars[1].type != BP_SCALAR_F64)
    return fail(error, BP_UNSUPPORTED, "it takes f64 scalars");
  for (int64_t i = 0; i < kernel->count; ++i)
    out[i] = (float)with->scalars[0].value.f64 * x[i] + (float)with->scalars[1].value.f64 * y[i];
  return BP_OK;
}
static void release(bp_context context, bp_kernel kernel) { free(kernel); }

static __thread bp_context current;
static bp_code current_enter(bp_context context, void** previous, bp_error* error) {
  *previous = current;
  current = context;
  return BP_OK;
}
static void current_leave(bp_context context, void* previous) { current = previous; }
static bp_code is_current(bp_context context, int32_t* answer, bp_error* error) {
  *answer = current == context;
  return BP_OK;
}
static const void* extension(bp_context context, const char* name) {
  static const bp_current table = {sizeof(table), current_enter, current_leave, is_current};
  return strcmp(name, BP_CURRENT_EXTENSION) == 0 ? &table : NULL;
}

const bp_backend* backplane_plugin_entry(int32_t host_major, int32_t host_minor) {
  static const bp_option_spec greeting = {.struct_size = sizeof(greeting),
                                          .name = "greeting",
                                          .type = BP_OPTION_STRING,
                                          .default_value = "hello",
                                          .help = "What it logs as it opens"};
  static const bp_option_spec* const options[] = {&greeting};
  static const bp_backend table = {.struct_size = sizeof(table),
                                   .abi_major = BP_ABI_MAJOR,
                                   .abi_minor = BP_ABI_MINOR,
                                   .name = "frozen",
                                   .options = options,
                                   .option_count = 1,
                                   .list_devices = list_devices,
                                   .open = open_device,
                                   .close = close_device,
                                   .allocate = allocate,
                                   .deallocate = deallocate,
                                   .copy = copy,
                                   .queue_create = queue_create,
                                   .queue_destroy = queue_destroy,
                                   .queue_wait = queue_wait,
                                   .fence_create = fence_create,
                                   .fence_destroy = fence_destroy,
                                   .fence_record = fence_record,
                                   .fence_query = fence_query,
                                   .fence_wait = fence_wait,
                                   .fence_elapsed = fence_elapsed,
                                   .memset = set,
                                   .host_allocate = allocate,
                                   .host_deallocate = deallocate,
                                   .prepare = prepare,
                                   .launch = launch,
                                   .release = release,
                                   .extension = extension};
  return &table;
}
