/* From one rank to another. */
#include <stdlib.h>

#include "bridge.h"

#define SEND_PARAMETERS (Address data, int count, Handle type, int to, int tag, Handle comm)
#define SEND_ARGUMENTS (DATA(data, count, type), rank_of(to), tag, comm_of(comm))
#define SENDS(name, immediate_name)                                \
  PASS_BOTH(name, immediate_name, SEND_PARAMETERS, SEND_ARGUMENTS) \
  PASS_WITH_REQUEST(name##_init, SEND_PARAMETERS, SEND_ARGUMENTS)

SENDS(Send, Isend)
SENDS(Ssend, Issend)
SENDS(Bsend, Ibsend)
SENDS(Rsend, Irsend)

#define PASS_WITH_STATUS(name, parameters, arguments)                           \
  IMPORT(name, UNPACK parameters, Address status) {                             \
    MPI_Status native = {0};                                                    \
    return give_status(MPI_##name(UNPACK arguments, &native), &native, status); \
  }

#define RECV_PARAMETERS (Address data, int count, Handle type, int from, int tag, Handle comm)
#define RECV_ARGUMENTS (DATA(data, count, type), rank_of(from), tag_of(tag), comm_of(comm))

PASS_WITH_STATUS(Recv, RECV_PARAMETERS, RECV_ARGUMENTS)
PASS_WITH_REQUEST(Irecv, RECV_PARAMETERS, RECV_ARGUMENTS)
PASS_WITH_REQUEST(Recv_init, RECV_PARAMETERS, RECV_ARGUMENTS)

PASS_WITH_STATUS(Sendrecv,
                 (Address in, int in_count, Handle in_type, int to, int in_tag, Address data,
                  int count, Handle type, int from, int tag, Handle comm),
                 (DATA(in, in_count, in_type), rank_of(to), in_tag, DATA(data, count, type),
                  rank_of(from), tag_of(tag), comm_of(comm)))
PASS_WITH_STATUS(Sendrecv_replace,
                 (Address data, int count, Handle type, int to, int in_tag, int from, int tag,
                  Handle comm),
                 (DATA(data, count, type), rank_of(to), in_tag, rank_of(from), tag_of(tag),
                  comm_of(comm)))

/* Probes. */

PASS_WITH_STATUS(Probe, (int from, int tag, Handle comm),
                 (rank_of(from), tag_of(tag), comm_of(comm)))
PASS_WITH_STATUS(Iprobe, (int from, int tag, Handle comm, Address has_come),
                 (rank_of(from), tag_of(tag), comm_of(comm), int_at(has_come)))

static void give_message(MPI_Message message, Address result) {
  const Handle none = MESSAGE << KIND_SHIFT;
  if (message == MPI_MESSAGE_NULL || message == MPI_MESSAGE_NO_PROC) {
    *int_at(result) = message == MPI_MESSAGE_NULL ? none : none + 1;
  } else {
    *int_at(result) = add(MESSAGE, (Slot){.message = message});
  }
}

IMPORT(Mprobe, int from, int tag, Handle comm, Address result, Address status) {
  MPI_Status native = {0};
  MPI_Message message = MPI_MESSAGE_NULL;
  const int code = MPI_Mprobe(rank_of(from), tag_of(tag), comm_of(comm), &message, &native);
  give_message(message, result);
  return give_status(code, &native, status);
}

IMPORT(Improbe, int from, int tag, Handle comm, Address has_come, Address result, Address status) {
  MPI_Status native = {0};
  MPI_Message message = MPI_MESSAGE_NULL;
  const int code =
      MPI_Improbe(rank_of(from), tag_of(tag), comm_of(comm), int_at(has_come), &message, &native);
  give_message(*int_at(has_come) ? message : MPI_MESSAGE_NULL, result);
  return give_status(code, &native, status);
}

static MPI_Message* take_message(Address place) {
  static MPI_Message taken;
  taken = slot_of(MESSAGE, *int_at(place))->message;
  drop(MESSAGE, place);
  return &taken;
}

PASS_WITH_STATUS(Mrecv, (Address data, int count, Handle type, Address message),
                 (DATA(data, count, type), take_message(message)))
PASS_WITH_REQUEST(Imrecv, (Address data, int count, Handle type, Address message),
                  (DATA(data, count, type), take_message(message)))

/* The buffer for MPI_Bsend. MPI keeps its own pointers in there, so it is not the module's. */

static Address guests_buffer;

IMPORT(Buffer_attach, Address buffer, int size) {
  void* own = malloc(size > 0 ? (size_t)size : 1);
  const int code = MPI_Buffer_attach(own, size);
  if (code != MPI_SUCCESS) free(own);
  if (code == MPI_SUCCESS) guests_buffer = buffer;
  return outcome(code);
}

IMPORT(Buffer_detach, Address result, Address size) {
  void* own = NULL;
  const int code = MPI_Buffer_detach((void*)&own, int_at(size));
  free(own);
  return give(code, own != NULL ? (int)guests_buffer : 0, result);
}
