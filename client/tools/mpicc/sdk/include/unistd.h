/* Older releases of wasi-libc lack this. */
#include_next <unistd.h>

#if !defined FALLOW_UNISTD_H &&                                                \
    (defined __cplusplus || !defined __STRICT_ANSI__ || defined _GNU_SOURCE || \
     defined _XOPEN_SOURCE || defined _POSIX_C_SOURCE)
#define FALLOW_UNISTD_H

#ifdef __cplusplus
extern "C" {
#endif

int getpagesize(void);

#ifdef __cplusplus
}
#endif

#endif
