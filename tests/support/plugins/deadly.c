/* Would kill or disturb a host. Copies of it differ in their file's name, which is a moment and a
 * deed, as in libbackplane_load_abort.so. The option `spare` makes it list its devices in peace. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <backplane/abi.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ThreadSanitizer changes the status of a process that exits inside dlopen. */
#ifdef __SANITIZE_THREAD__
#include <sys/syscall.h>
#define exit(status) syscall(SYS_exit_group, status)
#endif

#define NEVER_CALLED(slot) (__typeof__(slot))(void (*)(void))abort

static char name[64];

static void act(const char* moment) {
  if (strstr(name, moment) != name) return;
  if (strstr(name, "crash") != NULL) (void)raise(SIGSEGV);
  if (strstr(name, "abort") != NULL) (void)fputs("no licence\n", stderr), abort();
  if (strstr(name, "exit") != NULL) exit(0);
  if (strstr(name, "noise") != NULL) (void)puts("Acme driver 1.0");
  if (strstr(name, "mutter") != NULL) (void)fputs("Acme driver 1.0\n", stderr);
  if (strstr(name, "daemon") != NULL && fork() == 0) (void)sleep(20), _exit(0);
  while (strstr(name, "flood") != NULL) (void)puts("passed");
  while (strstr(name, "hang") != NULL) (void)signal(SIGTERM, SIG_IGN), pause();
}

__attribute__((constructor)) static void load(void) {
  Dl_info info;
  dladdr(name, &info);
  const char* start = strchr(strrchr(info.dli_fname, '/'), '_') + 1;
  for (size_t i = 0; start[i] != '.'; ++i) name[i] = start[i];
  act("load");
}

static bp_code list_devices(const bp_settings* settings, bp_device_sink sink, void* user,
                            bp_error* error) {
  const bp_device_info info = {.struct_size = sizeof(info), .name = name};
  (void)error;
  if (strcmp(settings->values[0], "true") != 0) act("list");
  if (strcmp(settings->values[1], "true") == 0) abort();
  sink(user, &info);
  return BP_OK;
}

const bp_backend* backplane_plugin_entry(int32_t host_major, int32_t host_minor) {
  static const bp_option_spec spare = {sizeof(spare), "spare", BP_OPTION_BOOL, "false", "", 0, 0};
  static const bp_option_spec doom = {sizeof(doom), "doom", BP_OPTION_BOOL, "false", "", 0, 0};
  static const bp_option_spec* const options[] = {&spare, &doom};
  static bp_backend table = {sizeof(table), .name = name, .options = options, .option_count = 2};
  act("entry");
  table.abi_major = host_major;
  table.abi_minor = host_minor;
  /* No device is opened, so the other five required calls need only be there. */
  table.open = NEVER_CALLED(table.open);
  table.close = NEVER_CALLED(table.close);
  table.allocate = NEVER_CALLED(table.allocate);
  table.deallocate = NEVER_CALLED(table.deallocate);
  table.copy = NEVER_CALLED(table.copy);
  table.list_devices = list_devices;
  if (strstr(name, "garbage") != NULL) table.name = (const char*)8;
  return &table;
}
