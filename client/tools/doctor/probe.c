// What `fallow doctor` calls on each node. It is plain C, so that any node can load it.
#include "client/tools/doctor/probe.h"

#include <fallow/function.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <time.h>

FALLOW_FUNCTION(examine) {
  struct doctor_report* report = fallow_reply(call, sizeof *report);
  if (!report) return FALLOW_NO_ROOM;
  struct timespec now = {0};
  (void)clock_gettime(CLOCK_REALTIME, &now);
  struct rlimit limit = {0};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  const char* folder = getenv("TMPDIR");
  struct statvfs disk = {0};
  statvfs(folder ? folder : "/tmp", &disk);
  *report = (struct doctor_report){
      .unix_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000,
      .locked_memory = limit.rlim_max == RLIM_INFINITY ? UINT64_MAX : limit.rlim_max,
      .free_space = disk.f_blocks == 0 ? UINT64_MAX : disk.f_bavail * disk.f_frsize};
  return 0;
}
