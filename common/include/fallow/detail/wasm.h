/* What a Wasm module exports, so that Fallow can put data in its memory and give it a directory. */
#ifndef FALLOW_DETAIL_WASM_H
#define FALLOW_DETAIL_WASM_H

#include <stdlib.h>
#include <unistd.h>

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

/* With no working directory, the C library takes /a and a for the same path. */
extern char* __wasilibc_cwd;
void fallow_detail_enter_directory(void);
__attribute__((weak, constructor(101), export_name("fallow_enter_directory"))) void
fallow_detail_enter_directory(void) {
  char* directory = getenv("FALLOW_DIRECTORY");
  if (directory != NULL && chdir(directory) != 0) __wasilibc_cwd = directory;
}

#ifdef __cplusplus
}
#endif

#endif
