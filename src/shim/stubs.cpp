// Every name that NVIDIA's library exports, as a weak function that reports itself as our limit.
extern "C" int vmmref_shim_unmodelled(const char* what);

#define VMMREF_STUB(name) \
  extern "C" __attribute__((weak)) int name() { return vmmref_shim_unmodelled(#name); }

#include "stubs.inc"
