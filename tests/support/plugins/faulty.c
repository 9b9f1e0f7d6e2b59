/* Plugins that cannot work, one for each FAULT_*. It also shows that abi.h is C99. */
#include <backplane/abi.h>

int helper_function(void);

#if defined(FAULT_helper)
__attribute__((visibility("default"))) int helper_function(void) { return 1; }
#elif !defined(FAULT_noentry)
const bp_backend* backplane_plugin_entry(int32_t host_major, int32_t host_minor) {
  static bp_backend table = {.struct_size = sizeof(bp_backend), .name = "future"};
  table.abi_major = host_major + 1;
  table.abi_minor = host_minor;
#if defined(FAULT_unresolved) || defined(FAULT_orphan)
  if (host_major < 0) helper_function();
#endif
  return &table;
}
#endif

#if defined(FAULT_trap)
__attribute__((constructor)) static void trap(void) { __builtin_trap(); }
#endif
