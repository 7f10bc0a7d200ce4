// The calls that leave a formula (core/backend/formula.h) in place of their result, or use one that they are
// given.
//
// Forward, a norm only measures its input; ReLU or leaky ReLU joins its formula, and concatenation lists its
// parts. The next convolution applies all three as it reads, and so does its weight gradient. Backward, the
// activation's gradient waits for the norm's, which finds the signs again from its own input, and a convolution
// writes the gradient of a concatenation as separate parts.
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

static void compute_volumes(vg_context *ctx, const vg_formula *formula, const vg_array *target) {
    vg_array source = formula->result;
    source.buffer = &(vg_buffer){.formula = (vg_formula *)formula};
    const vg_simd *simd = target->dtype == VG_F64 ? ctx->isa->f64 : ctx->isa->f32;
    store_job job = {.target = vg_array_data(target), .channels = target->shape.dims[1]};
    if (!vg_open_volumes(ctx, "fusion", simd, &source, &job.volumes)) return;
    vg_flatten_volumes(&job.volumes);
    job.task_voxels = vg_ceil_div(TASK_BYTES, job.channels * simd->element_bytes);
    job.sample_tasks = vg_ceil_div(job.volumes.size[2], job.task_voxels);
    vg_parallel(ctx, target->shape.dims[0] * job.sample_tasks, store_task, &job);
}

// The target holds z for a moment.
static void compute_gated(vg_context *ctx, const vg_formula *formula, const vg_array *target) {
    vg_formula z = *formula;
    z.kind = VG_FORMULA_NORMALIZED;
    z.activation.function = VG_MAP_COPY;
    compute_volumes(ctx, &z, target);
    vg_call gate = {VG_KERNEL_MAP, .in = {formula->operands[VG_FORMULA_GRADIENT], *target}, .out = {*target},
                    .params.map = formula->activation};
    vg_simd_for(ctx, &gate)->kernels[VG_KERNEL_MAP](ctx, &gate);
}

// The owner of wrapped memory may change it at any time.
static bool can_be_operand(const vg_array *array) {
    return !array->buffer->wrapping && vg_is_floating(array->dtype) && vg_array_numel(array) > 0 &&
           (array->layout == VG_CHANNELS_LAST || !vg_layout_matters(array));
}

static bool fetch_inputs(vg_context *ctx, const vg_call *call, int first) {
    for (int i = first; i < VG_MAX_INPUTS; i++)
        if (!vg_array_fetch(ctx, call->op, &call->in[i])) return false;
    return true;
}

static bool allocate_outputs(vg_context *ctx, vg_call *call, int first) {
    for (int i = first; i < VG_MAX_OUTPUTS; i++)
        if (vg_array_present(&call->out[i]) && !vg_array_allocate(ctx, call->op, &call->out[i])) return false;
    return true;
}

// ---- Norms and their activations ----

// The caller drops the factors.
static vg_formula measure(vg_context *ctx, const vg_call *call) {
    const vg_array *x = &call->in[0];
    vg_array factors = vg_array_spec(x->dtype, VG_SHAPE(call->out[1].shape.dims[0], 3, x->shape.dims[1]));
    if (vg_array_allocate(ctx, call->op, &factors))
        vg_simd_for(ctx, call)->measure_norm(ctx, call, vg_array_data(&factors));
    return (vg_formula){VG_FORMULA_NORMALIZED,
                        (vg_array){x->shape, x->dtype, VG_CHANNELS_LAST, NULL},
                        {*x, factors},
                        {.function = VG_MAP_COPY},
                        compute_volumes};
}

void vg_cpu_norm(vg_context *ctx, const vg_call *call) {
    vg_formula formula = measure(ctx, call);
    if (vg_ok(ctx)) compute_volumes(ctx, &formula, &call->out[0]);
    vg_array_drop(ctx, &formula.operands[VG_FORMULA_FACTORS]);
}

void vg_cpu_norm_grad(vg_context *ctx, const vg_call *call) {
    vg_simd_for(ctx, call)->norm_grad(ctx, call, NULL, &(vg_map){.function = VG_MAP_COPY});
}

static bool is_volume(const vg_array *array) {
    return array->shape.rank == 5 && array->layout == VG_CHANNELS_LAST && can_be_operand(array);
}

static bool norm_can_wait(const vg_context *ctx, const vg_call *call) {
    (void)ctx;
    return is_volume(&call->in[0]);
}

static void defer_norm(vg_context *ctx, vg_call *call) {
    if (!fetch_inputs(ctx, call, 0) || !allocate_outputs(ctx, call, 1)) return;
    vg_formula formula = measure(ctx, call);
    if (vg_ok(ctx)) call->out[0] = vg_array_defer(ctx, call->op, &formula);
    vg_array_drop(ctx, &formula.operands[VG_FORMULA_FACTORS]);
}

// The formula whose sign decides what this call passes on, or NULL. Forward that is its only input. Backward it
// is the second, which the same activation may have gone over already.
static const vg_formula *sign_source(const vg_call *call) {
    const vg_map *map = &call->params.map;
    bool is_backward = call->in[1].buffer;
    if (map->function != VG_MAP_RELU && map->function != VG_MAP_LEAKY_RELU) return NULL;
    const vg_formula *z = vg_formula_of(&call->in[is_backward], VG_FORMULA_NORMALIZED);
    if (!z || !vg_shape_equal(z->result.shape, call->out[0].shape)) return NULL;
    bool keeps_signs = is_backward && z->activation.function == map->function && z->activation.constant >= 0;
    return z->activation.function == VG_MAP_COPY || keeps_signs ? z : NULL;
}

static bool activation_can_wait(const vg_context *ctx, const vg_call *call) {
    (void)ctx;
    const vg_array *passed = &call->in[0];
    bool is_stored_gradient = call->in[1].buffer && !passed->buffer->formula;
    return sign_source(call) && (is_stored_gradient || !call->in[1].buffer) && can_be_operand(passed) &&
           vg_shape_equal(passed->shape, call->out[0].shape);
}

static void defer_activation(vg_context *ctx, vg_call *call) {
    vg_formula formula = *sign_source(call);
    formula.activation = call->params.map;
    if (call->in[1].buffer) {
        formula.kind = VG_FORMULA_ACTIVATION_GRAD;
        formula.operands[VG_FORMULA_GRADIENT] = call->in[0];
        formula.compute = compute_gated;
    }
    call->out[0] = vg_array_defer(ctx, call->op, &formula);
}

static bool is_gated_by_own_input(const vg_context *ctx, const vg_call *call) {
    (void)ctx;
    const vg_formula *gated = vg_formula_of(&call->in[0], VG_FORMULA_ACTIVATION_GRAD);
    return gated && gated->operands[VG_FORMULA_X].buffer == call->in[1].buffer && is_volume(&call->in[1]) &&
           gated->operands[VG_FORMULA_FACTORS].shape.dims[0] == call->in[2].shape.dims[0];
}

static void gated_norm_grad(vg_context *ctx, vg_call *call) {
    const vg_formula *gated = call->in[0].buffer->formula;
    const vg_array *gradient = &gated->operands[VG_FORMULA_GRADIENT];
    bool overwrites = vg_array_present(&call->out[0]) && call->may_overwrite_input && !ctx->verify &&
                      call->in[0].buffer->references == 1 && vg_buffer_is_disposable(gradient->buffer);
    if (!fetch_inputs(ctx, call, 1)) return;
    if (overwrites) call->out[0] = vg_array_share(gradient);
    call->out[0].layout = VG_CHANNELS_LAST;
    if (!allocate_outputs(ctx, call, overwrites)) return;
    vg_call ungated = *call;
    ungated.in[0] = *gradient;
    vg_simd_for(ctx, call)->norm_grad(ctx, &ungated, vg_array_data(&gated->operands[VG_FORMULA_FACTORS]),
                                      &gated->activation);
}

// ---- Concatenation ----

static bool concat_can_wait(const vg_context *ctx, const vg_call *call) {
    (void)ctx;
    bool has_volume = false;
    for (int i = 0; i < VG_MAX_INPUTS && call->in[i].buffer; i++) {
        if (!can_be_operand(&call->in[i])) return false;
        has_volume |= is_volume(&call->in[i]);
    }
    return has_volume && call->params.along.axis == 1;
}

// Only norms stay formulas inside it, so that chains stay short.
static void defer_concat(vg_context *ctx, vg_call *call) {
    vg_formula formula = {VG_FORMULA_CONCATENATED, call->out[0], .compute = compute_volumes};
    for (int i = 0; i < VG_MAX_INPUTS; i++) {
        formula.operands[i] = call->in[i];
        if (!vg_formula_of(&call->in[i], VG_FORMULA_NORMALIZED) && !vg_array_fetch(ctx, call->op, &call->in[i]))
            return;
    }
    call->out[0] = vg_array_defer(ctx, call->op, &formula);
}

// The part of a concatenation that this slice is, or NULL.
static const vg_array *sliced_part(const vg_call *call) {
    const vg_formula *joined = vg_formula_of(&call->in[0], VG_FORMULA_CONCATENATED);
    const vg_view *view = &call->params.view;
    if (!joined || view->writes_base) return NULL;
    for (int axis = 0; axis < joined->result.shape.rank; axis++)
        if (view->order[axis] != axis || view->step[axis] != 1 || (axis != 1 && view->start[axis] != 0))
            return NULL;
    for (int64_t i = 0, first = 0; i < VG_MAX_INPUTS && joined->operands[i].buffer;
         first += joined->operands[i++].shape.dims[1])
        if (first == view->start[1] && vg_shape_equal(joined->operands[i].shape, call->out[0].shape))
            return &joined->operands[i];
    return NULL;
}

// If a tensor or the tape held the part too, a write to the slice could pass for a change to that.
static bool slices_a_part(const vg_context *ctx, const vg_call *call) {
    (void)ctx;
    const vg_array *part = sliced_part(call);
    return part && part->buffer->references == part->buffer->formula_references;
}

static void share_part(vg_context *ctx, vg_call *call) {
    (void)ctx;
    call->out[0] = vg_array_share(sliced_part(call));
}

static bool gradient_can_split(const vg_context *ctx, const vg_call *call) {
    const vg_array *weight = &call->in[1];
    return call->split > 0 && !call->forced_algorithm && call->in[0].layout == VG_CHANNELS_LAST &&
           weight->dtype == call->in[0].dtype && weight->layout == VG_PLANAR &&
           vg_cpu_winograd_fit(ctx, call) == VG_FIT_GOOD;
}

static void split_gradient(vg_context *ctx, vg_call *call) {
    vg_formula formula = {
        VG_FORMULA_CONCATENATED, call->out[0], {call->out[0], call->out[0]}, .compute = compute_volumes};
    formula.operands[0].shape.dims[1] = call->split;
    formula.operands[1].shape.dims[1] -= call->split;
    for (int i = 0; i < 2; i++) {
        formula.operands[i].layout = VG_CHANNELS_LAST;
        vg_array_allocate(ctx, call->op, &formula.operands[i]);
    }
    if (vg_ok(ctx) && fetch_inputs(ctx, call, 1)) call->out[0] = vg_array_defer(ctx, call->op, &formula);
    if (vg_ok(ctx)) vg_cpu_winograd(ctx, call);
    for (int i = 0; i < 2; i++) vg_array_drop(ctx, &formula.operands[i]);
}

const vg_fusion vg_cpu_fusions[] = {
    {VG_KERNEL_NORM, "deferred", norm_can_wait, defer_norm},
    {VG_KERNEL_MAP, "deferred", activation_can_wait, defer_activation},
    {VG_KERNEL_NORM_GRAD, "gated", is_gated_by_own_input, gated_norm_grad},
    {VG_KERNEL_CONCAT, "deferred", concat_can_wait, defer_concat},
    {VG_KERNEL_REARRANGE, "view", slices_a_part, share_part},
    {VG_KERNEL_CONV_INPUT_GRAD, "winograd3d", gradient_can_split, split_gradient},
    {0},
};
