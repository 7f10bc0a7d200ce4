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

// Checks the exit status, how stdout starts ("" if it must be empty), and that stderr mentions `err_part`.
void expect_outcome(outcome result, int status, const char *out_start, const char *err_part);

#endif
