// Launches for the kernels in device/norm.cu and device/softmax.cu.
#include "kernels/cuda/gpu.h"
#include "kernels/host_checks.h"

// A row is split so that a thread has 16 elements, but no further than makes this many blocks in all.
enum { PART_ELEMENTS = 16 * VG_BLOCK, WANTED_BLOCKS = 1024 };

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

// Writes each channel's total times `factor` to the call's output, and gives the rows back.
static void finish_totals(vg_context *ctx, const vg_call *call, vg_rows rows, double factor) {
    launch_norm(ctx, call, "channel_totals", rows.channels,
                &(vg_norm_arguments){rows, .result = vg_on_device(&call->out[0]), .constant = factor});
    give_rows(ctx, &rows);
}

void vg_gpu_sum(vg_context *ctx, const vg_call *call) {
    bool whole = call->kernel == VG_KERNEL_SUM;
    vg_axis_view view =
        whole ? (vg_axis_view){1, 1, vg_array_numel(&call->in[0])} : vg_view_along(&call->in[0], 1);
    vg_norm_arguments p = {take_rows(ctx, view, PART_ELEMENTS), .x = vg_on_device(&call->in[0])};
    launch_norm(ctx, call, "part_sums", blocks_of(&p.rows), &p);
    finish_totals(ctx, call, p.rows, whole ? call->params.factor : 1);
}

void vg_gpu_norm(vg_context *ctx, const vg_call *call) {
    vg_norm_arguments p = {take_rows(ctx, vg_view_along(&call->in[0], 1), PART_ELEMENTS),
                           .x = vg_on_device(&call->in[0]),
                           .weight = vg_on_device(&call->in[1]),
                           .bias = vg_on_device(&call->in[2]),
                           .result = vg_on_device(&call->out[0]),
                           .statistics = vg_on_device(&call->out[1]),
                           .constant = call->params.eps};
    launch_norm(ctx, call, "norm_moments", blocks_of(&p.rows), &p);
    launch_norm(ctx, call, "norm_apply", blocks_of(&p.rows), &p);
    give_rows(ctx, &p.rows);
}

void vg_gpu_norm_grad(vg_context *ctx, const vg_call *call) {
    vg_norm_arguments p = {take_rows(ctx, vg_view_along(&call->in[0], 1), PART_ELEMENTS),
                           .dy = vg_on_device(&call->in[0]),
                           .x = vg_on_device(&call->in[1]),
                           .statistics = vg_on_device(&call->in[2]),
                           .weight = vg_on_device(&call->in[3]),
                           .result = vg_on_device(&call->out[0]),
                           .weight_grad = vg_on_device(&call->out[1]),
                           .bias_grad = vg_on_device(&call->out[2])};
    launch_norm(ctx, call, "norm_grad_sums", blocks_of(&p.rows), &p);
    if (p.weight_grad || p.bias_grad)
        launch_norm(ctx, call, "norm_grad_parameters", vg_blocks_for(p.rows.channels), &p);
    if (p.result) launch_norm(ctx, call, "norm_grad_apply", blocks_of(&p.rows), &p);
    give_rows(ctx, &p.rows);
}

static vg_class_arguments class_arguments(const vg_call *call) {
    bool is_loss = call->kernel != VG_KERNEL_SOFTMAX && call->kernel != VG_KERNEL_SOFTMAX_GRAD;
    vg_axis_view view = vg_view_along(&call->in[0], is_loss ? 1 : call->params.along.axis);
    const void *second = vg_on_device(&call->in[1]);
    return (vg_class_arguments){{view.outer, view.length, view.inner, 0, NULL},
                                .x = vg_on_device(&call->in[0]),
                                .y = second,
                                .labels = second,
                                .scale = vg_on_device(&call->in[2]),
                                .terms = vg_on_device(&call->in[3]),
                                .result = vg_on_device(&call->out[0]),
                                .first_class = call->params.dice.first_class,
                                .smooth = call->params.dice.smooth};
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
    if (!vg_check_labels(ctx, "cross_entropy", call)) return;
    vg_class_arguments p = class_arguments(call);
    int64_t positions = p.rows.samples * p.rows.length;
    vg_rows all = take_rows(ctx, (vg_axis_view){1, 1, positions}, VG_BLOCK);
    p.rows.sums = all.sums;
    launch_classes(ctx, call, "cross_entropy_sums", all.parts, &p);
    finish_totals(ctx, call, all, 1 / (double)positions);
}

void vg_gpu_dice(vg_context *ctx, const vg_call *call) {
    if (!vg_check_labels(ctx, "soft_dice", call)) return;
    int64_t bytes = call->in[0].buffer->bytes;
    void *probabilities = vg_gpu_take(ctx, bytes, "soft_dice");
    vg_class_arguments p = class_arguments(call);
    p.rows = take_rows(ctx, vg_view_along(&call->in[0], 1), PART_ELEMENTS);
    p.y = p.result = probabilities;
    launch_classes(ctx, call, "softmax", vg_blocks_for(p.rows.samples * p.rows.length), &p);
    launch_classes(ctx, call, "dice_sums", blocks_of(&p.rows), &p);
    p.result = vg_on_device(&call->out[0]);
    p.terms = vg_on_device(&call->out[1]);
    launch_classes(ctx, call, "dice_loss", 1, &p);
    give_rows(ctx, &p.rows);
    vg_gpu_give(ctx, probabilities, bytes);
}
