/* Functions as rFaaS has them: they include nothing of Fallow's. */
#include <stdint.h>
#include <string.h>

/* NOLINTBEGIN(misc-use-internal-linkage): workers find them by name. */

/* It works in its input, as many of them do. */
uint32_t increment(void* in, uint32_t size, void* out) {
  unsigned char* bytes = in;
  for (uint32_t i = 0; i < size; ++i) ++bytes[i];
  memcpy(out, in, size);
  return size;
}

/* Writes as many bytes as its input says, whatever room there is. */
uint32_t fill(void* in, uint32_t size, void* out) {
  uint32_t count = 0;
  if (size == sizeof count) memcpy(&count, in, sizeof count);
  for (uint32_t i = 0; i < count; ++i) ((volatile char*)out)[i] = 'x';
  return count;
}
/* NOLINTEND(misc-use-internal-linkage) */
