/* Starting and ending, errors, timers and hints. */
#include <stdio.h>
#include <string.h>

#include "bridge.h"

/* NOLINTBEGIN(misc-use-internal-linkage): the host finds them by name. */

enum { GUEST_TEXT_BYTES = 256, GUEST_ERR_OTHER = 16, GUEST_ERRORS_RETURN = 0x08000002 };

/* In the order of the module's <mpi.h>. */
static const int error_classes[] = {
    MPI_SUCCESS,      MPI_ERR_BUFFER,   MPI_ERR_COUNT,   MPI_ERR_TYPE,      MPI_ERR_TAG,
    MPI_ERR_COMM,     MPI_ERR_RANK,     MPI_ERR_REQUEST, MPI_ERR_ROOT,      MPI_ERR_GROUP,
    MPI_ERR_OP,       MPI_ERR_TOPOLOGY, MPI_ERR_DIMS,    MPI_ERR_ARG,       MPI_ERR_UNKNOWN,
    MPI_ERR_TRUNCATE, MPI_ERR_OTHER,    MPI_ERR_INTERN,  MPI_ERR_IN_STATUS, MPI_ERR_PENDING,
    MPI_ERR_NO_MEM};

static int thread_level;

/* A module's error codes are the classes themselves. */
int guest_error(int code) {
  int native = MPI_ERR_OTHER;
  MPI_Error_class(code, &native);
  for (int i = 0; i < LENGTH(error_classes); ++i) {
    if (error_classes[i] == native) return i;
  }
  return GUEST_ERR_OTHER;
}

int give_text(int code, const char* text, int room, Address result, Address length) {
  const int size = (int)strnlen(text, (size_t)room - 1);
  (void)snprintf(bytes_at(result, size + 1), (size_t)size + 1, "%s", text);
  return give(code, size, length);
}

const char* text_at(Address address) {
  const char* text = bytes_at(address, 1);
  const size_t length = strnlen(text, **fallow_guest.memory_size - address);
  return bytes_at(address, (int64_t)length + 1);
}

static bool is_running(void) {
  int has_begun = 0;
  int has_ended = 0;
  MPI_Initialized(&has_begun);
  MPI_Finalized(&has_ended);
  return (bool)(has_begun && !has_ended);
}

/* For fallow-wasm. Under srun, the other ranks would not end by themselves. */
EXPORTED void fallow_end_job(int status) {
  if (is_running()) MPI_Abort(MPI_COMM_WORLD, status);
}

IMPORT(Init, Address argc UNUSED, Address argv UNUSED) {
  const int code = MPI_Init(NULL, NULL);
  if (code != MPI_SUCCESS) refuse("the site's MPI did not start");
  enter_predefined();
  fallow_guest.after_init(ranks_of(COMM << KIND_SHIFT | 1));
  return 0;
}

/* A module has one thread, so it can have any level. */
IMPORT(Init_thread, Address argc, Address argv, int required, Address provided) {
  *int_at(provided) = thread_level = required;
  return fallow_MPI_Init_2(NULL, argc, argv);
}

EXPORTED int fallow_MPI_Finalize_0(void* context UNUSED) {
  if (is_running()) free_predefined();
  return outcome(MPI_Finalize());
}

EXPORTED double fallow_MPI_Wtime_F(void* context UNUSED) { return MPI_Wtime(); }
EXPORTED double fallow_MPI_Wtick_F(void* context UNUSED) { return MPI_Wtick(); }

PASS(Abort, (Handle comm, int status), (is_running() ? comm_of(comm) : MPI_COMM_WORLD, status))
PASS(Initialized, (Address result), (int_at(result)))
PASS(Finalized, (Address result), (int_at(result)))
PASS(Comm_set_errhandler, (Handle comm, Handle handler),
     (comm_of(comm), handler == GUEST_ERRORS_RETURN ? MPI_ERRORS_RETURN : MPI_ERRORS_ARE_FATAL))

IMPORT(Query_thread, Address result) { return give(MPI_SUCCESS, thread_level, result); }
IMPORT(Is_thread_main, Address result) { return give(MPI_SUCCESS, 1, result); }
IMPORT(Error_class, int code, Address result) { return give(MPI_SUCCESS, code, result); }

IMPORT(Get_version, Address version, Address subversion) {
  *int_at(version) = 3;
  return give(MPI_SUCCESS, 1, subversion);
}

IMPORT(Get_library_version, Address result, Address length) {
  char text[MPI_MAX_LIBRARY_VERSION_STRING] = "";
  return give_text(MPI_Get_library_version(text, &(int){0}), text, GUEST_TEXT_BYTES, result,
                   length);
}

IMPORT(Get_processor_name, Address result, Address length) {
  char text[MPI_MAX_PROCESSOR_NAME] = "";
  return give_text(MPI_Get_processor_name(text, &(int){0}), text, GUEST_TEXT_BYTES, result, length);
}

IMPORT(Error_string, int code, Address result, Address length) {
  char text[MPI_MAX_ERROR_STRING] = "";
  const int native =
      code >= 0 && code < LENGTH(error_classes) ? error_classes[code] : MPI_ERR_UNKNOWN;
  return give_text(MPI_Error_string(native, text, &(int){0}), text, GUEST_TEXT_BYTES, result,
                   length);
}

IMPORT(Alloc_mem, uint32_t size, Handle info UNUSED, Address result) {
  const Address memory = fallow_guest.reallocate(0, size > 0 ? size : 1);
  if (memory == 0) MPI_Comm_call_errhandler(MPI_COMM_WORLD, MPI_ERR_NO_MEM);
  return give(memory != 0 ? MPI_SUCCESS : MPI_ERR_NO_MEM, (int)memory, result);
}

IMPORT(Free_mem, Address memory) {
  fallow_guest.reallocate(memory, 0);
  return 0;
}

IMPORT(Info_create, Address result) {
  Slot made = {.info = MPI_INFO_NULL};
  const int code = MPI_Info_create(&made.info);
  return give(code, add(INFO, made), result);
}

PASS(Info_set, (Handle info, Address key, Address value),
     (info_of(info), text_at(key), text_at(value)))

FREES(Info_free, INFO, info)
/* NOLINTEND(misc-use-internal-linkage) */
