/* Two functions on text. Build: cc -shared -fPIC $(pkg-config --cflags fallow) text.c -o text.so */
#include <ctype.h>
#include <fallow/function.h>
#include <stdint.h>

FALLOW_FUNCTION(reverse) {
  const char* in = (const char*)call->input;
  const size_t n = call->input_size;
  if (n == 0) return fallow_fail(call, "nothing to reverse");
  char* out = (char*)fallow_reply(call, n);
  if (!out) return FALLOW_NO_ROOM;
  for (size_t i = 0; i < n; ++i) out[i] = in[n - 1 - i];
  return 0;
}

/* Replies with a uint64_t. */
FALLOW_FUNCTION(count_words) {
  const unsigned char* in = (const unsigned char*)call->input;
  uint64_t* words = (uint64_t*)fallow_reply(call, sizeof *words);
  if (!words) return FALLOW_NO_ROOM;
  *words = 0;
  for (size_t i = 0; i < call->input_size; ++i) {
    if (!isspace(in[i]) && (i == 0 || isspace(in[i - 1]))) ++*words;
  }
  return 0;
}
