#include "kernels/integers.h"

#include "core/arithmetic.h"
#include "kernels/shared/indexing.h"

enum { ELEMENTS_PER_TASK = 1 << 14 };

// Ends `inner`, whose operands were converted from those of `call`, and gives `call` the result.
static const char *finish(vg_context *ctx, const char *op, vg_call *inner, vg_call *call, const char *name) {
    vg_call_drop_inputs(ctx, inner);
    if (vg_ok(ctx))
        call->out[0] = vg_converted(ctx, op, &inner->out[0], call->out[0].dtype, inner->out[0].layout);
    vg_call_drop_outputs(ctx, inner);
    return vg_ok(ctx) ? name : NULL;
}

static const char *run_as(vg_context *ctx, const char *op, vg_call *call, vg_dtype dtype) {
    vg_call converted = *call;
    for (int i = 0; i < VG_MAX_INPUTS; i++)
        converted.in[i] = vg_converted(ctx, op, &call->in[i], dtype, call->in[i].layout);
    converted.out[0].dtype = dtype;
    return finish(ctx, op, &converted, call, vg_run(ctx, op, &converted));
}

// ---- Resampling i64 ----

// A planar i64 volume lies in memory like a channels-last one of i32 that has two channels.
static vg_array as_halves(const vg_array *volume) {
    const int64_t *size = volume->shape.dims;
    vg_array halves = vg_array_spec(VG_I32, VG_SHAPE(size[0] * size[1], 2, size[2], size[3], size[4]));
    halves.layout = VG_CHANNELS_LAST;
    halves.buffer = volume->buffer;
    return halves;
}

static const char *resample_halves(vg_context *ctx, const char *op, vg_call *call) {
    vg_array planar = vg_converted(ctx, op, &call->in[0], VG_I64, VG_PLANAR);
    if (!planar.buffer) return NULL;
    vg_call halves = {call->kernel, .in = {as_halves(&planar)}, .out = {as_halves(&call->out[0])},
                      .params = call->params};
    const char *name = run_as(ctx, op, &halves, VG_F64);
    vg_array_drop(ctx, &planar);
    call->out[0].layout = VG_PLANAR;
    call->out[0].buffer = vg_converted(ctx, op, &halves.out[0], VG_I32, VG_CHANNELS_LAST).buffer;
    vg_call_drop_outputs(ctx, &halves);
    return vg_ok(ctx) ? name : NULL;
}

// ---- Maps of i64 ----

static int64_t apply(vg_map_function function, int64_t a, int64_t b, int64_t c) {
    switch (function) {
    case VG_MAP_EQUAL: return a == b;
    case VG_MAP_NOT_EQUAL: return a != b;
    case VG_MAP_LESS: return a < b;
    case VG_MAP_LESS_EQUAL: return a <= b;
    case VG_MAP_WHERE: return b ? a : c;
    case VG_MAP_MINIMUM: return vg_min(a, b);
    case VG_MAP_MAXIMUM: return vg_max(a, b);
    default: return a;
    }
}

typedef struct map_job {
    const vg_call *call;
    vg_broadcast_table table;
    int64_t count;
} map_job;

// Where an operand's values for output element `element` start. An absent operand stays on the first input's
// first value.
static const int64_t *operand_at(const map_job *job, int operand, int64_t element) {
    const int64_t *values = vg_array_data(&job->call->in[job->call->in[operand].buffer ? operand : 0]);
    for (int axis = 0; axis < job->table.rank; element /= job->table.size[axis++])
        values += element % job->table.size[axis] * job->table.step[operand][axis];
    return values;
}

static void map_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const map_job *job = argument;
    const vg_map_function function = job->call->params.map.function;
    const int64_t length = job->table.size[0], end = vg_min((task + 1) * ELEMENTS_PER_TASK, job->count);
    const int64_t steps[] = {job->table.step[0][0], job->table.step[1][0], job->table.step[2][0]};
    int64_t *y = vg_array_data(&job->call->out[0]);
    for (int64_t first = task * ELEMENTS_PER_TASK, run; first < end; first += run) {
        const int64_t *a = operand_at(job, 0, first), *b = operand_at(job, 1, first),
                      *c = operand_at(job, 2, first);
        run = vg_min(length - first % length, end - first);
        for (int64_t i = 0; i < run; i++)
            y[first + i] = apply(function, a[i * steps[0]], b[i * steps[1]], c[i * steps[2]]);
    }
}

static const char *map_on_host(vg_context *ctx, const char *op, vg_call *call) {
    vg_call host = {VG_KERNEL_MAP, .out = {vg_array_spec(VG_I64, call->out[0].shape)}, .params = call->params};
    for (int i = 0; i < VG_MAP_OPERANDS; i++)
        if (call->in[i].buffer) host.in[i] = vg_array_on_host(ctx, op, &call->in[i], VG_I64);
    if (vg_ok(ctx) && vg_array_allocate(ctx, op, &host.out[0])) {
        map_job job = {&host, vg_index_broadcast(&host), vg_array_numel(&host.out[0])};
        vg_parallel(ctx, vg_ceil_div(job.count, ELEMENTS_PER_TASK), map_task, &job);
    }
    return finish(ctx, op, &host, call, "host_map");
}

// ---- Any type ----

static bool has_one_type(const vg_call *call) {
    for (int i = 1; i < VG_MAX_INPUTS; i++)
        if (call->in[i].buffer && call->in[i].dtype != call->in[0].dtype) return false;
    return call->out[0].dtype == call->in[0].dtype;
}

const char *vg_run_in_any_type(vg_context *ctx, const char *op, vg_call *call) {
    vg_dtype dtype = call->in[0].dtype;
    if (vg_is_floating(dtype) && has_one_type(call)) return vg_run(ctx, op, call);
    if (!vg_check_shape(ctx, op, &call->out[0].shape)) return NULL;
    if (vg_is_floating(dtype)) return run_as(ctx, op, call, dtype);
    if (dtype != VG_I64) return run_as(ctx, op, call, dtype == VG_U8 ? VG_F32 : VG_F64);
    return (call->kernel == VG_KERNEL_MAP ? map_on_host : resample_halves)(ctx, op, call);
}
