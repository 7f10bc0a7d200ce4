// The rows that write, store or apply formulas. Convolutions read them through conv/volumes.h.
#include <string.h>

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
    vg_array gradient = vg_array_evaluate(ctx, call->op, &formula->operands[VG_FORMULA_GRADIENT]);
    vg_call map = {VG_KERNEL_MAP, .in = {gradient, *target}, .out = {*target},
                   .params.map = formula->activation};
    if (gradient.buffer) vg_simd_for(ctx, &map)->kernels[VG_KERNEL_MAP](ctx, &map);
    vg_array_drop(ctx, &gradient);
}

// ---- Maps ----

// A block of each formula's values stays in the first-level cache.
enum { MAP_OPERANDS = 3, MAP_BLOCK_BYTES = 8 << 10 };

typedef struct map_job {
    const vg_call *call;
    vg_volumes operands[MAP_OPERANDS], result;
    int64_t channels, voxel_bytes, task_voxels, sample_tasks;
} map_job;

static void map_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const map_job *job = argument;
    const int64_t voxels = job->operands[0].size[2], first = task % job->sample_tasks * job->task_voxels;
    const int64_t end = vg_min(first + job->task_voxels, voxels),
                  block_voxels = MAP_BLOCK_BYTES / job->voxel_bytes;
    _Alignas(VG_CACHE_LINE) char blocks[MAP_OPERANDS][MAP_BLOCK_BYTES];
    vg_line line = {task / job->sample_tasks, {0, 0, first}, 1, .channels = job->channels};
    for (; line.first[2] < end; line.first[2] += block_voxels) {
        const int64_t offset = (line.sample * voxels + line.first[2]) * job->voxel_bytes;
        const void *values[MAP_OPERANDS] = {0};
        line.count = vg_min(block_voxels, end - line.first[2]);
        for (int i = 0; i < MAP_OPERANDS; i++) {
            const vg_volumes *operand = &job->operands[i];
            if (!operand->part_count) {
                values[i] = values[0];
            } else if (vg_volumes_are_plain(operand)) {
                values[i] = operand->parts[0].data + offset;
            } else {
                vg_read_line(operand, &line, (vg_grid){blocks[i], .row_step = job->voxel_bytes}, job->channels);
                values[i] = blocks[i];
            }
        }
        const bool is_plain = vg_volumes_are_plain(&job->result);
        job->result.simd->map(&job->call->params.map, values,
                              is_plain ? job->result.parts[0].data + offset : blocks[0],
                              line.count * job->channels);
        if (!is_plain)
            vg_write_line(&job->result, &line, (vg_grid){blocks[0], .row_step = job->voxel_bytes}, NULL, false);
    }
}

void vg_cpu_map_formulas(vg_context *ctx, const vg_call *call) {
    const vg_simd *simd = vg_simd_for(ctx, call);
    const vg_shape *shape = &call->out[0].shape;
    map_job job = {call, .channels = shape->dims[1], .voxel_bytes = shape->dims[1] * simd->element_bytes};
    for (int i = 0; i < MAP_OPERANDS; i++) {
        if (!call->in[i].buffer) continue;
        job.operands[i] = vg_volumes_of(simd, &call->in[i]);
        vg_flatten_volumes(&job.operands[i]);
    }
    job.result = vg_volumes_of(simd, &call->out[0]);
    vg_flatten_volumes(&job.result);
    job.task_voxels = TASK_BYTES / MAP_BLOCK_BYTES * (MAP_BLOCK_BYTES / job.voxel_bytes);
    job.sample_tasks = vg_ceil_div(job.operands[0].size[2], job.task_voxels);
    vg_parallel(ctx, shape->dims[0] * job.sample_tasks, map_task, &job);
}

// For operands that do not broadcast, if any is a formula that this row can read.
vg_fit vg_cpu_map_formulas_fit(const vg_context *ctx, const vg_call *call) {
    (void)ctx;
    const vg_array *y = &call->out[0];
    bool reads_formula = false;
    for (const vg_array *x = call->in; x < call->in + MAP_OPERANDS; x++) {
        if (!x->buffer) continue;
        if (!vg_shape_equal(x->shape, y->shape)) return VG_FIT_NONE;
        reads_formula |= x->layout == VG_CHANNELS_LAST &&
                         (vg_formula_of(x, VG_FORMULA_NORMALIZED) ||
                          vg_formula_of(x, VG_FORMULA_CONCATENATED) || vg_formula_of(x, VG_FORMULA_BF16));
    }
    return reads_formula && y->shape.dims[1] * vg_dtype_size(y->dtype) <= MAP_BLOCK_BYTES ? VG_FIT_GOOD
                                                                                          : VG_FIT_NONE;
}

// A plain operand may hold coordinates or a running total, which the result must not round to bf16.
bool vg_cpu_map_gives_bf16(const vg_context *ctx, const vg_call *call) {
    for (const vg_array *x = call->in; x < call->in + MAP_OPERANDS; x++)
        if (x->buffer && !x->buffer->formula) return false;
    return vg_cpu_is_mixed(ctx, call);
}

// ---- The sum of each channel of bf16, which is the gradient of a bias ----

typedef struct sum_job {
    vg_volumes x;
    int64_t channels, voxels, task_voxels;
    float *sums; // a row for each task
} sum_job;

static void sum_task(const void *argument, int64_t task, int thread) {
    (void)thread;
    const sum_job *job = argument;
    const int64_t voxel_bytes = job->channels * (int64_t)sizeof(float),
                  block_voxels = MAP_BLOCK_BYTES / voxel_bytes;
    const int64_t end = vg_min((task + 1) * job->task_voxels, job->voxels);
    _Alignas(VG_CACHE_LINE) char values[MAP_BLOCK_BYTES], totals[MAP_BLOCK_BYTES] = {0};
    const vg_grid block = {values, .row_step = voxel_bytes}, total = {totals, .row_step = voxel_bytes};
    vg_line line = {0, {0, 0, task * job->task_voxels}, 1, .channels = job->channels};
    for (; line.first[2] < end; line.first[2] += block_voxels) {
        line.count = vg_min(block_voxels, end - line.first[2]);
        vg_read_line(&job->x, &line, block, job->channels);
        job->x.simd->add(total, total, block, 1, line.count * job->channels);
    }
    const vg_grid sums = {.data = memset(job->sums + task * job->channels, 0, (size_t)voxel_bytes)};
    job->x.simd->add(sums, sums, total, block_voxels, job->channels);
}

void vg_cpu_sum_channels(vg_context *ctx, const vg_call *call) {
    enum { BLOCKS_PER_TASK = 64 };
    sum_job job = {vg_volumes_of(vg_simd_for(ctx, call), &call->in[0]), .channels = call->in[0].shape.dims[1]};
    job.x.size[0] *= call->in[0].shape.dims[0];
    vg_flatten_volumes(&job.x);
    job.voxels = job.x.size[2];
    job.task_voxels = BLOCKS_PER_TASK * (MAP_BLOCK_BYTES / (job.channels * (int64_t)sizeof(float)));
    const int64_t tasks = vg_ceil_div(job.voxels, job.task_voxels), bytes = tasks * call->out[0].buffer->bytes;
    if (!(job.sums = vg_take_data(ctx, bytes, call->op))) return;
    vg_parallel(ctx, tasks, sum_task, &job);
    for (int64_t c = 0; c < job.channels; c++) {
        double total = 0;
        for (int64_t task = 0; task < tasks; task++) total += job.sums[task * job.channels + c];
        ((float *)vg_array_data(&call->out[0]))[c] = (float)(total / call->params.reduce.divisor);
    }
    vg_give_data(ctx, job.sums, bytes);
}

vg_fit vg_cpu_sum_channels_fit(const vg_context *ctx, const vg_call *call) {
    (void)ctx;
    const vg_array *x = &call->in[0];
    if (!vg_formula_of(x, VG_FORMULA_BF16) || call->params.reduce.takes_max) return VG_FIT_NONE;
    const int64_t channels = x->shape.dims[1];
    return vg_shape_equal(call->out[0].shape, VG_SHAPE(1, channels, 1, 1, 1)) &&
                   channels * (int64_t)sizeof(float) <= MAP_BLOCK_BYTES
               ? VG_FIT_GOOD
               : VG_FIT_NONE;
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

// A gradient in bf16 is a formula too, but one that the kernel reads as it is stored.
void vg_cpu_norm_grad(vg_context *ctx, const vg_call *call) {
    const vg_formula *formula = vg_formula_of(&call->in[0], VG_FORMULA_ACTIVATION_GRAD);
    const vg_simd *simd = vg_simd_for(ctx, call);
    if (!formula) {
        simd->norm_grad(ctx, call, NULL, &(vg_map){.function = VG_MAP_COPY});
        return;
    }
    vg_call inner = *call;
    inner.in[0] = formula->operands[VG_FORMULA_GRADIENT];
    simd->norm_grad(ctx, &inner, vg_array_data(&formula->operands[VG_FORMULA_FACTORS]), &formula->activation);
}
