#include "tour.h"

static int out[ROOM], in[ROOM];

static void show_status(const char* what, const MPI_Status* status) {
  int facts[6] = {plain(status->MPI_SOURCE),
                  status->MPI_TAG == MPI_ANY_TAG ? -40 : status->MPI_TAG};
  MPI_Get_count(status, MPI_INT, &facts[2]);
  MPI_Get_count(status, MPI_DOUBLE, &facts[3]);
  MPI_Get_elements(status, MPI_INT, &facts[4]);
  facts[3] = plain(facts[3]);
  facts[5] = facts[2] > 0 ? in[facts[2] - 1] : 0;
  show(what, facts, LENGTH(facts));
}

typedef int Send(const void*, int, MPI_Datatype, int, int, MPI_Comm);
typedef int Begin(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);

static void every_mode(void) {
  Send* const sends[] = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
  Begin* const begins[] = {MPI_Isend,     MPI_Issend,     MPI_Ibsend,     MPI_Irsend,
                           MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init, MPI_Rsend_init};
  static char attached[4 * (sizeof out + MPI_BSEND_OVERHEAD)];
  MPI_Buffer_attach(attached, sizeof attached);
  for (int mode = 0; mode < 12; ++mode) {
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    MPI_Status statuses[2];
    fill(out, ROOM);
    MPI_Irecv(in, ROOM, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[0]);
    MPI_Barrier(WORLD);
    if (mode < 4) sends[mode](out, mode + 1, MPI_INT, next, mode, WORLD);
    if (mode >= 4) begins[mode - 4](out, mode + 1, MPI_INT, next, mode, WORLD, &requests[1]);
    if (mode >= 8) MPI_Start(&requests[1]);
    MPI_Waitall(2, requests, statuses);
    show_status(requests[1] == MPI_REQUEST_NULL ? "sent" : "sent, and persists", &statuses[0]);
    if (mode >= 8) MPI_Request_free(&requests[1]);
    show("ended", (int[]){requests[0] == MPI_REQUEST_NULL, requests[1] == MPI_REQUEST_NULL}, 2);
  }
  char* detached = NULL;
  int size = 0;
  MPI_Buffer_detach((void*)&detached, &size);
  show("detached", (int[]){detached == attached, size == sizeof attached}, 2);
}

static void both_ways(void) {
  MPI_Status status;
  MPI_Sendrecv(out, 5, MPI_INT, next, 1, in, 9, MPI_INT, previous, 1, WORLD, &status);
  show_status("sendrecv", &status);
  MPI_Sendrecv_replace(in, 4, MPI_INT, previous, 2, next, MPI_ANY_TAG, WORLD, &status);
  show_status("replaced", &status);
  MPI_Sendrecv(out, 5, MPI_INT, MPI_PROC_NULL, 1, in, 9, MPI_INT, MPI_PROC_NULL, 1, WORLD, &status);
  show_status("from nobody", &status);

  MPI_Request pair[2];
  MPI_Recv_init(in, 3, MPI_INT, previous, 3, WORLD, &pair[0]);
  MPI_Send_init(out, 3, MPI_INT, next, 3, WORLD, &pair[1]);
  for (int round = 0; round < 3; ++round) {
    fill(out, 3);
    MPI_Startall(2, pair);
    MPI_Waitall(2, pair, MPI_STATUSES_IGNORE);
    show("again", in, 3);
  }
  MPI_Request_free(&pair[0]);
  MPI_Request_free(&pair[1]);
}

static void every_probe(void) {
  for (int way = 0; way < 4; ++way) {
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Status status;
    fill(out, ROOM);
    MPI_Isend(out, 7 + way, MPI_INT, next, 10 + way, WORLD, &requests[0]);
    if (way == 0) MPI_Probe(MPI_ANY_SOURCE, 10, WORLD, &status);
    for (int has_come = 0; way == 1 && !has_come;)
      MPI_Iprobe(previous, MPI_ANY_TAG, WORLD, &has_come, &status);
    if (way == 2) MPI_Mprobe(previous, 12, WORLD, &message, &status);
    for (int has_come = 0; way == 3 && !has_come;)
      MPI_Improbe(previous, 13, WORLD, &has_come, &message, &status);
    if (way < 2)
      MPI_Recv(in, ROOM, MPI_INT, status.MPI_SOURCE, status.MPI_TAG, WORLD, MPI_STATUS_IGNORE);
    if (way == 2) MPI_Mrecv(in, ROOM, MPI_INT, &message, MPI_STATUS_IGNORE);
    if (way == 3) MPI_Imrecv(in, ROOM, MPI_INT, &message, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    show_status(message == MPI_MESSAGE_NULL ? "probed" : "a stale message", &status);
  }
}

enum { MANY = 100 };

/* Ends some of the requests, and gives how many; or MPI_UNDEFINED once there are none. */
static int end_some(int way, MPI_Request* requests, int* indices, MPI_Status* statuses) {
  int count = 1;
  if (way == 0) MPI_Waitany(MANY, requests, indices, statuses);
  if (way == 1) MPI_Testany(MANY, requests, indices, &count, statuses);
  if (way < 2) return count != 0 && indices[0] == MPI_UNDEFINED ? MPI_UNDEFINED : count;
  (way == 2 ? MPI_Waitsome : MPI_Testsome)(MANY, requests, &count, indices, statuses);
  return count;
}

static void every_wait(void) {
  for (int way = 0; way < 4; ++way) {
    MPI_Request requests[MANY];
    MPI_Request sends[MANY];
    MPI_Status statuses[MANY];
    int indices[MANY];
    int tags[MANY] = {0};
    fill(out, MANY);
    for (int i = 0; i < MANY; ++i)
      MPI_Irecv(&in[i], 1, MPI_INT, previous, 100 + i, WORLD, &requests[i]);
    for (int i = MANY - 1; i >= 0; --i)
      MPI_Isend(&out[i], 1, MPI_INT, next, 100 + i, WORLD, &sends[i]);
    for (int count = 0; (count = end_some(way, requests, indices, statuses)) != MPI_UNDEFINED;) {
      for (int i = 0; i < count; ++i)
        tags[indices[i]] += statuses[i].MPI_TAG * 1000 + in[indices[i]];
    }
    for (int are_done = 0; !are_done;) MPI_Testall(MANY, sends, &are_done, statuses);
    show("waited", tags, MANY);
  }
}

static void one_request(void) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Status status;
  int flags[2] = {0};
  MPI_Wait(&request, &status);
  show_status("an empty status", &status);
  MPI_Irecv(in, 1, MPI_INT, previous, 999, WORLD, &request);
  MPI_Test(&request, &flags[0], &status);
  MPI_Cancel(&request);
  MPI_Wait(&request, &status);
  MPI_Test_cancelled(&status, &flags[1]);
  show("cancelled", flags, 2);

  MPI_Irecv(in, 2, MPI_INT, previous, 998, WORLD, &request);
  MPI_Send(out, 2, MPI_INT, next, 998, WORLD);
  while (!flags[0]) MPI_Request_get_status(request, &flags[0], &status);
  show_status(request == MPI_REQUEST_NULL ? "lost" : "looked at", &status);
  MPI_Test(&request, &flags[0], &status);
  show_status(request == MPI_REQUEST_NULL ? "tested" : "kept", &status);
}

void tour_messages(void) {
  every_mode();
  both_ways();
  every_probe();
  every_wait();
  one_request();
}
