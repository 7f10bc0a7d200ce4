// The rows of a head, which is a 1x1x1 convolution down to a few channels, and of the losses on it. Memory
// limits such a layer, so it streams in f32 and has no use for tensor cores. device/head.cu explains the
// kernels, and kernels/fusion/fusion.h how the rows work together.
#include "kernels/cuda/packed/rows.h"
#include "kernels/cuda/packed/sums.h"

// A thread has a weight and a sum in registers for each class and each channel of its chunk. A warp spans the
// chunks of a voxel in either precision. One block adds the sums of all samples.
enum { MOST_CLASSES = 8, MOST_CHANNELS = 128, MOST_SAMPLES = 1 << 12 };

// There are fewer blocks if each leaves many sums, since the last one has to add them all.
enum { MOST_BLOCKS = 1024, FEWEST_BLOCKS = 256, WANTED_SUMS = 1 << 17 };

enum { CLASS_SUMS = sizeof(vg_class_sums) / sizeof(float) };

static bool suits_classes(const vg_context *ctx, int64_t samples, int64_t classes) {
    return classes <= MOST_CLASSES && samples <= MOST_SAMPLES && vg_gpu_can_pack(ctx);
}

// How x is held plays no part, so that reading x never changes the logits. An x in two parts is left to mma3d.
vg_fit vg_gpu_head_fit(const vg_context *ctx, const vg_call *call) {
    const vg_conv *conv = &call->params.conv;
    bool is_input_grad = call->kernel == VG_KERNEL_CONV_INPUT_GRAD;
    bool suits = conv->groups == 1 && conv->group_out < conv->group_in && conv->group_in <= MOST_CHANNELS &&
                 (is_input_grad ? call->gives_gradient && !call->out[0].seam : !call->in[0].seam);
    for (int axis = 0; axis < 3; axis++)
        suits &= conv->kernel[axis] == 1 && conv->stride[axis] == 1 && conv->padding[axis] == 0;
    return suits && suits_classes(ctx, conv->batch, conv->group_out) ? VG_FIT_GOOD : VG_FIT_NONE;
}

// Both losses read the same sums, which leave out the labels that are no class. So Dice can ignore only those.
vg_fit vg_gpu_head_loss_fit(const vg_context *ctx, const vg_call *call) {
    const vg_shape *logits = &call->in[0].shape;
    const vg_class_loss *loss = &call->params.loss;
    bool dice_ignores_a_class = loss->ignores && loss->ignored >= 0 && loss->ignored < logits->dims[1];
    bool suits = logits->rank == 5 && loss->smoothing == 0 && loss->gamma == 0 &&
                 loss->reduction != VG_REDUCTION_NONE && !dice_ignores_a_class;
    return suits && suits_classes(ctx, logits->dims[0], logits->dims[1]) ? VG_FIT_GOOD : VG_FIT_NONE;
}

static const float *floats_of(const vg_array *array) {
    return (const float *)vg_on_device(array);
}

static vg_stream_grid grid_for(const vg_array *logits, int chunks, int64_t blocks) {
    int64_t samples = logits->shape.dims[0], voxels = vg_array_positions(logits);
    int64_t length = vg_round_up(vg_ceil_div(voxels, vg_max(1, blocks / samples)), VG_BLOCK);
    int span = 1;
    while (span < chunks) span *= 2;
    return (vg_stream_grid){voxels, length, (int)samples, (int)vg_ceil_div(voxels, length), 1, span};
}

static void launch(vg_context *ctx, const char *kernel, const vg_array *logits, int64_t blocks,
                   const void *arguments, size_t bytes) {
    const int constants[] = {vg_packed_element_bytes(ctx), (int)logits->shape.dims[1]};
    vg_gpu_launch(ctx,
                  (vg_launch){VG_HEAD, kernel, VG_F32, blocks, .constants = constants,
                              .constant_count = VG_COUNT_OF(constants)},
                  arguments, bytes);
}

// ---- Forward ----

// `head` is x, weight and bias, or NULL if the logits hold their values already.
static void forward(vg_context *ctx, const char *op, const vg_array *head, const vg_array *logits,
                    vg_head_arguments p) {
    vg_packed_input x = {0};
    if (head) {
        x = vg_begin_packed_input(ctx, op, &head[0], VG_MAY_BE_NORMALIZED);
        p.x = x.operand.parts[0], p.weight = floats_of(&head[1]), p.bias = floats_of(&head[2]);
    }
    p.logits = (float *)vg_on_device(logits);
    p.grid = grid_for(logits, p.x.chunks, MOST_BLOCKS);
    launch(ctx, "head_forward", logits, vg_blocks_of_grid(&p.grid), &p, sizeof p);
    vg_end_packed_input(ctx, &x);
}

void vg_gpu_head(vg_context *ctx, const vg_call *call) {
    forward(ctx, call->op, call->in, &call->out[0], (vg_head_arguments){0});
}

// The sums that the last loss took of a buffer of logits. No two buffers have the same version.
typedef struct kept_sums {
    vg_derived derived;
    uint64_t logits_version, labels_version;
    int64_t classes;
    vg_stream_grid grid;
    vg_voxel_sums sums;
} kept_sums;

static void give_sums(vg_context *ctx, kept_sums *kept) {
    vg_give_voxel_sums(ctx, &kept->sums, &kept->grid, CLASS_SUMS * kept->classes);
    *kept = (kept_sums){.derived = kept->derived};
}

static void end_sums(vg_context *ctx, vg_derived *derived) {
    give_sums(ctx, (kept_sums *)derived);
    vg_give_record(ctx, derived, sizeof(kept_sums));
}

static kept_sums *sums_of(vg_context *ctx, const char *op, vg_buffer *logits) {
    for (vg_derived *derived = logits->derived; derived; derived = derived->next)
        if (derived->end == end_sums) return (kept_sums *)derived;
    kept_sums *kept = vg_take_record(ctx, sizeof *kept, op);
    if (!kept) return NULL;
    *kept = (kept_sums){.derived = {logits->derived, end_sums}};
    logits->derived = &kept->derived;
    return kept;
}

// After a failure, logits that were a head still are.
static void take_sums(vg_context *ctx, const vg_call *call, const vg_head_arguments *p) {
    const vg_array *logits = &call->in[0];
    const vg_formula *head = vg_formula_of(logits, VG_FORMULA_CONVOLUTION);
    if (!head) {
        if (vg_array_send(ctx, call->op, logits)) forward(ctx, call->op, NULL, logits, *p);
        return;
    }
    vg_array values = head->result;
    if (vg_array_allocate_for_kernel(ctx, call->op, &values))
        forward(ctx, call->op, head->operands, &values, *p);
    if (vg_ok(ctx))
        vg_formula_replace(ctx, logits->buffer, &values);
    else
        vg_array_drop(ctx, &values);
}

void vg_gpu_head_loss(vg_context *ctx, const vg_call *call) {
    const vg_array *logits = &call->in[0], *labels = &call->in[1];
    const vg_class_loss *loss = &call->params.loss;
    kept_sums *kept = vg_gpu_check_labels(ctx, call) ? sums_of(ctx, call->op, logits->buffer) : NULL;
    if (!kept) return;
    int64_t classes = logits->shape.dims[1];
    vg_head_arguments p = {
        grid_for(logits, 1, MOST_BLOCKS), .sums = kept->sums,
        .loss = {vg_on_device(labels), vg_dtype_size(labels->dtype), call->kernel == VG_KERNEL_DICE,
                 floats_of(&call->in[2]), (float *)vg_on_device(&call->out[0]),
                 (float *)vg_on_device(&call->out[1]), loss->first_class, loss->ignored, loss->smooth,
                 loss->over_batch ? (int)logits->shape.dims[0] : 1, loss->reduction == VG_REDUCTION_MEAN}};
    if (kept->classes == classes && kept->grid.samples == p.grid.samples &&
        kept->logits_version == logits->buffer->version && kept->labels_version == labels->buffer->version) {
        launch(ctx, "loss_from_sums", logits, 1, &p, sizeof p);
        return;
    }
    give_sums(ctx, kept);
    p.sums = vg_take_voxel_sums(ctx, call->op, &p.grid, CLASS_SUMS * classes);
    *kept =
        (kept_sums){kept->derived, logits->buffer->version, labels->buffer->version, classes, p.grid, p.sums};
    if (vg_ok(ctx)) take_sums(ctx, call, &p);
    if (!vg_ok(ctx)) give_sums(ctx, kept);
}

// ---- Backward ----

static vg_head_grad_arguments arguments_for(vg_context *ctx, const char *op, const vg_array *dy) {
    const vg_formula *losses = vg_formula_of(dy, VG_FORMULA_LOSS_GRAD);
    if (!losses) return (vg_head_grad_arguments){.planar = vg_array_send(ctx, op, dy) ? floats_of(dy) : NULL};
    const vg_array *in = losses->operands;
    return (vg_head_grad_arguments){.planar = floats_of(&in[VG_LOSS_LOGITS]),
                                    .labels = vg_on_device(&in[VG_LOSS_LABELS]),
                                    .label_bytes = vg_dtype_size(in[VG_LOSS_LABELS].dtype),
                                    .entropy_scale = floats_of(&in[VG_LOSS_ENTROPY_SCALE]),
                                    .class_weight = floats_of(&in[VG_LOSS_CLASS_WEIGHT]),
                                    .total_weight = floats_of(&in[VG_LOSS_TOTAL_WEIGHT]),
                                    .dice_scale = floats_of(&in[VG_LOSS_DICE_SCALE]),
                                    .dice_terms = floats_of(&in[VG_LOSS_DICE_TERMS]),
                                    .first_class = losses->dice.first_class,
                                    .ignored = losses->cross_entropy.ignored};
}

// Serves the input gradient alone, and the weight gradient with whichever others the call has.
void vg_gpu_head_grad(vg_context *ctx, const vg_call *call) {
    bool has_sums = call->kernel == VG_KERNEL_CONV_WEIGHT_GRAD;
    const vg_array *dy = &call->in[has_sums], *dx = &call->out[has_sums ? 2 : 0];
    vg_head_grad_arguments p = arguments_for(ctx, call->op, dy);
    vg_packed_input x = {0};
    if (has_sums) x = vg_begin_packed_input(ctx, call->op, &call->in[0], VG_MAY_BE_NORMALIZED);
    int element_bytes = vg_packed_element_bytes(ctx);
    p.x = x.operand.parts[0];
    p.x.channels = (int)call->params.conv.group_in;
    p.x.chunks = (int)vg_chunks_for(p.x.channels, element_bytes);
    p.weight = floats_of(&call->in[has_sums + 1]);
    p.dx = vg_packed_output(ctx, call->op, dx, NULL).parts[0].values;
    int64_t sums = dy->shape.dims[1] * (p.x.chunks * VG_CHUNK_BYTES / element_bytes + 4);
    p.grid =
        grid_for(dy, p.x.chunks, has_sums && sums * MOST_BLOCKS > WANTED_SUMS ? FEWEST_BLOCKS : MOST_BLOCKS);
    vg_stream_grid blocks = {.samples = 1, .slices = (int)vg_blocks_of_grid(&p.grid)};
    if (has_sums) {
        p.weight_grad = vg_plain_output(ctx, call->op, &call->out[0]);
        p.bias_grad = vg_plain_output(ctx, call->op, &call->out[1]);
        p.sums = vg_take_voxel_sums(ctx, call->op, &blocks, sums);
    }
    launch(ctx, "head_backward", dy, blocks.slices, &p, sizeof p);
    vg_give_voxel_sums(ctx, &p.sums, &blocks, sums);
    vg_end_packed_input(ctx, &x);
}
