/* Benchmarks start a plotter if they are asked to. These let them build, and then fail. */
#include_next <stdio.h>

#if !defined FALLOW_STDIO_H &&                                                 \
    (defined __cplusplus || !defined __STRICT_ANSI__ || defined _GNU_SOURCE || \
     defined _XOPEN_SOURCE || defined _POSIX_C_SOURCE)
#define FALLOW_STDIO_H

#ifdef __cplusplus
extern "C" {
#endif

FILE* popen(const char*, const char*);
int pclose(FILE*);

#ifdef __cplusplus
}
#endif

#endif
