/* Makes the profiler's threads slow to open a file, as on a busy disk, until the process forks. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static pid_t parent;

__attribute__((constructor)) static void load(void) { parent = getpid(); }

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    char thread[17] = "";
    prctl(PR_GET_NAME, thread);
    if (getpid() == parent && strstr(thread, "gpumemprof")) usleep(600000);
    return openat(AT_FDCWD, path, flags, mode);
}
