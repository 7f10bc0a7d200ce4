// Creates a context: picks its back end, instruction set and threads from options and the environment.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/options.h"
#include "kernels/conv_algorithms.h"
#include "kernels/cpu/cpu.h"
#include "kernels/profile.h"
#include "kernels/reference/reference.h"

enum { MOST_THREADS = 1024 };

static const vg_backend *const backends[] = {&vg_cpu_backend, &vg_reference_backend};

// An empty variable counts as unset.
static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool switched_on(vg_context *ctx, const char *name) {
    static const char *const words[] = {"0", "1", "false", "true", "off", "on", "no", "yes"};
    const char *value = variable(name);
    if (!value) return false;
    for (int i = 0; i < VG_COUNT_OF(words); i++)
        if (strcasecmp(value, words[i]) == 0) return i % 2;
    return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s is \"%s\", but must be 0 or 1", name, value);
}

static void choose_backend(vg_context *ctx, const char *option) {
    const char *name = option ? option : variable("VOXGRAD_DEVICE");
    ctx->backend = backends[0];
    if (!name) return;
    for (int i = 0; i < VG_COUNT_OF(backends); i++)
        if (strcasecmp(name, backends[i]->name) == 0) {
            ctx->backend = backends[i];
            return;
        }
    vg_fail(ctx, VG_ERROR_UNSUPPORTED, "%s is \"%s\", but this build has only \"cpu\" and \"reference\"",
            option ? "context_create: device" : "VOXGRAD_DEVICE", name);
}

static void choose_isa(vg_context *ctx, const char *option) {
    const char *name = option ? option : variable("VOXGRAD_ISA");
    ctx->isa = vg_cpu_isa_at(0);
    if (!name) return;
    char offered[128] = "";
    const vg_cpu_isa *isa;
    for (int i = 0; (isa = vg_cpu_isa_at(i)); i++) {
        if (strcasecmp(name, isa->name) == 0) {
            ctx->isa = isa;
            return;
        }
        snprintf(offered + strlen(offered), sizeof offered - strlen(offered), "%s%s", i ? ", " : "", isa->name);
    }
    vg_fail(ctx, VG_ERROR_UNSUPPORTED, "%s is \"%s\", but this CPU offers only %s",
            option ? "context_create: isa" : "VOXGRAD_ISA", name, offered);
}

static void start_threads(vg_context *ctx, int option) {
    const char *text = option ? NULL : variable("VOXGRAD_THREADS");
    int64_t count = vg_int_option(option, vg_min(vg_usable_cpus(), MOST_THREADS));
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

vg_context *vg_context_create(const vg_context_options *options) {
    vg_context *ctx = vg_context_allocate();
    if (!ctx) return NULL;
    vg_context_options given = options ? *options : (vg_context_options){0};
    if (!VG_CHECK_RESERVED(ctx, "context_create", &given)) given = (vg_context_options){0};
    start_threads(ctx, given.threads);
    choose_backend(ctx, given.device);
    choose_isa(ctx, given.isa);
    const char *algorithms = variable("VOXGRAD_CONV");
    if (algorithms) vg_parse_conv_algorithms(ctx, "VOXGRAD_CONV", algorithms);
    ctx->verify = switched_on(ctx, "VOXGRAD_VERIFY");
    if (switched_on(ctx, "VOXGRAD_PROFILE")) vg_profile_until_exit(ctx);
    return ctx;
}

const char *vg_device_name(const vg_context *ctx) {
    return ctx ? ctx->backend->name : "none";
}

const char *vg_isa_name(const vg_context *ctx) {
    return ctx ? ctx->isa->name : "none";
}

const char *vg_available_isa(int index) {
    const vg_cpu_isa *isa = vg_cpu_isa_at(index);
    return isa ? isa->name : NULL;
}
