// For a test that reaches the stand-in only through the library: its controls.
#ifndef VG_TESTS_SUPPORT_STAND_IN_ATTACH_H
#define VG_TESTS_SUPPORT_STAND_IN_ATTACH_H

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/stand_in/control.h"

// Ends the program under any other driver. The library is left to make no calls but those that the test asks
// for.
static inline const stand_in_controls *attach_stand_in(void) {
    void *libcuda = dlopen("libcuda.so.1", RTLD_NOW);
    const stand_in_controls *controls = libcuda ? dlsym(libcuda, STAND_IN_CONTROL_SYMBOL) : NULL;
    if (!controls) {
        fputs("this test needs the stand-in driver in LD_LIBRARY_PATH\n", stderr);
        exit(EXIT_FAILURE);
    }
    setenv("VOXGRAD_DEVICE", "cuda", 1);
    setenv("VOXGRAD_CUDA_NVRTC", "0", 1);
    setenv("VOXGRAD_CUDA_SELF_TEST", "0", 1);
    return controls;
}

#endif
