#include "tests/support/programs.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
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

pid_t start_program(char *const *environment, const char *const *arguments) {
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

void expect_outcome(outcome result, int status, const char *out_start, const char *err_part) {
    bool out_matches = *out_start ? strncmp(result.out, out_start, strlen(out_start)) == 0 : !*result.out;
    if (result.status == status && out_matches && strstr(result.err, err_part)) return;
    fail_msg("wanted status %d, \"%s\" and \"%s\", but got %d with\n%s%s", status, out_start, err_part,
             result.status, result.out, result.err);
}
