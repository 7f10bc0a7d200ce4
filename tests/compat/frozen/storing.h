// What the two programs that store files share.
#ifndef VG_TESTS_COMPAT_FROZEN_STORING_H
#define VG_TESTS_COMPAT_FROZEN_STORING_H

#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/compat/frozen/contents.h"
#include "tests/support/programs.h"

static const char *folder;

#define STORED(name) path_within(folder, name).text

static inline void stop_midway(const char *run, const char *const *arguments) {
    pid_t child = start_program(environ, arguments);
    struct stat log = {0};
    for (int i = 0; i < 100000 && log.st_size < 500; i++, usleep(100))
        stat(path_within(run, "log.csv").text, &log);
    kill(child, SIGTERM);
    expect_outcome(wait_for_program(child), 128 + SIGTERM, "", "stopped and saved");
    unlink(path_within(run, "curves.svg").text);
}

#endif
