// Scripts: how the rows on packed values are tried.
//
// Such a row reads and writes formulas, so one call on planar operands would show little of it. A script is a
// function that makes a few calls and names their results. It runs twice on the same numbers: on the cpu with
// fusion off, and on the GPU with fusion on, in tf32 or mixed. Then the results are compared. For example:
//
//   vg_array x = vg_script_packed(s, vg_script_values(s, vg_script_shape(s)));
//   vg_call sums = vg_script_call(s, "packed_sums", (vg_call){VG_KERNEL_REDUCE, .in = {x}, .out = {...}});
//   vg_script_expect(s, sums.out[0], VG_CLOSE);
//
// The run owns every array that these functions return, and after an error they do nothing. So a script needs
// no checks and drops nothing. It should compile no kernel that the user's call would not compile anyway.
#ifndef VG_KERNELS_CUDA_SELF_TEST_SCRIPT_H
#define VG_KERNELS_CUDA_SELF_TEST_SCRIPT_H

#include "core/arithmetic.h"
#include "kernels/cuda/self_test/trial.h"

enum { VG_MOST_SCRIPT_ARRAYS = 96, VG_MOST_SCRIPT_RESULTS = 32 };

// Within vg_precision_tolerance, or equal.
typedef enum vg_agreement { VG_CLOSE, VG_EXACT } vg_agreement;

typedef struct vg_script_run {
    vg_context *ctx;
    const vg_call *model; // the user's call or an example, for a script with variants; its values are not read
    bool on_gpu, is_large;
    vg_rng rng;
    int array_count, result_count;
    vg_array arrays[VG_MOST_SCRIPT_ARRAYS];
    struct {
        const vg_array *values;
        vg_agreement agreement;
    } results[VG_MOST_SCRIPT_RESULTS];
} vg_script_run;

typedef struct vg_script_example {
    vg_call call; // described only, but an input that is present has a buffer
    char name[40];
} vg_script_example;

typedef struct vg_script {
    const char *name;    // NULL ends the table
    const char *rows[5]; // those that must wait for it
    void (*run)(vg_script_run *s);
    // Both are NULL unless the rows compile other kernels for other calls. Calls with the same variant share a
    // verdict. The examples are what vg_check_gpu tries, and there are none from the first false on.
    uint64_t (*variant)(const vg_context *ctx, const vg_call *call);
    bool (*example)(int number, vg_script_example *example);
} vg_script;

// scripts.c. The first tries packing and unpacking, which all others rely on.
extern const vg_script vg_scripts[];

// The script that names this row, or NULL.
const vg_script *vg_script_of(const char *row);

// head_script.c
void vg_head_script(vg_script_run *s);
uint64_t vg_head_variant(const vg_context *ctx, const vg_call *call);
bool vg_head_example(int number, vg_script_example *example);

// mma_script.c
void vg_mma_script(vg_script_run *s);
uint64_t vg_mma_variant(const vg_context *ctx, const vg_call *call);
bool vg_mma_example(int number, vg_script_example *example);

// What the scripts of convolutions share. Resizing gives an axis this many positions of a tile. The last two
// draw all operands but the call's first, run it, and expect its results.
void vg_script_resize(vg_conv *conv, int axis, int64_t positions, bool backwards);
vg_shape vg_script_volume(const vg_conv *conv, bool is_input);
void vg_script_convolve(vg_script_run *s, vg_call call, vg_shape weight_shape);
void vg_script_correlate(vg_script_run *s, vg_call call, vg_shape weight_shape);

// depthwise_script.c
void vg_depthwise_script(vg_script_run *s);
uint64_t vg_depthwise_variant(const vg_context *ctx, const vg_call *call);
bool vg_depthwise_example(int number, vg_script_example *example);

// Runs the script in the context's precision, and adds the outcome to `trial` as vg_try_problem does.
void vg_try_script(vg_context *ctx, const vg_script *script, const vg_call *model, bool is_large,
                   vg_trial *trial);

// Mixes a multiple of 4 bytes into a variant.
uint64_t vg_add_to_variant(uint64_t variant, const void *bytes, size_t count);

// Walks over the kernels of a family that only NVRTC compiles. Start it with the family alone.
typedef struct vg_kernel_cursor {
    int family;
    const char *line;
    char name[80];
} vg_kernel_cursor;
bool vg_next_compiled_kernel(vg_kernel_cursor *cursor);

// ---- For scripts ----

// Two samples, with channels and voxels that fill neither their last chunk nor their last block.
vg_shape vg_script_shape(const vg_script_run *s);

// Planar, from `low` to `high` inclusive.
vg_array vg_script_integers(vg_script_run *s, vg_dtype dtype, vg_shape shape, int low, int high);

// Planar f32 in [-1, 2], which bf16 holds exactly.
vg_array vg_script_values(vg_script_run *s, vg_shape shape);

// The same values, which on the GPU are PACKED.
vg_array vg_script_packed(vg_script_run *s, vg_array x);

// A leaky ReLU of a norm of x, which on the GPU is NORMALIZED. Small integers give results that bf16 holds.
vg_array vg_script_normalized(vg_script_run *s, vg_array x);

// x as a row would store it: in mixed precision the cpu's values are rounded to bf16.
vg_array vg_script_stored(vg_script_run *s, vg_array x);

// Runs the call, and returns it with its outputs. On the GPU, vg_run must answer `row`, unless that is NULL.
vg_call vg_script_call(vg_script_run *s, const char *row, vg_call call);

// Makes the array a result, without changing how it is held.
void vg_script_expect(vg_script_run *s, vg_array array, vg_agreement agreement);

// Gives the run an array that the script has made in some other way.
vg_array vg_script_keep(vg_script_run *s, vg_array array);

#endif
