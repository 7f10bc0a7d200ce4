// Runs the project's programs as a user would.
#ifndef VG_TESTS_SUPPORT_PROGRAMS_H
#define VG_TESTS_SUPPORT_PROGRAMS_H

#include <sys/types.h>

#include "tests/support/support.h"

typedef struct outcome {
    int status;
    char out[1 << 15], err[1 << 13];
} outcome;

enum { MOST_ARGUMENTS = 48 };

// Where one of the project's programs is. A name with a slash is a path already.
test_path program_path(const char *name);

// `arguments` starts with the program's name and ends with NULL.
outcome run_program(char *const *environment, const char *const *arguments);

#define RUN(...) run_program(environ, (const char *[]){__VA_ARGS__, NULL})

// The two halves of run_program, for one program at a time. A status of -1 means that a signal ended it.
pid_t start_program(char *const *environment, const char *const *arguments);
outcome wait_for_program(pid_t child);

// start_program with other standard streams, each of which is a descriptor or one of these.
enum { USUAL_STREAM = -1, CLOSED_STREAM = -2 };
pid_t start_with_streams(const int streams[3], const char *const *arguments);

// Runs it with a pipe that has no reader as its `stream`, which is 1 or 2.
outcome run_into_closed_pipe(int stream, const char *const *arguments);

// Returns once the file exists, and fails the test if that takes minutes.
void wait_for_file(const char *path);

// Starts `train` or `finetune` with `folder` as its --out, and returns when it has checked its cases. It then
// waits until `*gate` is closed.
pid_t start_and_hold_run(const char *const *arguments, const char *folder, int *gate);

// Fails the test unless the text holds `part`.
void expect_part(const char *text, const char *part);

// Checks the exit status, how stdout starts ("" if it must be empty), and that stderr mentions `err_part`.
void expect_outcome(outcome result, int status, const char *out_start, const char *err_part);

#endif
