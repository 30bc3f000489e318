/* Many programs include this and start no thread. One that does start one fails to link. */
#if __has_include_next(<pthread.h>)
#include_next <pthread.h>
#elif !defined FALLOW_PTHREAD_H
#define FALLOW_PTHREAD_H

#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

int pthread_create(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*);
int pthread_join(pthread_t, void**);

#ifdef __cplusplus
}
#endif

#endif
