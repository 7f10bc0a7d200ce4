// Creates a context: picks its back end, instruction set and threads from options and the environment.
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/options.h"
#include "core/ranks/link.h"
#include "core/ranks/machine_share.h"
#include "core/words.h"
#include "kernels/conv_algorithms.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "kernels/debug/profile.h"
#include "kernels/fusion/fusion.h"
#include "kernels/precision.h"
#include "kernels/reference/reference.h"

enum { MOST_THREADS = 1024 };

// An empty variable counts as unset.
static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool switched_on(vg_context *ctx, const char *name, bool fallback) {
    static const char *const words[] = {"0", "1", "false", "true", "off", "on", "no", "yes"};
    const char *value = variable(name);
    if (!value) return fallback;
    for (int i = 0; i < VG_COUNT_OF(words); i++)
        if (vg_is_word(value, words[i])) return i % 2;
    return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s is \"%s\", but must be 0 or 1", name, value);
}

// "0" lets a user turn off the folder that a program gives the variable as its default.
static const char *cache_folder(void) {
    const char *folder = variable("VOXGRAD_CUDA_CACHE");
    return folder && strcmp(folder, "0") != 0 ? folder : NULL;
}

// Unless a GPU was asked for, any failure to open one only becomes the note.
static void open_cuda(vg_context *ctx, int ordinal, bool wraps_around, bool required, int64_t limit) {
    vg_cuda_settings settings = {ordinal,
                                 wraps_around,
                                 .may_fall_back = !required,
                                 .tests_itself = switched_on(ctx, "VOXGRAD_CUDA_SELF_TEST", true),
                                 .cpu_backend = &vg_cpu_backend,
                                 .pooled = switched_on(ctx, "VOXGRAD_CUDA_POOL", true),
                                 .specialises = switched_on(ctx, "VOXGRAD_CUDA_NVRTC", true),
                                 .must_specialise = switched_on(ctx, "VOXGRAD_CUDA_NVRTC", false),
                                 .forces_cubin = switched_on(ctx, "VOXGRAD_CUDA_CUBIN", false),
                                 .makes_graphs = switched_on(ctx, "VOXGRAD_CUDA_GRAPH", true),
                                 .tf32 = switched_on(ctx, "VOXGRAD_TF32", false),
                                 .tries_nccl = switched_on(ctx, "VOXGRAD_NCCL", true),
                                 .needs_nccl = switched_on(ctx, "VOXGRAD_NCCL", false),
                                 .memory_room = limit,
                                 .cache_folder = cache_folder()};
    if (!vg_ok(ctx)) return;
    if (vg_cuda_open(ctx, &settings)) ctx->backend = &vg_cuda_backend;
    if (vg_ok(ctx) || required) return;
    snprintf(ctx->device_note, sizeof ctx->device_note, "%.*s", (int)sizeof ctx->device_note - 1, ctx->message);
    vg_clear_error(ctx);
}

// The N of "cuda:N", and -1 for any other name.
static int cuda_ordinal(const char *name) {
    if (!vg_starts_with_word(name, "cuda")) return -1;
    size_t digits = name[4] == ':' ? strspn(name + 5, "0123456789") : 0;
    return digits > 0 && digits < 6 && !name[5 + digits] ? (int)strtol(name + 5, NULL, 10) : -1;
}

static void choose_backend(vg_context *ctx, const vg_context_options *options, int place) {
    const char *option = options->device;
    const char *name = option ? option : variable("VOXGRAD_DEVICE");
    ctx->backend = &vg_cpu_backend;
    if (!name || vg_is_word(name, "cuda"))
        open_cuda(ctx, place, true, name, options->device_memory_limit);
    else if (cuda_ordinal(name) >= 0)
        open_cuda(ctx, cuda_ordinal(name), false, true, options->device_memory_limit);
    else if (vg_is_word(name, "reference") && !vg_reference_backend.rows)
        vg_reference_run(ctx, NULL);
    else if (vg_is_word(name, "reference"))
        ctx->backend = &vg_reference_backend;
    else if (!vg_is_word(name, "cpu"))
        vg_fail(ctx, VG_ERROR_UNSUPPORTED, "%s is \"%s\", but must be cuda, cuda:N, cpu or reference",
                option ? "context_create: device" : "VOXGRAD_DEVICE", name);
}

static void choose_isa(vg_context *ctx, const char *option) {
    const char *name = option ? option : variable("VOXGRAD_ISA");
    ctx->isa = vg_cpu_isa_at(0);
    if (!name) return;
    char offered[128] = "";
    const vg_cpu_isa *isa;
    for (int i = 0; (isa = vg_cpu_isa_at(i)); i++) {
        if (vg_is_word(name, isa->name)) {
            ctx->isa = isa;
            return;
        }
        snprintf(offered + strlen(offered), sizeof offered - strlen(offered), "%s%s", i ? ", " : "", isa->name);
    }
    vg_fail(ctx, VG_ERROR_UNSUPPORTED, "%s is \"%s\", but this CPU offers only %s",
            option ? "context_create: isa" : "VOXGRAD_ISA", name, offered);
}

static void start_threads(vg_context *ctx, int option, int cpus) {
    const char *text = option ? NULL : variable("VOXGRAD_THREADS");
    int64_t count = option || text ? vg_int_option(option, 0) : vg_min(cpus, MOST_THREADS);
    if (text) {
        char *end;
        count = strtoll(text, &end, 10);
        if (*end || count < 1 || count > MOST_THREADS)
            vg_fail(ctx, VG_ERROR_ARGUMENT,
                    "VOXGRAD_THREADS is \"%s\", but must be a whole number from 1 to %d", text, MOST_THREADS);
    }
    if (!vg_check_int(ctx, "context_create", "threads", count, 1, MOST_THREADS)) return;
    ctx->threads = vg_threads_create((int)count);
    if (ctx->threads)
        ctx->thread_count = (int)count;
    else
        vg_fail(ctx, VG_ERROR_MEMORY, "context_create: cannot start %d threads: %s", (int)count,
                strerror(errno));
}

static void set_up(vg_context *ctx, const vg_context_options *options, int machine) {
    vg_context_options given = options ? *options : (vg_context_options){0};
    if (!VG_CHECK_RESERVED(ctx, "context_create", &given)) given = (vg_context_options){0};
    vg_context_set_memory(ctx, &given);
    vg_machine_share share = vg_find_machine_share(ctx, machine);
    ctx->ranks_on_machine = share.neighbours;
    start_threads(ctx, given.threads, share.cpus);
    choose_backend(ctx, &given, share.place);
    choose_isa(ctx, given.isa);
    const char *algorithms = variable("VOXGRAD_CONV");
    if (algorithms) vg_parse_conv_algorithms(ctx, "VOXGRAD_CONV", algorithms);
    const char *precision = variable("VOXGRAD_PRECISION");
    if (precision) vg_parse_precision(ctx, "VOXGRAD_PRECISION", precision);
    ctx->tape.detects_nan = switched_on(ctx, "VOXGRAD_DETECT_NAN", false);
    ctx->fusion_rules = switched_on(ctx, "VOXGRAD_FUSION", true) ? vg_fusion_rules : NULL;
    ctx->allows_winograd = switched_on(ctx, "VOXGRAD_WINOGRAD", true);
    ctx->verify = switched_on(ctx, "VOXGRAD_VERIFY", false);
    ctx->q4k_exact = switched_on(ctx, "VOXGRAD_Q4K_EXACT", ctx->backend == &vg_reference_backend);
    if (switched_on(ctx, "VOXGRAD_PROFILE", false)) vg_profile_until_exit(ctx);
}

vg_context *vg_context_create(const vg_context_options *options) {
    vg_context *ctx = vg_context_allocate();
    if (ctx) set_up(ctx, options, 0);
    return ctx;
}

static bool is_complete(const vg_transport *transport) {
    return transport && transport->gather && transport->broadcast && transport->sum && transport->close &&
           transport->rank >= 0 && transport->rank < transport->count;
}

vg_context *vg_context_join(const vg_transport *transport, const vg_context_options *options) {
    vg_context *ctx = vg_context_allocate();
    if (is_complete(transport)) {
        vg_link_open(ctx, transport);
        VG_CHECK_RESERVED(ctx, "context_join", transport);
    } else {
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "context_join: the transport needs all four functions, and a rank below its count");
        if (transport && transport->close) transport->close(transport->state, false);
    }
    if (ctx) set_up(ctx, options, transport ? transport->machine : 0);
    vg_link_run(ctx, (vg_exchange){VG_EXCHANGE_MEET, .caller = "context_join"});
    return ctx;
}

const char *vg_device_name(const vg_context *ctx) {
    return ctx ? ctx->backend->name : "none";
}

const char *vg_device_note(const vg_context *ctx) {
    return ctx ? ctx->device_note : "";
}

const char *vg_isa_name(const vg_context *ctx) {
    return ctx ? ctx->isa->name : "none";
}

const char *vg_available_isa(int index) {
    const vg_cpu_isa *isa = vg_cpu_isa_at(index);
    return isa ? isa->name : NULL;
}
