// Fallow's SPANK plugin. Before a step's tasks start, it has `fallow-hook` take the job's cores and
// memory back, and when the job has ended it has them lent again. Slurm loads only a plugin that
// was built for its own release:
//
//   cc -shared -fPIC -o /usr/lib/fallow/spank_fallow.so spank_fallow.c
//
// In plugstack.conf it takes `hook=PROGRAM` and `folder=FOLDER`, the executor's slurm.hook_folder.
//
// The work is done in another process, so that no fault of Fallow's can crash or hang slurmstepd.
// Every callback reports success.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <slurm/spank.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

SPANK_PLUGIN(fallow, 1)

#define QUOTED(text) #text
#define TEXT_OF(macro) QUOTED(macro)
// `fallow doctor` looks for this in the file.
const char fallow_built_for[] = "Fallow's plugin for Slurm " TEXT_OF(SLURM_VERSION_NUMBER);

#ifndef FALLOW_HOOK_MS
#define FALLOW_HOOK_MS 9500
#endif

struct settings {
  char* hook;
  char* folder;
};

static struct settings read_settings(int count, char** words) {
  struct settings settings = {"/opt/fallow/bin/fallow-hook", "/run/fallow-executor"};
  for (int at = 0; at < count; ++at) {
    if (strncmp(words[at], "hook=", 5) == 0) {
      settings.hook = words[at] + 5;
    } else if (strncmp(words[at], "folder=", 7) == 0) {
      settings.folder = words[at] + 7;
    } else {
      slurm_info("fallow: plugstack.conf has '%s', which is neither hook= nor folder=", words[at]);
    }
  }
  return settings;
}

static int64_t now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

// Logs what the hook says. Returns whether it has exited in time.
static int await_exit(int output) {
  const int64_t deadline = now_ms() + FALLOW_HOOK_MS;
  for (int64_t left; (left = deadline - now_ms()) > 0;) {
    struct pollfd ready = {output, POLLIN, 0};
    if (poll(&ready, 1, (int)left) <= 0) continue;
    char said[512];
    const ssize_t size = read(output, said, sizeof said);
    if (size == 0) return 1;
    if (size > 0) slurm_info("fallow: %.*s", (int)size - (said[size - 1] == '\n'), said);
  }
  return 0;
}

static void run_hook(spank_t spank, char* const* command) {
  // These come from slurmd. The job's own environment is its user's to set, and is not passed on.
  const char* node = getenv("SLURMD_NODENAME");
  uint32_t job = 0;
  int output[2];
  if (node == NULL || spank_get_item(spank, S_JOB_ID, &job) != ESPANK_SUCCESS ||
      pipe2(output, O_CLOEXEC) != 0) {
    slurm_info("fallow: cannot prepare to run %s", command[0]);
    return;
  }
  char job_entry[32];
  char node_entry[320];
  snprintf(job_entry, sizeof job_entry, "SLURM_JOB_ID=%" PRIu32, job);
  snprintf(node_entry, sizeof node_entry, "SLURMD_NODENAME=%s", node);
  char* const environment[] = {job_entry, node_entry, NULL};

  // Not posix_spawn, which would wait for a file system that hangs.
  const pid_t child = fork();
  if (child == 0) {
    dup2(output[1], STDERR_FILENO);
    execve(command[0], command, environment);
    _exit(127);
  }
  close(output[1]);
  int status = 0;
  if (child < 0) {
    slurm_info("fallow: cannot start %s: %s", command[0], strerror(errno));
  } else if (await_exit(output[0])) {
    kill(child, SIGKILL);  // In case it has only closed the pipe.
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    if (WIFEXITED(status) && WEXITSTATUS(status) != 0)
      slurm_info("fallow: %s cannot be run, or has failed", command[0]);
  } else {
    // It is not waited for, since it may be unable to die.
    kill(child, SIGKILL);
    slurm_info("fallow: %s took too long, and was killed", command[0]);
  }
  close(output[0]);
}

static void take_back(spank_t spank, struct settings settings) {
  uid_t user = 0;
  uint64_t mebibytes = 0;
  char* cores = NULL;
  spank_get_item(spank, S_JOB_UID, &user);
  spank_get_item(spank, S_JOB_ALLOC_MEM, &mebibytes);
  spank_get_item(spank, S_JOB_ALLOC_CORES, &cores);
  char user_word[32];
  char memory_word[32];
  snprintf(user_word, sizeof user_word, "%u", (unsigned)user);
  snprintf(memory_word, sizeof memory_word, "%" PRIu64, mebibytes);
  char* const command[] = {
      settings.hook, "step",      "--folder", settings.folder,    "--uid", user_word,
      "--memory",    memory_word, "--cores",  cores ? cores : "", NULL};
  run_hook(spank, command);
}

// Slurm skips an optional plugin that it cannot load, as after an upgrade. So the executor lends
// only while this file is locked, which it is for as long as slurmd lives.
static void show_presence(struct settings settings) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/plugin.lock", settings.folder);
  if (mkdir(settings.folder, 0755) == 0) chmod(settings.folder, 0755);
  const int file = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
  const ssize_t size = (ssize_t)strlen(settings.hook);
  struct flock lock = {.l_type = F_RDLCK, .l_whence = SEEK_SET};
  if (file >= 0 && write(file, settings.hook, (size_t)size) == size && ftruncate(file, size) == 0 &&
      fcntl(file, F_OFD_SETLK, &lock) == 0)
    return;
  slurm_error("fallow: cannot lock %s, so this node will lend nothing: %s", path, strerror(errno));
  if (file >= 0) close(file);
}

int slurm_spank_init(spank_t spank, int count, char** words) {
  if (spank_context() == S_CTX_SLURMD) show_presence(read_settings(count, words));
  if (spank_context() == S_CTX_REMOTE) take_back(spank, read_settings(count, words));
  return ESPANK_SUCCESS;
}

int slurm_spank_job_epilog(spank_t spank, int count, char** words) {
  const struct settings settings = read_settings(count, words);
  char* const command[] = {settings.hook, "epilog", "--folder", settings.folder, NULL};
  run_hook(spank, command);
  return ESPANK_SUCCESS;
}
