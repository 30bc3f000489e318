/* Uses all of <fallow/client.h>: caller probe.so. It prints the first check that fails. */
#include <fallow/client.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(int holds, int line) {
  if (holds) return;
  printf("line %d: %s\n", line, fallow_last_error());
  exit(1);
}
#define CHECK(condition) check(condition, __LINE__)

static const fallow_function* find(fallow_lease* lease, const char* name) {
  const fallow_function* function = NULL;
  CHECK(fallow_lease_function(lease, name, NULL, &function) == 0);
  return function;
}

static void call(fallow_lease* lease) {
  char reply[16];
  size_t written = 0;
  CHECK(fallow_invoke(find(lease, "initial"), NULL, 0, reply, sizeof reply, &written) == 0);
  CHECK(written == 2 && memcmp(reply, "hi", 2) == 0);

  enum { SIZE = 1 << 20 };
  void* memory = NULL;
  CHECK(fallow_lease_allocate(lease, SIZE, &memory) == 0);
  unsigned char* bytes = memory;
  for (size_t i = 0; i < SIZE; ++i) bytes[i] = 1;
  CHECK(fallow_invoke(find(lease, "invert"), bytes, SIZE / 2, bytes + SIZE / 2, SIZE / 2, NULL) ==
        0);
  CHECK(bytes[0] == 1 && bytes[SIZE - 1] == 254);
  fallow_free(memory);
}

static void submit(fallow_lease* lease) {
  char replies[3][16];
  fallow_pending* calls[3] = {NULL};
  size_t place = 0;
  const fallow_function* nap = find(lease, "sleep");
  CHECK(fallow_lease_ready_workers(lease) == 2);
  CHECK(fallow_submit(nap, "3600000", 7, replies[0], 16, &calls[0]) == 0);
  CHECK(fallow_try_submit(nap, "3600000", 7, replies[1], 16, &calls[1]) == 0 && calls[1]);
  CHECK(fallow_try_submit(nap, "1", 1, replies[2], 16, &calls[2]) == 0 && !calls[2]);
  CHECK(fallow_lease_ready_workers(lease) == 0 && !fallow_pending_ready(calls[0]));
  fallow_pending_cancel(&calls[1]);
  CHECK(fallow_submit(nap, "1", 1, replies[2], 16, &calls[2]) == 0);
  CHECK(fallow_pending_wait_any(calls, 3, &place) == 0 && place == 2);
  CHECK(fallow_pending_ready(calls[2]) && fallow_pending_get(&calls[2], NULL) == 0 && !calls[2]);
  CHECK(fallow_pending_get(&calls[2], NULL) == FALLOW_ERROR_INVALID_ARGUMENT);
  fallow_lease_close(lease);
  CHECK(fallow_pending_get(&calls[0], NULL) == FALLOW_ERROR_LEASE_ENDED);
}

static void fail(fallow_lease* lease) {
  const fallow_function* function = NULL;
  const fallow_call_options hasty = {.timeout = 0.05};
  CHECK(fallow_invoke(find(lease, "fail"), "why", 3, NULL, 0, NULL) ==
        FALLOW_ERROR_FUNCTION_FAILED);
  CHECK(strstr(fallow_last_error(), "why") != NULL);
  CHECK(fallow_invoke(NULL, NULL, 0, NULL, 0, NULL) == FALLOW_ERROR_INVALID_ARGUMENT);
  CHECK(fallow_lease_function(lease, "none", NULL, &function) == FALLOW_ERROR_UNKNOWN_FUNCTION);
  CHECK(fallow_lease_function(lease, "sleep", &hasty, &function) == 0);
  CHECK(fallow_invoke(function, "3600000", 7, NULL, 0, NULL) == FALLOW_ERROR_TIMED_OUT);
}

static void share(fallow_lease* lease) {
  char replies[2][9];
  size_t written[2] = {0};
  fallow_memory_options options = {.size = 100};
  fallow_memory* memory = NULL;
  double left = 0;
  CHECK(fallow_invoke_group(find(lease, "census"), NULL, 0, replies, 9, written) == 0);
  CHECK(written[1] == 9 && memcmp(replies, "0 of 2: 11 of 2: 1", 18) == 0);
  CHECK(fallow_invoke_group(find(lease, "census"), NULL, 0, replies, 8, NULL) ==
        FALLOW_ERROR_REPLY_TOO_LARGE);
  CHECK(fallow_memory_open(&options, &memory) == 0 && fallow_lease_attach(lease, memory) == 0);
  CHECK(fallow_memory_write(memory, 1, "ab", 2) == 0);
  CHECK(fallow_memory_read(memory, 2, replies[0], 2) == 0 && strcmp(replies[0], "b") == 0);
  CHECK(fallow_memory_read(memory, 99, replies[0], 2) == FALLOW_ERROR_INVALID_ARGUMENT);
  CHECK(fallow_invoke(find(lease, "recall"), "3", 1, replies[0], 3, NULL) == 0 &&
        replies[0][1] == 'a');
  CHECK(fallow_memory_notice(memory, 0, &left) == 0 && left < 0);
  fallow_memory_close(memory);
  CHECK(fallow_invoke(find(lease, "recall"), "3", 1, replies[0], 3, NULL) ==
        FALLOW_ERROR_LEASE_ENDED);
}

int main(int argc, char** argv) {
  fallow_lease_options options = {.workers = 2, .memory = 1 << 29, .init = "hi", .init_size = 2};
  fallow_lease* lease = NULL;
  fallow_lease* guest = NULL;
  const char* token = NULL;
  CHECK(argc == 2 && fallow_lease_open(&options, &lease) == FALLOW_ERROR_INVALID_ARGUMENT);
  options.code = argv[1];
  CHECK(fallow_lease_open(&options, &lease) == 0);
  share(lease);
  submit(lease);

  options.shared = 1;
  CHECK(fallow_lease_open(&options, &lease) == 0 && fallow_lease_token(lease, &token) == 0);
  CHECK(fallow_lease_join(token, &guest) == 0);
  call(guest);
  fail(guest);
  fallow_lease_close(guest);
  call(lease);
  fallow_lease_close(lease);
  return puts("all is well") < 0;
}
