// What the fuzz targets share. They run in a scratch folder, so paths are plain names.
#ifndef VG_TESTS_ROBUSTNESS_FUZZ_HARNESS_H
#define VG_TESTS_ROBUSTNESS_FUZZ_HARNESS_H

#include "core/arithmetic.h"
#include "voxgrad/voxgrad.h"

typedef struct bytes {
    unsigned char *data;
    size_t size;
} bytes;

// ---- Each target defines these ----

// Runs once: makes the files that every input needs, and calls add_seed.
void prepare(vg_context *ctx);

// Runs in a scope, and must leave no error, memory or descriptor behind.
void try_input(vg_context *ctx, bytes input);

// ---- Inputs ----

// Takes a byte off the front; 0 at the end.
unsigned take_byte(bytes *input);

// Takes off all up to the next separator, for inputs that hold two files.
bytes take_part(bytes *input);

// The seed is `mode`, unless that is NO_MODE, and then one or two parts. A second part may be NO_BYTES.
enum { NO_MODE = -1 };
#define NO_BYTES ((bytes){NULL, 0})
void add_seed(int mode, bytes first, bytes second);

// Both last until the program ends.
bytes bytes_of_text(const char *text);
bytes bytes_of_file(const char *path);

void write_file(const char *path, bytes content);

// One small tensor of each plain type, with ranks from 0 to 5 and one of them empty. The last is u8.
enum { SAMPLES = 6 };
extern const char *const sample_names[SAMPLES];
void make_samples(vg_context *ctx, vg_tensor samples[SAMPLES]);

// One thread, the portable kernels, and no more than `memory_limit` bytes.
vg_context *open_small_context(int64_t memory_limit);

// ---- Checks: each aborts, which makes libFuzzer keep the input ----

#define require(condition) ((condition) ? (void)0 : fail_requirement(#condition, __FILE__, __LINE__))
_Noreturn void fail_requirement(const char *condition, const char *file, int line);

// A call `succeeded` just if it left no error, and a small file does not exhaust memory. Clears the error, and
// returns `succeeded`.
bool check_outcome(vg_context *ctx, bool succeeded);

// The same for a call that gave a tensor. Reads all of that, and releases it.
void check_tensor(vg_context *ctx, vg_tensor tensor);

// Reads the text to its end, unless it is NULL.
void touch_text(const char *text);

#endif
