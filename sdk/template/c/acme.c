/* The backend "acme". The host's heap stands in for its memory: put your driver's calls in its
 * place. <backplane/abi.h> states the contract of every call. */
#include <backplane/abi.h>
#include <stdlib.h>
#include <string.h>

struct bp_context_t {
  int32_t index;
};

/* Writes no more than the caller's struct has room for. */
static bp_code fail(bp_error* error, bp_code code, const char* message) {
  const size_t start = offsetof(bp_error, message);
  if (error->struct_size > start) {
    const size_t room = error->struct_size - start - 1;
    const size_t length = strlen(message) < room ? strlen(message) : room;
    memcpy(error->message, message, length);
    error->message[length] = '\0';
  }
  return code;
}

/* With no device, fail with BP_UNAVAILABLE and the reason. */
static bp_code list_devices(const bp_settings* settings, bp_device_sink sink, void* user,
                            bp_error* error) {
  const bp_device_info info = {.struct_size = sizeof(info),
                               .name = "Acme simulator",
                               .type = 12, /* DLPack's kDLExtDev */
                               .kind = BP_KIND_ACCELERATOR,
                               .flags = BP_DEVICE_SIMULATED, /* so that "auto" passes it over */
                               .memory_total = (uint64_t)4 << 30,
                               .alignment = 8};
  (void)settings, (void)error;
  sink(user, &info);
  return BP_OK;
}

static bp_code open_device(int32_t index, const bp_settings* settings, bp_context* context,
                           bp_error* error) {
  bp_context made = malloc(sizeof(*made));
  (void)settings;
  if (made == NULL) return fail(error, BP_OUT_OF_MEMORY, "the host is out of memory");
  made->index = index;
  *context = made;
  return BP_OK;
}

static void close_device(bp_context context) { free(context); }

/* Any handle will do. The framework does the caching. */
static bp_code allocate(bp_context context, uint64_t bytes, void** memory, bp_error* error) {
  void* made = malloc(bytes);
  (void)context;
  if (made == NULL) return fail(error, BP_OUT_OF_MEMORY, "the device is out of memory");
  *memory = made;
  return BP_OK;
}

static void deallocate(bp_context context, void* memory) {
  (void)context;
  free(memory);
}

/* Each side is a handle, or a pointer on the host, plus an offset. */
static bp_code copy(bp_context context, bp_queue queue, int32_t direction, bp_address dst,
                    bp_address src, uint64_t bytes, bp_error* error) {
  (void)context, (void)queue;
  if (direction < BP_COPY_TO_DEVICE || direction > BP_COPY_ON_DEVICE)
    return fail(error, BP_UNSUPPORTED, "it does not know that kind of copy");
  memcpy((char*)dst.memory + dst.offset, (const char*)src.memory + src.offset, bytes);
  return BP_OK;
}

const bp_backend* backplane_plugin_entry(int32_t host_major, int32_t host_minor) {
  static const bp_backend table = {.struct_size = sizeof(table),
                                   .abi_major = BP_ABI_MAJOR,
                                   .abi_minor = BP_ABI_MINOR,
                                   .name = "acme",
                                   .list_devices = list_devices,
                                   .open = open_device,
                                   .close = close_device,
                                   .allocate = allocate,
                                   .deallocate = deallocate,
                                   .copy = copy};
  (void)host_major, (void)host_minor;
  return &table;
}
