/* Waiting and testing, and the statuses that come of it. */
#include <string.h>

#include "bridge.h"

typedef struct GuestStatus {
  int source;
  int tag;
  int error;
  int native[9];
} GuestStatus;

_Static_assert(sizeof(MPI_Status) <= sizeof((GuestStatus){0}.native),
               "this MPI's status is too large");

static GuestStatus* status_at(Address address) { return bytes_at(address, sizeof(GuestStatus)); }

int give_status(int code, const MPI_Status* native, Address status) {
  if (status != 0) {
    GuestStatus* guests = status_at(status);
    guests->source = guest_rank(native->MPI_SOURCE);
    guests->tag = native->MPI_TAG == MPI_ANY_TAG ? GUEST_ANY : native->MPI_TAG;
    memcpy(guests->native, native, sizeof *native);
  }
  return outcome(code);
}

static const MPI_Status* native_status(Address status) {
  static MPI_Status native;
  memcpy(&native, status_at(status)->native, sizeof native);
  return &native;
}

TELLS(Get_count, (Address status, Handle type), (native_status(status), type_of(type)),
      guest_number)
TELLS(Get_elements, (Address status, Handle type), (native_status(status), type_of(type)),
      guest_number)

PASS(Test_cancelled, (Address status, Address result), (native_status(status), int_at(result)))

/* One request. */

MPI_Request* new_request(Address result) {
  const Handle request = add(REQUEST, (Slot){.request = MPI_REQUEST_NULL});
  *int_at(result) = request;
  return &slot_of(REQUEST, request)->request;
}

static MPI_Request* request_at(Address place) { return &slot_of(REQUEST, *int_at(place))->request; }

/* A persistent one outlasts its wait. */
static int settle(int code, Address place) {
  if (*request_at(place) == MPI_REQUEST_NULL) drop(REQUEST, place);
  return code;
}

PASS(Start, (Address place), (request_at(place)))
PASS(Cancel, (Address place), (request_at(place)))

IMPORT(Request_free, Address place) {
  return outcome(settle(MPI_Request_free(request_at(place)), place));
}

IMPORT(Wait, Address place, Address status) {
  MPI_Status native = {0};
  return give_status(settle(MPI_Wait(request_at(place), &native), place), &native, status);
}

IMPORT(Test, Address place, Address is_done, Address status) {
  MPI_Status native = {0};
  return give_status(settle(MPI_Test(request_at(place), int_at(is_done), &native), place), &native,
                     status);
}

IMPORT(Request_get_status, Handle request, Address is_done, Address status) {
  MPI_Status native = {0};
  return give_status(
      MPI_Request_get_status(slot_of(REQUEST, request)->request, int_at(is_done), &native), &native,
      status);
}

/* Several. */

typedef struct Batch {
  int count;
  Address places;
  Address guests_statuses;
  MPI_Request* requests;
  MPI_Status* statuses;
} Batch;

static Batch gather_requests(int count, Address places, Address statuses) {
  const Handle* handles = ints_at(places, count);
  const Batch batch = {count, places, statuses,
                       (MPI_Request*)scratch(0, count, sizeof(MPI_Request)),
                       statuses != 0 ? scratch(1, count, sizeof(MPI_Status)) : MPI_STATUSES_IGNORE};
  for (int i = 0; i < count; ++i) batch.requests[i] = slot_of(REQUEST, handles[i])->request;
  if (statuses != 0 && count > 0) memset(batch.statuses, 0, (size_t)count * sizeof(MPI_Status));
  return batch;
}

/* Hands the requests back, with the first `finished` statuses. */
static int return_requests(int code, const Batch* batch, int finished) {
  for (int i = 0; i < batch->count; ++i) {
    const Address place = batch->places + (Address)i * 4;
    *request_at(place) = batch->requests[i];
    settle(code, place);
  }
  for (int i = 0; i < finished && batch->guests_statuses != 0; ++i) {
    const Address status = batch->guests_statuses + (Address)i * (Address)sizeof(GuestStatus);
    give_status(MPI_SUCCESS, &batch->statuses[i], status);
    if (code != MPI_SUCCESS) status_at(status)->error = outcome(batch->statuses[i].MPI_ERROR);
  }
  return outcome(code);
}

IMPORT(Startall, int count, Address places) {
  const Batch batch = gather_requests(count, places, 0);
  return return_requests(MPI_Startall(count, batch.requests), &batch, 0);
}

IMPORT(Waitall, int count, Address places, Address statuses) {
  const Batch batch = gather_requests(count, places, statuses);
  return return_requests(MPI_Waitall(count, batch.requests, batch.statuses), &batch, count);
}

IMPORT(Testall, int count, Address places, Address are_done, Address statuses) {
  const Batch batch = gather_requests(count, places, statuses);
  const int code = MPI_Testall(count, batch.requests, int_at(are_done), batch.statuses);
  return return_requests(code, &batch, *int_at(are_done) || code != MPI_SUCCESS ? count : 0);
}

static int return_any(int code, const Batch* batch, Address index, const MPI_Status* native,
                      Address status) {
  *int_at(index) = guest_number(*int_at(index));
  return_requests(MPI_SUCCESS, batch, 0);
  return give_status(code, native, status);
}

IMPORT(Waitany, int count, Address places, Address index, Address status) {
  const Batch batch = gather_requests(count, places, 0);
  MPI_Status native = {0};
  return return_any(MPI_Waitany(count, batch.requests, int_at(index), &native), &batch, index,
                    &native, status);
}

IMPORT(Testany, int count, Address places, Address index, Address is_done, Address status) {
  const Batch batch = gather_requests(count, places, 0);
  MPI_Status native = {0};
  return return_any(MPI_Testany(count, batch.requests, int_at(index), int_at(is_done), &native),
                    &batch, index, &native, status);
}

#define SOME(name)                                                                             \
  IMPORT(name, int count, Address places, Address result, Address indices, Address statuses) { \
    const Batch batch = gather_requests(count, places, statuses);                              \
    int finished = 0;                                                                          \
    const int code =                                                                           \
        MPI_##name(count, batch.requests, &finished, ints_at(indices, count), batch.statuses); \
    *int_at(result) = guest_number(finished);                                                  \
    return return_requests(code, &batch, finished);                                            \
  }

SOME(Waitsome)
SOME(Testsome)
