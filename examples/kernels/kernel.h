/* Each kernel takes a size as text, makes up data of that size, and replies with a checksum. */
#ifndef KERNEL_H
#define KERNEL_H

#include <fallow/function.h>
#include <stdio.h>
#include <stdlib.h>

#define KERNEL_USAGE "give a size from 1 to 8192, as text"

/* 0 if the input is no size. */
static inline size_t size_in(const fallow_call* call) {
  const char* text = call->input;
  size_t size = 0;
  for (size_t i = 0; i < call->input_size && i < 8 && text[i] >= '0' && text[i] <= '9'; ++i)
    size = size * 10 + (size_t)(text[i] - '0');
  return size <= 8192 ? size : 0;
}

/* `count` numbers from 0 to 1, the same each time; or NULL. */
static inline float* made_up(size_t count) {
  float* numbers = aligned_alloc(64, (count * sizeof(float) + 63) / 64 * 64);
  for (size_t i = 0; numbers && i < count; ++i)
    numbers[i] = (float)(((unsigned)i * 2654435761U) >> 16) / 65536.0F;
  return numbers;
}

static inline int reply_with_sum(fallow_call* call, const float* numbers, size_t count) {
  double sum = 0;
  for (size_t i = 0; i < count; ++i) sum += numbers[i];
  char* text = fallow_reply(call, 32);
  if (!text) return FALLOW_NO_ROOM;
  return fallow_reply(call, (size_t)snprintf(text, 32, "%.6g\n", sum)) ? 0 : FALLOW_NO_ROOM;
}

#endif
