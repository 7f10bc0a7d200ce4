// mma3d: convolutions on tensor cores. device/mma_conv.cu and device/mma_wgrad.cu explain the kernels.
#include "kernels/cuda/packed/mma.h"

#include <string.h>

#include "kernels/cuda/packed/sums.h"
#include "kernels/cuda/packed/weights.h"
#include "kernels/cuda/self_test/script.h"

enum { MOST_FOLDED_CHANNELS = 4, ANY_FORM = VG_MAY_BE_NORMALIZED | VG_MAY_BE_IN_PARTS };

_Static_assert(sizeof(vg_mma_blocking) <= VG_MOST_CONSTANTS * sizeof(int), "a blocking fits in the constants");

// ---- The blocking ----

vg_mma_problem vg_mma_problem_for(vg_kernel kernel, const vg_conv *conv, bool may_fold, int element_bytes) {
    vg_mma_problem problem = {*conv, kernel, element_bytes, .fold = 1, .is_used = 1};
    if (!may_fold || kernel == VG_KERNEL_CONV_INPUT_GRAD || conv->group_in > MOST_FOLDED_CHANNELS ||
        conv->kernel[2] == 1 || conv->kernel[2] > UINT8_MAX ||
        vg_max(conv->in[2] + conv->padding[2], vg_max(conv->stride[2], conv->dilation[2])) > INT16_MAX)
        return problem;
    vg_conv *folded = &problem.conv;
    problem.fold = (int)conv->kernel[2];
    folded->group_in *= problem.fold;
    folded->in[2] = conv->out[2];
    folded->kernel[2] = folded->stride[2] = folded->dilation[2] = 1;
    folded->padding[2] = 0;
    return problem;
}

static uint64_t hash_of(const vg_mma_problem *problem) {
    uint64_t words[sizeof *problem / sizeof(uint64_t)], hash = 0;
    memcpy(words, problem, sizeof words);
    for (int i = 0; i < VG_COUNT_OF(words); i++) hash = (hash ^ hash >> 32 ^ words[i]) * 0x9E3779B97F4A7C15;
    return hash >> 32;
}

// A table that is half full starts afresh. Choosing again gives the same.
static const vg_mma_choice *choice_for(const vg_context *ctx, const vg_mma_problem *problem) {
    vg_packed_state *state = &vg_gpu_of(ctx)->packed;
    if (state->imposed) {
        vg_walk_mma_problem(problem, state->imposed);
        return state->imposed;
    }
    uint64_t place = hash_of(problem) % VG_KNOWN_BLOCKINGS;
    for (; state->known[place].problem.is_used; place = (place + 1) % VG_KNOWN_BLOCKINGS)
        if (memcmp(&state->known[place].problem, problem, sizeof *problem) == 0)
            return &state->known[place].choice;
    if (state->known_count++ == VG_KNOWN_BLOCKINGS / 2) {
        memset(state->known, 0, sizeof state->known);
        state->known_count = 0;
        return choice_for(ctx, problem);
    }
    state->known[place] = (vg_known_blocking){*problem, vg_choose_mma_blocking(problem)};
    return &state->known[place].choice;
}

static vg_mma_problem problem_of(const vg_context *ctx, const vg_call *call, bool may_fold) {
    vg_mma_problem problem =
        vg_mma_problem_for(call->kernel, &call->params.conv, may_fold, vg_packed_element_bytes(ctx));
    problem.multiprocessors = vg_gpu_of(ctx)->multiprocessors;
    problem.shared_bytes = vg_gpu_of(ctx)->shared_bytes;
    return problem;
}

// An x that is a formula when the row is chosen may be stored by the time it runs. So folding must not make a
// problem that suited the row into one that does not.
const vg_mma_choice *vg_mma_choice_for(const vg_context *ctx, const vg_call *call, vg_mma_problem *problem) {
    *problem = problem_of(ctx, call, !call->in[0].buffer->formula);
    const vg_mma_choice *choice = choice_for(ctx, problem);
    if (choice->threads || problem->fold == 1) return choice;
    *problem = problem_of(ctx, call, false);
    return choice_for(ctx, problem);
}

vg_fit vg_gpu_mma_fit(const vg_context *ctx, const vg_call *call) {
    vg_mma_problem problem;
    bool suits = call->params.conv.groups == 1 && vg_gpu_can_pack(ctx) &&
                 vg_mma_choice_for(ctx, call, &problem)->threads;
    return suits ? VG_FIT_GOOD : VG_FIT_NONE;
}

vg_launch vg_mma_launch_for(vg_kernel kernel, const vg_mma_choice *choice) {
    bool is_wgrad = kernel == VG_KERNEL_CONV_WEIGHT_GRAD;
    return (vg_launch){is_wgrad ? VG_MMA_WGRAD : VG_MMA_CONV,
                       is_wgrad ? "mma_wgrad" : "mma_conv",
                       VG_F32,
                       .threads = choice->threads,
                       .constants = (const int *)&choice->blocking,
                       .constant_count = sizeof choice->blocking / sizeof(int),
                       .shared_bytes = choice->shared_bytes};
}

// ---- The passes ----

// The choice is copied, because reading an input may run another convolution, and so empty the table. If x was
// stored after the row was admitted, the self-test has so far seen only the blocking that does not fold.
static vg_mma_choice choose(vg_context *ctx, const vg_call *call, vg_mma_problem *problem) {
    vg_mma_choice choice = *vg_mma_choice_for(ctx, call, problem);
    if (problem->fold == 1 || vg_passes_script(ctx, vg_script_of("mma3d"), call)) return choice;
    *problem = problem_of(ctx, call, false);
    return *choice_for(ctx, problem);
}

static vg_packed_input begin_x(vg_context *ctx, const vg_call *call, const vg_mma_problem *problem) {
    return problem->fold > 1 ? vg_begin_folded_input(ctx, call->op, &call->in[0], &call->params.conv)
                             : vg_begin_packed_input(ctx, call->op, &call->in[0], ANY_FORM);
}

static int64_t padded_channels(const vg_packed_operand *operand, int element_bytes) {
    return (int64_t)(operand->parts[0].chunks + operand->parts[1].chunks) * VG_CHUNK_BYTES / element_bytes;
}

static vg_weight_order order_for(const vg_call *call, const vg_mma_problem *problem,
                                 const vg_mma_choice *choice, const vg_mma_conv_arguments *p) {
    const vg_packed_part *x = p->x.parts, *y = p->y.parts;
    int run = (int)vg_min(2 * choice->blocking.n_tiles, VG_CHUNK_BYTES / problem->element_bytes);
    vg_weight_order order = {.outputs = y[0].channels + y[1].channels,
                             .output_seam = y[0].channels,
                             .inputs = x[0].channels + x[1].channels,
                             .input_seam = x[0].channels,
                             .rows = (int)vg_round_up(padded_channels(&p->y, problem->element_bytes), 4 * run),
                             .steps = (x[0].chunks + x[1].chunks + 1) / 2,
                             .fold = (unsigned char)problem->fold,
                             .backwards = call->kernel == VG_KERNEL_CONV_INPUT_GRAD,
                             .run = (unsigned char)run,
                             .quantized = vg_is_quantized(call->in[1].dtype),
                             .element_bytes = (unsigned char)problem->element_bytes};
    for (int axis = 0; axis < 3; axis++) {
        order.taps[axis] = (unsigned char)problem->conv.kernel[axis];
        order.tap_order[axis] = choice->tap_order[axis];
    }
    return order;
}

static void convolve(vg_context *ctx, const vg_call *call, const vg_mma_problem *problem,
                     const vg_mma_choice *choice, vg_mma_conv_arguments *p) {
    const vg_array *result = &call->out[0];
    vg_weight_order order = order_for(call, problem, choice, p);
    void *weight = vg_begin_packed_weight(ctx, call->op, &call->in[1], &order);
    int64_t tiles = choice->tiles * choice->plane_blocks,
            block_rows = 8 * choice->blocking.n_tiles * choice->blocking.n_warps;
    for (int axis = 0; axis < 3; axis++) p->out[axis] = (int)result->shape.dims[2 + axis];
    p->weight = weight, p->rows = order.rows, p->steps = order.steps, p->depth_taps = order.taps[0];
    p->row_blocks = vg_divisor_of(vg_ceil_div(order.rows, block_rows));
    p->tile_moments = vg_tile_moments_output(ctx, call->op, &call->out[1], tiles / problem->conv.batch,
                                             vg_array_positions(result));
    vg_launch launch = vg_mma_launch_for(call->kernel, choice);
    launch.blocks = tiles * p->row_blocks.value;
    vg_gpu_launch(ctx, launch, p, sizeof *p);
    vg_end_packed_weight(ctx, &call->in[1], &order, weight);
}

void vg_gpu_mma_conv(vg_context *ctx, const vg_call *call) {
    vg_mma_problem problem;
    vg_mma_choice choice = choose(ctx, call, &problem);
    vg_packed_input x = begin_x(ctx, call, &problem), residual = {0};
    if (call->in[VG_CONV_RESIDUAL].buffer)
        residual = vg_begin_packed_input(ctx, call->op, &call->in[VG_CONV_RESIDUAL], 0);
    vg_mma_conv_arguments p = {choice.walk,
                               x.operand,
                               vg_packed_output(ctx, call->op, &call->out[0], NULL),
                               .residual = residual.operand.parts[0].values,
                               .bias = (const float *)vg_on_device(&call->in[2]),
                               .leak = vg_leak_of(call->activation)};
    if (vg_ok(ctx)) convolve(ctx, call, &problem, &choice, &p);
    vg_end_packed_input(ctx, &residual);
    vg_end_packed_input(ctx, &x);
}

static void correlate(vg_context *ctx, const vg_call *call, const vg_mma_problem *problem,
                      const vg_mma_choice *choice, vg_mma_wgrad_arguments *p) {
    const vg_mma_blocking *b = &choice->blocking;
    for (int axis = 0; axis < 3; axis++) p->out[axis] = (int)problem->conv.out[axis];
    p->m_blocks =
        vg_divisor_of(vg_ceil_div(padded_channels(&p->dy, b->element_bytes), 16 * b->m_tiles * b->m_warps));
    p->n_blocks =
        vg_divisor_of(vg_ceil_div(padded_channels(&p->x, b->element_bytes), 8 * b->n_tiles * b->n_warps));
    p->plane_blocks = vg_divisor_of(choice->plane_blocks);
    int64_t blocks = (int64_t)p->m_blocks.value * p->n_blocks.value * choice->plane_blocks;
    p->splits = (int)vg_gpu_limit_blocks(ctx, vg_mma_splits(problem, choice, blocks));
    int64_t bytes = p->splits * call->out[0].buffer->bytes;
    float *result = (float *)vg_on_device(&call->out[0]);
    p->result = p->splits > 1 ? vg_gpu_take(ctx, bytes, call->op) : result;
    vg_launch launch = vg_mma_launch_for(call->kernel, choice);
    launch.blocks = blocks * p->splits;
    vg_gpu_launch(ctx, launch, p, sizeof *p);
    if (p->splits == 1) return;
    vg_sum_splits(ctx, p->result, p->splits, p->weight_count, result);
    vg_gpu_give(ctx, p->result, bytes);
}

void vg_gpu_mma_wgrad(vg_context *ctx, const vg_call *call) {
    vg_mma_problem problem;
    vg_mma_choice choice = choose(ctx, call, &problem);
    vg_packed_input x = begin_x(ctx, call, &problem),
                    dy = vg_begin_packed_input(ctx, call->op, &call->in[1], ANY_FORM);
    vg_mma_wgrad_arguments p = {choice.walk,
                                x.operand,
                                dy.operand,
                                .tile_count = (int)choice.tiles,
                                .depth_taps = (int)problem.conv.kernel[0],
                                .weight_count = vg_array_numel(&call->out[0])};
    if (vg_ok(ctx)) correlate(ctx, call, &problem, &choice, &p);
    vg_end_packed_input(ctx, &dy);
    vg_end_packed_input(ctx, &x);
}
