#include <pthread.h>
#include <stdarg.h>
#include <unistd.h>

#include "tour.h"

int rank, ranks, next, previous;
static char diary[1 << 17];
static size_t written;

void say(const char* format, ...) {
  va_list values;
  va_start(values, format);
  written += (size_t)vsnprintf(diary + written, sizeof diary - written, format, values);
  va_end(values);
  if (written >= sizeof diary) abort();
}

void show(const char* what, const int* values, int count) {
  say("%d: %s", rank, what);
  for (int i = 0; i < count; ++i) say(" %d", values[i]);
  say("\n");
}

void fill(int* values, int count) {
  /* NOLINTNEXTLINE(cert-msc30-c, cert-msc50-cpp): a module must have glibc's sequence. */
  for (int i = 0; i < count; ++i) values[i] = rand() % 100;
}

int plain(int value) {
  if (value == MPI_PROC_NULL) return -10;
  if (value == MPI_ANY_SOURCE) return -20;
  return value == MPI_UNDEFINED ? -30 : value;
}

static int class_of(int code) {
  const int known[] = {MPI_SUCCESS,   MPI_ERR_RANK, MPI_ERR_TRUNCATE,
                       MPI_ERR_COUNT, MPI_ERR_TAG,  MPI_ERR_IN_STATUS};
  int index = 0;
  MPI_Error_class(code, &code);
  while (index < LENGTH(known) && known[index] != code) ++index;
  return index;
}

/* Of two messages, the second is too long. MPICH blames a wait's errors on the world. */
static void fail_one_of_two(MPI_Comm own) {
  int values[4] = {0};
  MPI_Request requests[2];
  MPI_Status statuses[2];
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  for (int i = 0; i < 2; ++i) MPI_Irecv(&values[i], 1, MPI_INT, previous, 5, own, &requests[i]);
  for (int i = 0; i < 2; ++i) MPI_Send(&values[2], i + 1, MPI_INT, next, 5, own);
  /* Above MPI_THREAD_SINGLE, Open MPI 4.1's MPI_Waitall hangs on a request that has failed. */
  int code = MPI_SUCCESS;
  for (int are_done = 0; !are_done && code == MPI_SUCCESS;)
    code = MPI_Testall(2, requests, &are_done, statuses);
  values[0] = class_of(code);
  for (int i = 0; i < 2; ++i) values[i + 1] = class_of(statuses[i].MPI_ERROR);
  show("errors in statuses", values, 3);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void tour_errors(void) {
  MPI_Comm own = MPI_COMM_NULL;
  int values[2] = {0};
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Comm_dup(WORLD, &own);
  MPI_Comm_set_errhandler(own, MPI_ERRORS_RETURN);
  if (rank == 0) MPI_Send(values, 2, MPI_INT, 1, 0, own);
  const int codes[] = {class_of(MPI_Send(values, 1, MPI_INT, ranks, 0, own)),
                       class_of(MPI_Send(values, -1, MPI_INT, 0, 0, own)),
                       class_of(MPI_Send(values, 1, MPI_INT, 0, -7, own)),
                       class_of(MPI_Recv(values, 1, MPI_INT, rank == 1 ? 0 : MPI_PROC_NULL, 0, own,
                                         MPI_STATUS_IGNORE))};
  show("errors", codes, LENGTH(codes));
  MPI_Request request = MPI_REQUEST_NULL;
  values[0] = class_of(MPI_Isend(values, 1, MPI_INT, ranks, 0, own, &request));
  values[1] = request == MPI_REQUEST_NULL;
  show("a request that never began", values, 2);
  MPI_Error_string(MPI_ERR_RANK, text, &length);
  say("%d: %s, %d\n", rank, text, length);
  fail_one_of_two(own);
  MPI_Comm_free(&own);
}

static void tour_environment(void) {
  char text[MPI_MAX_LIBRARY_VERSION_STRING + MPI_MAX_PROCESSOR_NAME];
  int values[6] = {0};
  MPI_Get_processor_name(text, &values[0]);
  say("%d: on %s\n", rank, text);
  gethostname(text, MPI_MAX_PROCESSOR_NAME);
  say("%d: which is %s\n", rank, text);
  MPI_Get_library_version(text, &values[1]);
  say("%d: with %.16s\n", rank, text);
  MPI_Get_version(&values[1], &values[2]);
  values[1] = values[2] = values[1] >= 3;
  MPI_Query_thread(&values[3]);
  values[3] = values[3] >= MPI_THREAD_FUNNELED;
  MPI_Is_thread_main(&values[4]);
  const double began = MPI_Wtime();
  while (MPI_Wtime() < began + 0.002) values[5] = MPI_Wtick() > 0 && MPI_Wtick() < 0.1;
  show("environment", values, 5);

  MPI_Info info = MPI_INFO_NULL;
  int* memory = NULL;
  MPI_Info_create(&info);
  MPI_Info_set(info, "colour", "green");
  MPI_Alloc_mem(ROOM * sizeof(int), info, (void*)&memory);
  MPI_Info_free(&info);
  fill(memory, ROOM);
  MPI_Bcast(memory, ROOM, MPI_INT, 1, WORLD);
  show(info == MPI_INFO_NULL ? "allocated" : "a stale handle", memory + ROOM - 3, 3);
  MPI_Free_mem(memory);
  MPI_Pcontrol(0);
}

int main(int argc, char** argv) {
  int states[4] = {0};
  MPI_Initialized(&states[0]);
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &states[1]);
  MPI_Initialized(&states[1]);
  MPI_Finalized(&states[2]);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  next = (rank + 1) % ranks;
  previous = (rank + ranks - 1) % ranks;
  srand((unsigned)rank);
  show(argv[argc - 1], states, 3);
  tour_environment();
  tour_errors();
  tour_messages();
  tour_collectives();
  tour_communicators();
  tour_datatypes();

  if (rank > 0) MPI_Send(diary, sizeof diary, MPI_CHAR, 0, 0, WORLD);
  for (int from = 0; from < ranks && rank == 0; ++from) {
    if (from > 0) MPI_Recv(diary, sizeof diary, MPI_CHAR, from, 0, WORLD, MPI_STATUS_IGNORE);
    printf("%s", diary);
  }
  MPI_Finalize();
  MPI_Finalized(&states[3]);
  return states[3] ? 0 : 1;
}
