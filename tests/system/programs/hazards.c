/* Functions that a Wasm module must be kept to its own with. */
#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <fallow/function.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static int calls;
static char greeting[64];
static char text[4096];

__attribute__((format(printf, 2, 3))) static int say(fallow_call* call, const char* format, ...) {
  char* room = fallow_reply(call, 4096);
  if (!room) return FALLOW_NO_ROOM;
  va_list values;
  va_start(values, format);
  const int size = vsnprintf(room, 4096, format, values);
  va_end(values);
  return fallow_reply(call, (size_t)size) ? 0 : FALLOW_NO_ROOM;
}

static char* text_of(const fallow_call* call) {
  (void)snprintf(text, sizeof text, "%.*s", (int)call->input_size, (const char*)call->input);
  return text;
}

static int is(const fallow_call* call, const char* name) {
  return strcmp(text_of(call), name) == 0;
}

FALLOW_INIT {
  if (is(call, "trap")) __builtin_trap();
  (void)snprintf(greeting, sizeof greeting, "[%.60s]", text_of(call));
  return 0;
}

FALLOW_FUNCTION(count) { return say(call, "%s %d", greeting, ++calls); }

FALLOW_FUNCTION(echo) {
  void* room = fallow_reply(call, call->input_size);
  if (!room) return FALLOW_NO_ROOM;
  memcpy(room, call->input, call->input_size);
  return ((uintptr_t)room | (uintptr_t)call->input) % 16 == 0 ? 0 : fallow_fail(call, "unaligned");
}

/* Grows its reply a byte at a time. */
FALLOW_FUNCTION(alphabet) {
  for (size_t size = 1, most = strtoul(text_of(call), NULL, 10); size <= most; ++size) {
    char* room = fallow_reply(call, size);
    if (!room) return FALLOW_NO_ROOM;
    room[size - 1] = (char)('a' + (size - 1) % 26);
  }
  return 0;
}

static volatile int zero;
static int (*volatile again)(int);

static int recurse(int depth) { return again(depth + 1) ^ depth; }

static int recurse_with_array(int depth) {
  volatile char array[4000];
  array[depth % 4000] = 1;
  return again(depth + 1) + array[0];
}

static int recurse_through_an_import(int depth) {
  return write(STDOUT_FILENO, "", 0) + again(depth + 1) > 0 ? depth : zero;
}

/* NOLINTBEGIN(performance-no-int-to-ptr): these are the faults. */
FALLOW_FUNCTION(misbehave) {
  ++calls;
  if (is(call, "read")) return *(volatile char*)0x7ffffff0;
  if (is(call, "write")) *(volatile int*)0xfffffffe = 1;
  if (is(call, "fill")) memset(text, 1, 0x70000000U + (size_t)zero);
  if (is(call, "unreachable")) __builtin_trap();
  if (is(call, "divide")) return calls / zero;
  if (is(call, "pointer")) return ((int (*)(void))(uintptr_t)(12345 + zero))();
  if (is(call, "import")) return (int)write(STDOUT_FILENO, (void*)0x7ffffff0, 8);
  if (is(call, "message")) return fallow_fail(call, (char*)0x7ffffff0);
  if (is(call, "send")) return fallow_send(call, text, 0x70000000, 0, 0);
  if (is(call, "exit")) exit(3);
  assert(!is(call, "assert"));
  again = is(call, "recurse") ? recurse : recurse_with_array;
  if (is(call, "recurse and write")) again = recurse_through_an_import;
  return again(0);
}
/* NOLINTEND(performance-no-int-to-ptr) */

/* Takes memory until there is none, and says how many MiB it had. */
FALLOW_FUNCTION(hoard) {
  int mebibytes = 0;
  for (char* volatile more = NULL; (more = malloc(1 << 20)) != NULL; ++mebibytes)
    memset(more, 1, 1 << 20);
  if (is(call, "abort")) abort();
  return say(call, "%d", mebibytes);
}

FALLOW_FUNCTION(surroundings) {
  unsigned char random[2][8];
  struct timespec before;
  struct timespec after;
  (void)clock_gettime(CLOCK_MONOTONIC, &before);
  usleep(20000);
  (void)clock_gettime(CLOCK_MONOTONIC, &after);
  const int is_random = getentropy(random[0], 8) == 0 && getentropy(random[1], 8) == 0 &&
                        memcmp(random[0], random[1], 8) != 0;
  puts("to standard output");
  puts("and a second line");
  (void)fputs("to standard error\n", stderr);
  return say(
      call, "%s %lld %d %d %d", getenv(text_of(call)), (long long)time(NULL), is_random,
      (after.tv_sec - before.tv_sec) * 1000000000LL + after.tv_nsec - before.tv_nsec >= 20000000,
      getchar());
}

static int list(const char* path, char* result) {
  DIR* folder = opendir(path);
  int count = 0;
  if (!folder) return -1;
  for (const struct dirent* entry = NULL; (entry = readdir(folder)) != NULL;)
    count += entry->d_name[0] != '.';
  (void)snprintf(result, 64, "%d", count);
  return closedir(folder);
}

static int transfer(const char* path, const char* mode, const char* contents, char* result) {
  FILE* file = fopen(path, mode);
  if (!file) return -1;
  if (contents) (void)fputs(contents, file);
  if (!contents) result[fread(result, 1, 63, file)] = 0;
  return fclose(file);
}

/* Uses what only a descriptor can do, and gives what the file then holds. */
static int patch(const char* path, char* result) {
  struct pollfd file = {open(path, O_RDWR | O_CREAT, 0666), POLLIN, 0};
  struct stat status;
  char middle[3] = "";
  if (write(file.fd, "abcdef", 6) != 6 || pwrite(file.fd, "XY", 2, 1) != 2 ||
      pread(file.fd, middle, 2, 2) != 2 || write(file.fd, "g", 1) != 1 ||
      posix_fallocate(file.fd, 0, 100) != 0 || fsync(file.fd) != 0 || fdatasync(file.fd) != 0 ||
      poll(&file, 1, -1) != 1 || fstat(file.fd, &status) != 0 || close(file.fd) != 0)
    return -1;
  char whole[8] = "";
  if (!freopen(path, "r", stdin) || read(STDIN_FILENO, whole, 7) != 7) return -1;
  return snprintf(result, 64, "%s %s %d", middle, whole, (int)status.st_size);
}

static int open_without_end(const char* path) {
  for (int i = 0; i < 100000; ++i) {
    if (open(path, O_RDONLY) < 0) return -1;
  }
  return 0;
}

static int obey(const char* verb, const char* path, const char* other, char* result) {
  struct stat status;
  if (strcmp(verb, "read") == 0) return transfer(path, "r", NULL, result);
  if (strcmp(verb, "write") == 0) return transfer(path, "w", other, result);
  if (strcmp(verb, "append") == 0) return transfer(path, "a", other, result);
  if (strcmp(verb, "hold") == 0) return snprintf(result, 64, "%d", open(path, O_RDONLY));
  if (strcmp(verb, "hoard") == 0) return open_without_end(path);
  if (strcmp(verb, "patch") == 0) return patch(path, result);
  if (strcmp(verb, "list") == 0) return list(path, result);
  if (strcmp(verb, "mkdir") == 0) return mkdir(path, 0777);
  if (strcmp(verb, "remove") == 0) return remove(path);
  if (strcmp(verb, "rename") == 0) return rename(path, other);
  if (strcmp(verb, "link") == 0) return link(path, other);
  if (strcmp(verb, "symlink") == 0) return symlink(path, other);
  if (strcmp(verb, "readlink") == 0) return (int)readlink(path, result, 63);
  if (strcmp(verb, "truncate") == 0) return truncate(path, 2);
  if (strcmp(verb, "touch") == 0)
    return utimensat(AT_FDCWD, path, (struct timespec[]){{7, 0}, {7, 0}}, 0);
  return stat(path, &status) == 0 ? snprintf(result, 64, "%lld", (long long)status.st_size) : -1;
}

/* VERB PATH [OTHER] */
FALLOW_FUNCTION(file) {
  char result[64] = "";
  const char* verb = strtok(text_of(call), " ");
  const char* path = strtok(NULL, " ");
  if (obey(verb, path, strtok(NULL, " "), result) < 0) return fallow_fail(call, strerror(errno));
  return say(call, "%s", result);
}

FALLOW_FUNCTION(recall) {
  int status = fallow_read(call, 0, text, 4);
  if (status == 0) status = fallow_write(call, 4, text, 4);
  return status != 0 ? status : say(call, "%.4s of %d", text, (int)fallow_attached_size(call));
}
