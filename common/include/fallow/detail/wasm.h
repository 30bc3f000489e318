/* What a Wasm module exports, so that Fallow can put data in its memory. */
#ifndef FALLOW_DETAIL_WASM_H
#define FALLOW_DETAIL_WASM_H

#include <stdlib.h>

#ifdef __cplusplus
extern "C" {
#endif

void* fallow_detail_reallocate(void* old, size_t size);
/* Weak, since every file that includes this defines it. */
__attribute__((weak, export_name("fallow_reallocate"))) void* fallow_detail_reallocate(
    void* old, size_t size) {
  if (size > 0) return realloc(old, size);
  free(old);
  return NULL;
}

#ifdef __cplusplus
}
#endif

#endif
