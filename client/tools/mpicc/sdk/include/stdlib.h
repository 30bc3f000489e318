/* What programs take for granted of glibc's: the status of `system`, and its names for integers. */
#include_next <stdlib.h>

#if !defined FALLOW_STDLIB_H &&                                                \
    (defined __cplusplus || !defined __STRICT_ANSI__ || defined _GNU_SOURCE || \
     defined _XOPEN_SOURCE || defined _POSIX_C_SOURCE)
#define FALLOW_STDLIB_H

#ifndef WEXITSTATUS
#define WEXITSTATUS(status) ((status) >> 8 & 255)
#define WIFEXITED(status) (((status) & 127) == 0)
#endif

typedef __INT8_TYPE__ __int8_t;
typedef __INT16_TYPE__ __int16_t;
typedef __INT32_TYPE__ __int32_t;
typedef __INT64_TYPE__ __int64_t;
typedef __UINT8_TYPE__ __uint8_t;
typedef __UINT16_TYPE__ __uint16_t;
typedef __UINT32_TYPE__ __uint32_t;
typedef __UINT64_TYPE__ __uint64_t;

#endif
