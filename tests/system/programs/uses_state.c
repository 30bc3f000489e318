/* Uses each operation on state, and replies with what it has seen. */
#include <fallow/state.h>
#include <stdio.h>
#include <string.h>

FALLOW_FUNCTION(tour) {
  const void* value = NULL;
  const char* keys = NULL;
  size_t size = 0;
  size_t keys_size = 0;
  int64_t fence = 0;
  int64_t sum = 0;
  int was_set = 0;
  int was_set_again = 0;
  char text[128];
  int status = fallow_state_lock(call, "c", "door", FALLOW_FOREVER, &fence);
  if (status == 0) status = fallow_state_put(call, "c", "gone", call->input, call->input_size);
  if (status == 0) status = fallow_state_delete(call, "c", "gone");
  if (status == 0) status = fallow_state_get(call, "c", "gone", &value, &size);
  if (status == 0)
    status = fallow_state_compare_and_set(call, "c", "n", value, 0, "4", 1, &was_set);
  if (status == 0)
    status = fallow_state_compare_and_set(call, "c", "n", NULL, 0, "9", 1, &was_set_again);
  if (status == 0) status = fallow_state_add(call, "c", "n", 3, &sum);
  if (status == 0) status = fallow_state_unlock(call, "c", "door", fence);
  if (status == 0) status = fallow_state_keys(call, "c", "", &keys, &keys_size);
  if (status == 0) status = fallow_state_watch(call, "c", "n", &value, &size, FALLOW_FOREVER);
  if (status != 0) return status;
  size = (size_t)snprintf(text, sizeof text, "%d %d %d %zu %s", was_set, was_set_again, (int)sum,
                          keys_size, (const char*)value);
  memcpy(fallow_reply(call, size), text, size);
  return 0;
}
