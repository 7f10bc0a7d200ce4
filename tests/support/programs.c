#include "tests/support/programs.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

test_path program_path(const char *name) {
    test_path path;
    snprintf(path.text, sizeof path.text, "%s%s", strchr(name, '/') ? "" : PROGRAM_DIR "/", name);
    return path;
}

static void read_text(const char *path, char *text, size_t capacity) {
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    text[fread(text, 1, capacity - 1, file)] = '\0';
    fclose(file);
}

static pid_t spawn(char *const *environment, const int streams[3], const char *const *arguments) {
    test_path out = scratch_path("stdout"), err = scratch_path("stderr"), program = program_path(arguments[0]);
    // The command keeps a GPU's kernels there, and must not write into the real home.
    if (environment == environ) {
        setenv("XDG_CACHE_HOME", scratch_path("caches").text, 1);
        environment = environ;
    }
    posix_spawn_file_actions_t redirect;
    posix_spawn_file_actions_init(&redirect);
    posix_spawn_file_actions_addopen(&redirect, STDOUT_FILENO, out.text, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawn_file_actions_addopen(&redirect, STDERR_FILENO, err.text, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    for (int i = 0; i < 3; i++) {
        if (streams[i] == CLOSED_STREAM) posix_spawn_file_actions_addclose(&redirect, i);
        if (streams[i] >= 0) posix_spawn_file_actions_adddup2(&redirect, streams[i], i);
    }
    pid_t child;
    // An emulator does not follow into other programs by itself.
    const char *emulator = getenv("VG_TEST_EMULATOR"), *line[MOST_ARGUMENTS + 2] = {emulator, program.text};
    for (int i = 1; arguments[i]; i++) {
        assert_true(i < MOST_ARGUMENTS);
        line[i + 1] = arguments[i];
    }
    const char *const *command = emulator ? line : line + 1;
    assert_int_equal(posix_spawnp(&child, emulator ? emulator : program.text, &redirect, NULL,
                                  (char *const *)command, environment),
                     0);
    posix_spawn_file_actions_destroy(&redirect);
    return child;
}

pid_t start_program(char *const *environment, const char *const *arguments) {
    return spawn(environment, (int[]){USUAL_STREAM, USUAL_STREAM, USUAL_STREAM}, arguments);
}

pid_t start_with_streams(const int streams[3], const char *const *arguments) {
    return spawn(environ, streams, arguments);
}

outcome run_into_closed_pipe(int stream, const char *const *arguments) {
    int ends[2], streams[] = {USUAL_STREAM, USUAL_STREAM, USUAL_STREAM};
    assert_true(pipe2(ends, O_CLOEXEC) == 0 && close(ends[0]) == 0);
    streams[stream] = ends[1];
    signal(SIGPIPE, SIG_DFL); // whatever started the tests may ignore it
    pid_t child = start_with_streams(streams, arguments);
    close(ends[1]);
    return wait_for_program(child);
}

enum { MOST_MILLISECONDS = 120000 };

void wait_for_file(const char *path) {
    for (int i = 0; i < MOST_MILLISECONDS && access(path, F_OK) != 0; i++) usleep(1000);
    assert_int_equal(access(path, F_OK), 0);
}

// Right after its cases, the command reads the folder's log.csv. A named pipe there keeps it waiting, and then
// reads as an empty log, which its first step replaces.
pid_t start_and_hold_run(const char *const *arguments, const char *folder, int *gate) {
    test_path log;
    snprintf(log.text, sizeof log.text, "%s/log.csv", folder);
    assert_true(mkdir(folder, 0700) == 0 && mkfifo(log.text, 0600) == 0);
    pid_t child = start_program(environ, arguments);
    for (int i = 0; (*gate = open(log.text, O_WRONLY | O_NONBLOCK | O_CLOEXEC)) < 0; i++) {
        assert_true(i < MOST_MILLISECONDS);
        usleep(1000);
    }
    return child;
}

outcome wait_for_program(pid_t child) {
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    outcome result = {.status = WIFEXITED(status) ? WEXITSTATUS(status) : -1};
    read_text(scratch_path("stdout").text, result.out, sizeof result.out);
    read_text(scratch_path("stderr").text, result.err, sizeof result.err);
    return result;
}

outcome run_program(char *const *environment, const char *const *arguments) {
    return wait_for_program(start_program(environment, arguments));
}

void expect_part(const char *text, const char *part) {
    if (!strstr(text, part)) fail_msg("%s is not in %s", part, text);
}

void expect_outcome(outcome result, int status, const char *out_start, const char *err_part) {
    bool out_matches = *out_start ? strncmp(result.out, out_start, strlen(out_start)) == 0 : !*result.out;
    if (result.status == status && out_matches && strstr(result.err, err_part)) return;
    fail_msg("wanted status %d, \"%s\" and \"%s\", but got %d with\n%s%s", status, out_start, err_part,
             result.status, result.out, result.err);
}
