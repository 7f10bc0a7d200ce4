// Launches for the kernels in device/reduce.cu, device/norm.cu and device/softmax.cu.
#include "kernels/cuda/kernels.h"
#include "kernels/shared/indexing.h"

// A row is split so that a thread has 32 elements, but no further than makes this many blocks in all.
enum { PART_ELEMENTS = 32 * VG_BLOCK, WANTED_BLOCKS = 1024 };

// A thread takes up to 64 terms in one pass of a reduction.
enum { WARP = 32, THREAD_TERMS = 64 };

static int64_t blocks_of(const vg_rows *rows) {
    return rows->samples * rows->channels * rows->parts;
}

static int64_t sum_bytes(const vg_rows *rows) {
    return 2 * blocks_of(rows) * (int64_t)sizeof(double);
}

static vg_rows take_rows(vg_context *ctx, vg_axis_view view, int64_t part_elements) {
    int64_t parts =
        vg_min(vg_ceil_div(view.inner, part_elements), vg_ceil_div(WANTED_BLOCKS, view.outer * view.length));
    vg_rows rows = {view.outer, view.length, view.inner, parts, NULL};
    rows.sums = vg_gpu_take(ctx, sum_bytes(&rows), "sums");
    return rows;
}

static void give_rows(vg_context *ctx, const vg_rows *rows) {
    vg_gpu_give(ctx, rows->sums, sum_bytes(rows));
}

static void launch_norm(vg_context *ctx, const vg_call *call, const char *kernel, int64_t blocks,
                        const vg_norm_arguments *p) {
    vg_gpu_launch(ctx, (vg_launch){VG_NORM, kernel, call->in[0].dtype, .blocks = blocks}, p, sizeof *p);
}

static void launch_classes(vg_context *ctx, const vg_call *call, const char *kernel, int64_t blocks,
                           const vg_class_arguments *p) {
    vg_gpu_launch(ctx, (vg_launch){VG_SOFTMAX, kernel, call->in[0].dtype, .blocks = blocks}, p, sizeof *p);
}

static void reduce_pass(vg_context *ctx, vg_dtype dtype, const vg_reduce_pass *pass) {
    bool by_warps = pass->inner == 1 && pass->length >= WARP;
    int64_t threads = pass->outer * pass->parts * (by_warps ? WARP : pass->inner);
    vg_gpu_launch(ctx,
                  (vg_launch){VG_REDUCE, by_warps ? "reduce_rows" : "reduce_columns", dtype,
                              .blocks = vg_blocks_for(threads)},
                  pass, sizeof *pass);
}

void vg_gpu_reduce(vg_context *ctx, const vg_call *call) {
    vg_reduce_in_passes(ctx, call, &(vg_reducer){WARP * THREAD_TERMS, THREAD_TERMS, reduce_pass});
}

// While there are too few results to occupy a GPU, a pass keeps the best of every THREAD_TERMS elements.
void vg_gpu_argmax(vg_context *ctx, const vg_call *call) {
    vg_axis_view view = vg_view_along(&call->in[0], call->params.along.axis);
    vg_dtype dtype = call->in[0].dtype;
    vg_argmax_arguments p = {vg_on_device(&call->in[0]), .outer = view.outer, .length = view.length,
                             .inner = view.inner};
    bool has_enough_threads = p.outer * p.inner >= WANTED_BLOCKS * VG_BLOCK;
    for (int64_t read_bytes = 0, written_bytes; p.length > 0; read_bytes = written_bytes) {
        p.parts = has_enough_threads ? 1 : vg_ceil_div(p.length, THREAD_TERMS);
        int64_t count = p.outer * p.parts * p.inner;
        bool is_last = p.parts == 1;
        written_bytes = count * ((int64_t)sizeof *p.indices + vg_dtype_size(dtype));
        p.best_indices =
            is_last ? (void *)vg_on_device(&call->out[0]) : vg_gpu_take(ctx, written_bytes, call->op);
        p.best_values = is_last || !p.best_indices ? NULL : p.best_indices + count;
        vg_gpu_launch(ctx, (vg_launch){VG_REDUCE, "argmax", dtype, .blocks = vg_blocks_for(count)}, &p,
                      sizeof p);
        vg_gpu_give(ctx, (void *)p.indices, read_bytes);
        p.values = p.best_values, p.indices = p.best_indices;
        p.length = p.best_values ? p.parts : 0;
    }
}

// With the operands of a forward pass or of a gradient, but no rows yet.
static vg_norm_arguments norm_arguments(const vg_call *call) {
    const vg_norm *norm = &call->params.norm;
    const vg_array *in = call->in, *out = call->out;
    vg_norm_arguments p = {.result = vg_on_device(&out[0]),
                           .positions = vg_array_positions(&in[0]),
                           .group = norm->group,
                           .fixed = norm->fixed,
                           .eps = norm->eps};
    if (call->kernel == VG_KERNEL_NORM || call->kernel == VG_KERNEL_ROW_NORM) {
        p.x = vg_on_device(&in[0]), p.weight = vg_on_device(&in[1]), p.bias = vg_on_device(&in[2]);
        p.mean = vg_on_device(&in[3]), p.variance = vg_on_device(&in[4]);
        p.channel_moments = (const double *)vg_on_device(&in[VG_NORM_CHANNEL_MOMENTS]);
        p.statistics = vg_on_device(&out[1]), p.moments = vg_on_device(&out[2]);
    } else {
        p.dy = vg_on_device(&in[0]), p.x = vg_on_device(&in[1]);
        p.statistics = vg_on_device(&in[2]), p.weight = vg_on_device(&in[3]);
        p.weight_grad = vg_on_device(&out[1]), p.bias_grad = vg_on_device(&out[2]);
    }
    return p;
}

static vg_rows take_channel_rows(vg_context *ctx, const vg_call *call) {
    vg_axis_view view = vg_view_along(&call->in[0], 1);
    if (call->params.norm.over_batch) view = (vg_axis_view){1, view.length, view.outer * view.inner};
    return take_rows(ctx, view, PART_ELEMENTS);
}

void vg_gpu_norm(vg_context *ctx, const vg_call *call) {
    vg_norm_arguments p = norm_arguments(call);
    p.rows = take_channel_rows(ctx, call);
    if (!p.fixed && !p.channel_moments) launch_norm(ctx, call, "norm_moments", blocks_of(&p.rows), &p);
    launch_norm(ctx, call, "norm_apply", blocks_of(&p.rows), &p);
    give_rows(ctx, &p.rows);
}

void vg_gpu_norm_grad(vg_context *ctx, const vg_call *call) {
    vg_norm_arguments p = norm_arguments(call);
    p.rows = take_channel_rows(ctx, call);
    launch_norm(ctx, call, "norm_grad_sums", blocks_of(&p.rows), &p);
    if (p.weight_grad || p.bias_grad)
        launch_norm(ctx, call, "norm_grad_parameters", vg_blocks_for(p.rows.channels), &p);
    if (p.result) launch_norm(ctx, call, "norm_grad_apply", blocks_of(&p.rows), &p);
    give_rows(ctx, &p.rows);
}

void vg_gpu_track_moments(vg_context *ctx, const vg_call *call) {
    vg_norm_arguments p = {{.channels = vg_array_numel(&call->out[0])}, .mean = vg_on_device(&call->out[0]),
                           .variance = vg_on_device(&call->out[1]),     .moments = vg_on_device(&call->in[0]),
                           .momentum = call->params.norm.momentum,      .flag = vg_gpu_label_flag(ctx)};
    launch_norm(ctx, call, "track_moments", vg_blocks_for(p.rows.channels), &p);
}

void vg_gpu_row_norm(vg_context *ctx, const vg_call *call) {
    vg_norm_arguments p = norm_arguments(call);
    p.rows = (vg_rows){.samples = call->in[0].shape.dims[0], .length = call->in[0].shape.dims[1]};
    launch_norm(ctx, call, call->kernel == VG_KERNEL_ROW_NORM ? "row_norm" : "row_norm_grad",
                vg_blocks_for(p.rows.samples * WARP), &p);
}

static vg_class_arguments class_arguments(const vg_call *call) {
    bool is_loss = call->kernel != VG_KERNEL_SOFTMAX && call->kernel != VG_KERNEL_SOFTMAX_GRAD;
    vg_axis_view view = vg_view_along(&call->in[0], is_loss ? 1 : call->params.along.axis);
    const vg_class_loss loss = is_loss ? call->params.loss : (vg_class_loss){0};
    bool is_dice = call->kernel == VG_KERNEL_DICE || call->kernel == VG_KERNEL_DICE_GRAD;
    return (vg_class_arguments){{view.outer, view.length, view.inner, 0, NULL},
                                .x = vg_on_device(&call->in[0]),
                                .y = vg_on_device(&call->in[1]),
                                .labels = vg_gpu_labels(&call->in[1]),
                                .weight = vg_on_device(&call->in[2]),
                                .scale = vg_on_device(&call->in[3]),
                                .terms = vg_on_device(call->out[1].buffer ? &call->out[1] : &call->in[4]),
                                .result = vg_on_device(&call->out[0]),
                                .logarithm = !is_loss && call->params.along.logarithm,
                                .first_class = loss.first_class,
                                .ignored = is_dice ? vg_dice_ignored(&loss) : loss.ignored,
                                .together = loss.over_batch ? view.outer : 1,
                                .takes_mean = loss.reduction == VG_REDUCTION_MEAN,
                                .per_position = loss.reduction == VG_REDUCTION_NONE,
                                .smooth = loss.smooth,
                                .spread = vg_constant_of(loss.smoothing / (double)view.length),
                                .unsmoothed = vg_constant_of(1 - loss.smoothing),
                                .gamma = vg_constant_of(loss.gamma)};
}

// The kernels that need one thread per position and nothing else.
void vg_gpu_per_position(vg_context *ctx, const vg_call *call) {
    static const char *const names[VG_KERNEL_COUNT] = {[VG_KERNEL_SOFTMAX] = "softmax",
                                                       [VG_KERNEL_SOFTMAX_GRAD] = "softmax_grad",
                                                       [VG_KERNEL_CROSS_ENTROPY_GRAD] = "cross_entropy_grad",
                                                       [VG_KERNEL_DICE_GRAD] = "dice_grad"};
    vg_class_arguments p = class_arguments(call);
    launch_classes(ctx, call, names[call->kernel], vg_blocks_for(p.rows.samples * p.rows.length), &p);
}

void vg_gpu_cross_entropy(vg_context *ctx, const vg_call *call) {
    if (!vg_gpu_check_labels(ctx, call)) return;
    vg_class_arguments p = class_arguments(call);
    int64_t positions = p.rows.samples * p.rows.length;
    vg_rows all = take_rows(ctx, (vg_axis_view){1, 1, positions}, VG_BLOCK);
    p.rows.sums = all.sums;
    p.rows.parts = all.parts;
    launch_classes(ctx, call, "cross_entropy_sums", all.parts, &p);
    launch_classes(ctx, call, "cross_entropy_loss", 1, &p);
    give_rows(ctx, &all);
}

void vg_gpu_dice(vg_context *ctx, const vg_call *call) {
    if (!vg_gpu_check_labels(ctx, call)) return;
    int64_t bytes = call->in[0].buffer->bytes;
    void *probabilities = vg_gpu_take(ctx, bytes, "soft_dice_loss");
    vg_class_arguments p = class_arguments(call);
    p.rows = take_rows(ctx, vg_view_along(&call->in[0], 1), PART_ELEMENTS);
    p.y = p.result = probabilities;
    launch_classes(ctx, call, "softmax", vg_blocks_for(p.rows.samples * p.rows.length), &p);
    launch_classes(ctx, call, "dice_sums", blocks_of(&p.rows), &p);
    p.result = vg_on_device(&call->out[0]);
    launch_classes(ctx, call, "dice_loss", 1, &p);
    give_rows(ctx, &p.rows);
    vg_gpu_give(ctx, probabilities, bytes);
}
