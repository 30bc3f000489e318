/* The end of <fallow/function.h>, in a Wasm module. There the services are imports, and only the
 * module can make a table of pointers to them. */
#ifndef FALLOW_DETAIL_WASM_ENTRY_H
#define FALLOW_DETAIL_WASM_ENTRY_H

#include <fallow/detail/wasm.h>
#include <stdio.h>

#define FALLOW_DETAIL_WASM_IMPORT(name) __attribute__((import_module("fallow1"), import_name(name)))

#ifdef __cplusplus
extern "C" {
#endif

FALLOW_DETAIL_WASM_IMPORT("reply") void* fallow_detail_reply(fallow_call* call, size_t size);
FALLOW_DETAIL_WASM_IMPORT("fail") int fallow_detail_fail(fallow_call* call, const char* message);
FALLOW_DETAIL_WASM_IMPORT("borrow")
void* fallow_detail_borrow(fallow_call* call, const void* remote_span);
FALLOW_DETAIL_WASM_IMPORT("perform") int fallow_detail_obey(fallow_call* call, fallow_order* order);

static __inline__ fallow_call* fallow_detail_equip(fallow_call* call) {
  static const fallow_services services = {sizeof(fallow_services), fallow_detail_reply,
                                           fallow_detail_fail,      fallow_detail_borrow,
                                           fallow_detail_obey,      NULL};
  call->services = &services;
  return call;
}

#ifdef __cplusplus
}
#endif

#define FALLOW_DETAIL_ENTRY(symbol)                                            \
  static int symbol(fallow_call* call);                                        \
  FALLOW_DETAIL_EXPORT int wasm_##symbol(fallow_call* call);                   \
  FALLOW_DETAIL_EXPORT                                                         \
  __attribute__((export_name(#symbol))) int wasm_##symbol(fallow_call* call) { \
    const int status = symbol(fallow_detail_equip(call));                      \
    fflush(stdout); /* A module never exits, so nothing else would. */         \
    return status;                                                             \
  }                                                                            \
  static int symbol(fallow_call* call __attribute__((unused)))

#endif
