// vg-gpu-cost: what a U-Net's training step asks of a GPU, counted without one. The program is linked to the
// stand-in driver, which therefore serves even where a real one is installed, and lets it run dry.
//
// It takes the step in two contexts. The first is set up as for training, and gives the launches and the host's
// time. The second has no pool, so that the stand-in can measure each launch's operands by their allocations.
#include <dlfcn.h>
#include <ftw.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <string.h>

#include "bench/commands.h"
#include "bench/measure.h"
#include "bench/parse.h"
#include "bench/unet.h"
#include "core/arithmetic.h"
#include "kernels/debug/profile.h"
#include "tests/support/stand_in/control.h"

// The first step makes the optimizer's state, and the next ones are recognised as repeats and become graphs.
enum { WARM_UP_STEPS = 6 };
#define HOST_EFFORT ((effort){.runs = 20, .seconds = 0.5})

extern const stand_in_controls stand_in_control;

static struct {
    bool lists, is_counting;
    int64_t launches, operand_bytes;
    double host_ms, conv_flops, tensor_core_flops;
} cost;

static void add_operands(const char *name, int64_t bytes) {
    if (!cost.is_counting) return;
    cost.operand_bytes += bytes;
    if (cost.lists) fprintf(stderr, "%-24s %14" PRId64 "\n", name, bytes);
}

// The profile hears of every call with the row that ran it, and the linker sends that here instead.
// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker's name
__typeof__(vg_profile_add) __wrap_vg_profile_add;
void __wrap_vg_profile_add(vg_context *ctx, const char *op, const char *algorithm, const vg_call *call,
                           double seconds) {
    (void)ctx, (void)op, (void)seconds;
    if (call->kernel != VG_KERNEL_CONV_FORWARD && call->kernel != VG_KERNEL_CONV_INPUT_GRAD &&
        call->kernel != VG_KERNEL_CONV_WEIGHT_GRAD)
        return;
    const vg_conv *conv = &call->params.conv;
    double flops = 2 * (double)(conv->batch * conv->groups * conv->group_out * vg_volume(conv->out)) *
                   (double)(conv->group_in * vg_volume(conv->kernel));
    cost.conv_flops += flops;
    if (strstr(algorithm, "mma")) cost.tensor_core_flops += flops;
}
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)

static bool run_step(void *state) {
    return isfinite(train_step(state));
}

static void measure_launches(vg_context *ctx, training *state) {
    (void)ctx;
    stand_in_counters before = stand_in_control.counters();
    train_step(state);
    stand_in_counters after = stand_in_control.counters();
    cost.launches = after.launches - before.launches + after.gemms - before.gemms + after.graph_copies -
                    before.graph_copies;
    cost.host_ms = fastest_ms(HOST_EFFORT, run_step, state);
}

static void measure_work(vg_context *ctx, training *state) {
    cost.is_counting = true;
    train_step(state);
    vg_synchronize(ctx);
    cost.is_counting = false;
    vg_set_profile(ctx, true);
    train_step(state);
}

static bool with_model(const vg_unet_options *unet, vg_shape images,
                       void (*measure)(vg_context *, training *)) {
    const int64_t *size = images.dims;
    vg_context *ctx = vg_context_create(NULL);
    training state = {.model = vg_unet(ctx, UNET_CHANNELS, UNET_CLASSES, unet)};
    state.optimizer = default_adamw(ctx, vg_parameters(state.model));
    state.images = vg_randn(ctx, VG_F32, images);
    state.labels = vg_randint(ctx, VG_I64, VG_SHAPE(size[0], size[2], size[3], size[4]), 0, UNET_CLASSES);
    for (int step = 0; step < WARM_UP_STEPS; step++) train_step(&state);
    measure(ctx, &state);
    bool ok = vg_synchronize(ctx);
    if (!ok) fprintf(stderr, "vg-gpu-cost: %s\n", vg_error_message(ctx));
    if (ok && cost.lists && measure == measure_launches) fprintf(stderr, "%s\n", vg_device_note(ctx));
    vg_context_destroy(ctx);
    return ok;
}

// cuBLAS must come from the stand-in's folder too, while NVRTC is still looked for wherever the user says.
static void choose_stand_in(void) {
    Dl_info library;
    const char *others = getenv("VOXGRAD_CUDA_PATH");
    char *places;
    if (dladdr(dlsym(RTLD_DEFAULT, "cuInit"), &library) &&
        asprintf(&places, "%.*s:%s", (int)(strrchr(library.dli_fname, '/') - library.dli_fname),
                 library.dli_fname, others ? others : "") > 0) {
        setenv("VOXGRAD_CUDA_PATH", places, true);
        free(places);
    }
    setenv("VOXGRAD_DEVICE", "cuda", true);
    setenv("VOXGRAD_CUDA_SELF_TEST", "0", true); // a dry run computes nothing that could pass it
    setenv("STAND_IN_DRY", "1", true);
    setenv("STAND_IN_SM", "90", false);
    setenv("STAND_IN_DRIVER_VERSION", "13990", false); // so that any NVRTC 13 writes PTX for it
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

int main(int argc, char **argv) {
    vg_unet_options unet;
    vg_shape images = VG_SHAPE(0, UNET_CHANNELS, 0, 0, 0);
    cost.lists = argc == 6 && strcmp(argv[5], "--list") == 0;
    if (argc != 5 + cost.lists || !parse_unet(argv + 1, &unet) ||
        !parse_argument("BATCH", argv[3], 1, images.dims) ||
        !parse_argument("the size", argv[4], 3, images.dims + 2)) {
        fputs("Usage: vg-gpu-cost WIDTH LEVELS BATCH DxHxW [--list]\n"
              "Prints, for a training step on cuda: launches operand_gb host_ms tensor_core_share\n"
              "  --list  also print each launch and copy with its bytes to stderr\n",
              stderr);
        return EXIT_USAGE;
    }
    choose_stand_in();

    // The two contexts share their compiled kernels through a cache, for the moment if the user keeps none.
    char cache[PATH_MAX];
    snprintf(cache, sizeof cache, "%s/vg-gpu-cost-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : P_tmpdir);
    bool owns_cache = !getenv("VOXGRAD_CUDA_CACHE") && mkdtemp(cache);
    if (owns_cache) setenv("VOXGRAD_CUDA_CACHE", cache, true);

    bool ok = with_model(&unet, images, measure_launches);
    setenv("VOXGRAD_CUDA_POOL", "0", true);
    stand_in_control.watch_traffic(add_operands);
    ok = ok && with_model(&unet, images, measure_work);
    if (owns_cache) nftw(cache, remove_entry, 1, FTW_DEPTH | FTW_PHYS);
    if (!ok) return EXIT_FAILURE;
    printf("%" PRId64 " %.3f %.3f %.4f\n", cost.launches, 1e-9 * (double)cost.operand_bytes, cost.host_ms,
           cost.tensor_core_flops / cost.conv_flops);
    return EXIT_SUCCESS;
}
