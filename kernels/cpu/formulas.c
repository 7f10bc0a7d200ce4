// The rows that write, store or apply the formulas of a norm. Convolutions read them through conv/volumes.h.
#include "core/arithmetic.h"
#include "kernels/cpu/conv/volumes.h"

enum { TASK_BYTES = 64 << 10 };

// ---- Storing a formula's values ----

typedef struct store_job {
    vg_volumes volumes;
    char *target;
    int64_t channels, task_voxels, sample_tasks;
} store_job;

static void store_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const store_job *job = argument;
    const vg_simd *simd = job->volumes.simd;
    int64_t voxels = job->volumes.size[2], first = task % job->sample_tasks * job->task_voxels;
    vg_line line = {
        task / job->sample_tasks, {0, 0, first}, 1, vg_min(job->task_voxels, voxels - first), 0, job->channels};
    int64_t offset = (line.sample * voxels + first) * job->channels * simd->element_bytes;
    vg_read_line(&job->volumes, &line,
                 (vg_grid){job->target + offset, .row_step = job->channels * simd->element_bytes},
                 job->channels);
}

static void store_volumes(vg_context *ctx, vg_formula formula, const vg_array *target) {
    vg_array source = formula.result;
    source.buffer = &(vg_buffer){.formula = &formula};
    const vg_simd *simd = vg_simd_of(ctx, target->dtype);
    store_job job = {vg_volumes_of(simd, &source), vg_array_data(target), .channels = target->shape.dims[1]};
    vg_flatten_volumes(&job.volumes);
    job.task_voxels = vg_ceil_div(TASK_BYTES, job.channels * simd->element_bytes);
    job.sample_tasks = vg_ceil_div(job.volumes.size[2], job.task_voxels);
    vg_parallel(ctx, target->shape.dims[0] * job.sample_tasks, store_task, &job);
}

// For an activation's gradient, the target holds the norm's output for a moment.
void vg_cpu_evaluate(vg_context *ctx, const vg_call *call) {
    const vg_formula *formula = call->in[0].buffer->formula;
    const vg_array *target = &call->out[0];
    if (formula->kind != VG_FORMULA_ACTIVATION_GRAD) {
        store_volumes(ctx, *formula, target);
        return;
    }
    vg_formula z = *formula;
    z.kind = VG_FORMULA_NORMALIZED;
    z.activation.function = VG_MAP_COPY;
    store_volumes(ctx, z, target);
    vg_call map = {VG_KERNEL_MAP, .in = {formula->operands[VG_FORMULA_GRADIENT], *target}, .out = {*target},
                   .params.map = formula->activation};
    vg_simd_for(ctx, &map)->kernels[VG_KERNEL_MAP](ctx, &map);
}

// ---- Norms ----

// A stored result comes from the same formula, and so has the same bits.
void vg_cpu_norm(vg_context *ctx, const vg_call *call) {
    const vg_array *x = &call->in[0], *y = &call->out[0];
    const vg_simd *simd = vg_simd_for(ctx, call);
    if (y->buffer->formula) {
        simd->measure_norm(ctx, call, vg_array_data(&y->buffer->formula->operands[VG_FORMULA_FACTORS]));
        return;
    }
    vg_array factors = vg_array_spec(x->dtype, VG_SHAPE(call->out[1].shape.dims[0], 3, x->shape.dims[1]));
    if (vg_array_allocate(ctx, call->op, &factors)) simd->measure_norm(ctx, call, vg_array_data(&factors));
    if (vg_ok(ctx))
        store_volumes(
            ctx, (vg_formula){VG_FORMULA_NORMALIZED, *y, {*x, factors}, .activation.function = VG_MAP_COPY}, y);
    vg_array_drop(ctx, &factors);
}

void vg_cpu_norm_grad(vg_context *ctx, const vg_call *call) {
    const vg_formula *formula = call->in[0].buffer->formula;
    const vg_simd *simd = vg_simd_for(ctx, call);
    if (!formula) {
        simd->norm_grad(ctx, call, NULL, &(vg_map){.function = VG_MAP_COPY});
        return;
    }
    vg_call inner = *call;
    inner.in[0] = formula->operands[VG_FORMULA_GRADIENT];
    simd->norm_grad(ctx, &inner, vg_array_data(&formula->operands[VG_FORMULA_FACTORS]), &formula->activation);
}
