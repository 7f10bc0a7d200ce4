// Makes one of the library's requests to the system fail. The linker sends them here; see wrapped.txt.
#ifndef VG_TESTS_ROBUSTNESS_FAULTS_INJECTION_H
#define VG_TESTS_ROBUSTNESS_FAULTS_INJECTION_H

#include <stdbool.h>
#include <stdint.h>

// The `nth` request from now fails, counted from 0: for memory, a thread, or a read, write, sync or rename.
void fail_request(int64_t nth);

// Ends that. Returns the name of the function that failed, or NULL if there were fewer requests.
const char *stop_failing(void);

// Jansson's blocks and the process's file descriptors, as one number that a leak changes.
int64_t open_resources(void);

#endif
