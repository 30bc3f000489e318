/* Functions with bugs. The tests find a line by the comment on it. */
#include <fallow/function.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static void store(int* where) { *(volatile int*)where = 1; /* store */ }

FALLOW_FUNCTION(wild) {
  store((int*)0x1234); /* wild */
  return call == NULL;
}

FALLOW_FUNCTION(divide) { return (int)(100 / call->input_size); /* divide */ }

FALLOW_FUNCTION(null_call) {
  void (*volatile callback)(void) = NULL;
  callback(); /* null_call */
  return call == NULL;
}

static int descend(int depth) { return depth < 0 ? 0 : descend(depth + 1) + 1; /* descend */ }

FALLOW_FUNCTION(recurse) { return descend(call != NULL); }

FALLOW_FUNCTION(free_twice) {
  void* volatile block = malloc(5000 + call->input_size);
  void* volatile neighbour = malloc(5000);
  free(block);
  free(block); /* free_twice */
  return neighbour == NULL;
}

static void* crash_together(void* barrier) {
  pthread_barrier_wait(barrier);
  store(NULL); /* threads */
  return NULL;
}

FALLOW_FUNCTION(threads) {
  pthread_t all[4];
  pthread_barrier_t barrier;
  pthread_barrier_init(&barrier, NULL, 4);
  for (int i = 0; i < 4; ++i) pthread_create(&all[i], NULL, crash_together, &barrier);
  return pthread_join(all[0], NULL) + (call == NULL);
}

FALLOW_FUNCTION(smash) {
  memset((char*)__builtin_frame_address(0), 0x41, 64 + call->input_size);
  store(NULL);
  return 0;
}

FALLOW_FUNCTION(overrun) {
  volatile char* block = malloc(8); /* allocate */
  block[8 + call->input_size] = 1;  /* overrun */
  return 0;
}

FALLOW_FUNCTION(busy) {
  volatile double sum = 0;
  for (int i = 0; i < 50000000; ++i) sum += i;
  memcpy(fallow_reply(call, 4), "done", 4);
  return 0;
}
