/* Writes the squares to its reply. Halfway it waits until a checkpoint is due, saves one, and in
 * its first try goes no further. The last number says where its last try began. */
#include <fallow/function.h>
#include <stdio.h>
#include <unistd.h>

enum { kCount = 5000 };

FALLOW_FUNCTION(squares) {
  int* squares = fallow_reply(call, (kCount + 1) * sizeof(int));
  size_t size = 0;
  const int* saved = fallow_restore(call, &size);
  const int first = size == sizeof(int) ? *saved : 0;
  for (int i = first; i < kCount; ++i) {
    if (i == kCount / 2 && first == 0) {
      while (!fallow_should_checkpoint(call)) usleep(1000);
      const int status = fallow_checkpoint(call, &i, sizeof i);
      if (status != 0) return status;
      (void)fputs("saved\n", stderr);
      for (;;) usleep(1000);
    }
    squares[i] = i * i;
  }
  squares[kCount] = first;
  return 0;
}
