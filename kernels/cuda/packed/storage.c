#include "kernels/cuda/packed/storage.h"

enum { OLDEST_SM = 80, LOSSLESS = sizeof(float) };

// Packing reads each channel from another place, so a warp keeps to a few chunks and takes more voxels.
enum { REPACK_SPAN = 4 };

// A thread takes at least a few voxels, to pay for its channels' factors, and more once there are many blocks.
enum { FEWEST_TURNS = 4, MOST_TURNS = 16, WANTED_BLOCKS = 1024 };

bool vg_gpu_can_pack(const vg_context *ctx) {
    return ctx->precision != VG_PRECISION_F32 && vg_gpu_of(ctx)->sm >= OLDEST_SM &&
           vg_gpu_can_compile(vg_gpu_of(ctx));
}

// ---- Streaming kernels ----

vg_stream_grid vg_stream_grid_for(const vg_array *array, int64_t chunks, int widest_span, int64_t most_slices) {
    int64_t samples = array->shape.dims[0], voxels = vg_array_positions(array);
    int64_t span = vg_even_part(vg_max(chunks, 1), widest_span), groups = vg_ceil_div(chunks, span),
            rows = VG_BLOCK / span;
    int64_t turns = vg_clamp_int(samples * groups * voxels / (rows * WANTED_BLOCKS), FEWEST_TURNS, MOST_TURNS);
    int64_t length = vg_round_up(vg_max(turns * rows, vg_ceil_div(voxels, most_slices)), FEWEST_TURNS * rows);
    return (vg_stream_grid){voxels,      length,   (int)samples, (int)vg_ceil_div(voxels, length),
                            (int)groups, (int)span};
}

void vg_launch_packed(vg_context *ctx, vg_family family, const char *kernel, int element_bytes, int64_t blocks,
                      const void *arguments, size_t bytes) {
    vg_gpu_launch(ctx,
                  (vg_launch){family, kernel, VG_F32, blocks, .constants = &element_bytes, .constant_count = 1},
                  arguments, bytes);
}

// ---- Memory ----

// On the GPU even after the cpu has taken over, since what is packed must still be read.
void *vg_plain_output(vg_context *ctx, const char *op, const vg_array *output) {
    if (output->buffer && vg_ok(ctx)) output->buffer->device_data = vg_gpu_take(ctx, output->buffer->bytes, op);
    return vg_on_device(output);
}

static vg_array on_gpu(vg_context *ctx, const char *op, vg_array described) {
    if (!vg_ok(ctx) || !vg_array_begin(ctx, op, &described)) return (vg_array){0};
    if (!vg_plain_output(ctx, op, &described)) vg_array_drop(ctx, &described);
    return described;
}

static vg_array bytes_for(vg_context *ctx, const char *op, const vg_array *array, int element_bytes) {
    vg_shape shape = VG_SHAPE(array->shape.dims[0], vg_array_positions(array),
                              vg_chunks_for(array->shape.dims[1], element_bytes), VG_CHUNK_BYTES);
    return on_gpu(ctx, op, vg_array_spec(VG_U8, shape));
}

static vg_packed_part part_in(const vg_array *bytes, const vg_array *array) {
    return (vg_packed_part){vg_on_device(bytes), .channels = (int)array->shape.dims[1],
                            .chunks = (int)bytes->shape.dims[2], .leak = 1};
}

static void repack(vg_context *ctx, const char *kernel, int element_bytes, const vg_array *array,
                   vg_repack_arguments p) {
    if (!vg_ok(ctx)) return;
    p.grid = vg_stream_grid_for(array, p.packed.chunks, REPACK_SPAN, INT32_MAX);
    if (!p.sample_step) p.sample_step = p.packed.channels * p.grid.voxels;
    vg_launch_packed(ctx, VG_REPACK, kernel, element_bytes, vg_blocks_of_grid(&p.grid), &p, sizeof p);
}

// ---- A norm's factors ----

// The kernels want factors that they can load without asking where the channels end. Those lie in the same
// buffer, after the ones that core/backend/formula.h describes.
static int64_t plain_factor_bytes(const vg_array *factors) {
    return vg_round_up(vg_array_numel(factors) * (int64_t)sizeof(float), 2 * VG_CHUNK_BYTES);
}

static int64_t padded_factor_count(const vg_array *factors) {
    return vg_round_up(factors->shape.dims[2], 8);
}

float *vg_factors_output(vg_context *ctx, const char *op, const vg_array *factors, float **padded) {
    factors->buffer->bytes = plain_factor_bytes(factors) +
                             factors->shape.dims[0] * padded_factor_count(factors) * 2 * (int64_t)sizeof(float);
    char *plain = vg_plain_output(ctx, op, factors);
    *padded = plain ? (float *)(plain + plain_factor_bytes(factors)) : NULL;
    return (float *)plain;
}

void vg_take_factors(vg_packed_part *part, const vg_formula *formula) {
    const vg_array *factors = &formula->operands[VG_FORMULA_FACTORS];
    part->factors = (const float *)(vg_on_device(factors) + plain_factor_bytes(factors));
    part->factor_step = factors->shape.dims[0] > 1 ? (int)padded_factor_count(factors) : 0;
    part->leak = vg_leak_of(formula->activation);
}

// ---- Inputs ----

static const vg_formula *packed_as(const vg_array *array, int element_bytes) {
    const vg_formula *packed = vg_formula_of(array, VG_FORMULA_PACKED);
    return packed && packed->element_bytes == element_bytes ? packed : NULL;
}

static const vg_formula *two_parts_of(const vg_array *array, unsigned forms) {
    const vg_formula *joined =
        forms & VG_MAY_BE_IN_PARTS ? vg_formula_of(array, VG_FORMULA_CONCATENATED) : NULL;
    return joined && joined->operands[1].buffer && !joined->operands[2].buffer ? joined : NULL;
}

static const vg_formula *norm_of(const vg_array *array, unsigned forms) {
    return forms & VG_MAY_BE_NORMALIZED ? vg_formula_of(array, VG_FORMULA_NORMALIZED) : NULL;
}

bool vg_is_packed(const vg_context *ctx, const vg_array *array, unsigned forms) {
    if (!array->buffer || !array->buffer->formula || ctx->precision == VG_PRECISION_F32) return false;
    const vg_formula *norm = norm_of(array, forms), *joined = two_parts_of(array, forms);
    if (norm) return vg_is_packed(ctx, &norm->operands[VG_FORMULA_X], 0);
    if (joined)
        return vg_is_packed(ctx, &joined->operands[0], forms) && vg_is_packed(ctx, &joined->operands[1], forms);
    const vg_formula *pending =
        array->buffer == ctx->pending ? vg_formula_of(array, VG_FORMULA_CONVOLUTION) : NULL;
    return pending ? pending->convolution.fusions & VG_WRITES_PACKED
                   : packed_as(array, vg_packed_element_bytes(ctx)) != NULL;
}

// Storing the array's formula would free memory that the same kernel may read as another of its inputs. So the
// values pass through a copy.
static vg_packed_part read_part(vg_context *ctx, const char *op, const vg_array *array, int element_bytes,
                                unsigned forms, vg_array *copy) {
    const vg_formula *norm = norm_of(array, forms), *packed = packed_as(array, element_bytes);
    if (packed) return part_in(&packed->operands[0], array);
    if (norm) {
        vg_packed_part part = read_part(ctx, op, &norm->operands[VG_FORMULA_X], element_bytes, 0, copy);
        vg_take_factors(&part, norm);
        return part;
    }
    vg_array planar = vg_ok(ctx) ? vg_array_evaluate(ctx, op, array) : (vg_array){0};
    if (planar.buffer && vg_array_send(ctx, op, &planar)) *copy = bytes_for(ctx, op, array, element_bytes);
    vg_packed_part part = part_in(copy, array);
    repack(ctx, "pack", element_bytes, array,
           (vg_repack_arguments){.packed = part, .planar = (float *)vg_on_device(&planar)});
    vg_array_drop(ctx, &planar);
    return part;
}

vg_packed_input vg_begin_packed_input(vg_context *ctx, const char *op, const vg_array *array, unsigned forms) {
    vg_packed_input input = {0};
    const vg_formula *joined = two_parts_of(array, forms);
    for (int i = 0; i < (joined ? 2 : 1); i++)
        input.operand.parts[i] = read_part(ctx, op, joined ? &joined->operands[i] : array,
                                           vg_packed_element_bytes(ctx), forms, &input.copies[i]);
    return input;
}

vg_packed_input vg_begin_folded_input(vg_context *ctx, const char *op, const vg_array *x, const vg_conv *conv) {
    int element_bytes = vg_packed_element_bytes(ctx);
    vg_array folded = *x;
    folded.shape.dims[1] *= conv->kernel[2];
    folded.shape.dims[4] = conv->out[2];
    vg_packed_input input = {.copies = {bytes_for(ctx, op, &folded, element_bytes)}};
    input.operand.parts[0] = part_in(&input.copies[0], &folded);
    vg_fold_arguments p = {(const float *)vg_on_device(x),
                           input.operand.parts[0],
                           conv->batch,
                           conv->in[0] * conv->in[1],
                           (int)conv->group_in,
                           (int)conv->in[2],
                           (int)conv->out[2],
                           (int)conv->kernel[2],
                           (int)conv->stride[2],
                           (int)conv->padding[2],
                           (int)conv->dilation[2]};
    vg_launch_packed(ctx, VG_REPACK, "fold_taps", element_bytes, vg_blocks_for(p.samples * p.lines * 32), &p,
                     sizeof p);
    return input;
}

void vg_end_packed_input(vg_context *ctx, vg_packed_input *input) {
    for (int i = 0; i < 2; i++) vg_array_drop(ctx, &input->copies[i]);
}

// ---- Unpacking ----

static vg_array unpacked(vg_context *ctx, const char *caller, const vg_formula *formula) {
    vg_array values = on_gpu(ctx, caller, formula->result);
    repack(ctx, "unpack", formula->element_bytes, &values,
           (vg_repack_arguments){.packed = part_in(&formula->operands[0], &values),
                                 .planar = (float *)vg_on_device(&values)});
    if (!vg_ok(ctx)) vg_array_drop(ctx, &values);
    return values;
}

// The precision may have changed since the formula was made, and an operand may have been unpacked. What is
// not all bf16 is packed as f32 again, which loses nothing.
static void evaluate_into(vg_context *ctx, const char *op, const vg_array *array, float *to,
                          int64_t sample_step) {
    const vg_formula *grad = vg_formula_of(array, VG_FORMULA_ACTIVATION_GRAD);
    const vg_formula *norm = grad ? grad : vg_formula_of(array, VG_FORMULA_NORMALIZED);
    const vg_array *x = norm ? &norm->operands[VG_FORMULA_X] : array;
    const vg_array *gradient = grad ? &grad->operands[VG_FORMULA_GRADIENT] : x;
    int element_bytes = packed_as(x, 2) && packed_as(gradient, 2) ? 2 : LOSSLESS;
    vg_packed_input input = {0};
    vg_repack_arguments p = {.packed = read_part(ctx, op, x, element_bytes, 0, &input.copies[0]),
                             .planar = to,
                             .sample_step = sample_step};
    if (norm) vg_take_factors(&p.packed, norm);
    if (grad) p.gradient = read_part(ctx, op, gradient, element_bytes, 0, &input.copies[1]).values;
    repack(ctx, "unpack", element_bytes, array, p);
    vg_end_packed_input(ctx, &input);
}

void vg_gpu_evaluate(vg_context *ctx, const vg_call *call) {
    const vg_formula *joined = vg_formula_of(&call->in[0], VG_FORMULA_CONCATENATED);
    const vg_array *result = &call->out[0], *parts = joined ? joined->operands : call->in;
    int64_t voxels = vg_array_positions(result), sample_step = result->shape.dims[1] * voxels;
    float *to = (float *)vg_on_device(result);
    for (int i = 0; i < VG_MAX_INPUTS && parts[i].buffer; to += parts[i++].shape.dims[1] * voxels) {
        if (parts[i].buffer->formula)
            evaluate_into(ctx, call->op, &parts[i], to, sample_step);
        else
            vg_gpu_copy_part(ctx, &parts[i], to, parts[i].shape.dims[1] * voxels, sample_step);
    }
}

vg_fit vg_gpu_evaluate_fit(const vg_context *ctx, const vg_call *call) {
    (void)call;
    // Dispatch does not ask the self-test before it makes a formula.
    return vg_gpu_can_pack(ctx) && vg_passes_script(vg_gpu_of(ctx)->ctx, NULL, NULL) ? VG_FIT_GOOD
                                                                                     : VG_FIT_NONE;
}

// ---- Outputs ----

static vg_packed_part write_part(vg_context *ctx, const char *op, const vg_array *output,
                                 const vg_array *spare) {
    int element_bytes = vg_packed_element_bytes(ctx);
    const vg_formula *former = spare ? packed_as(spare, element_bytes) : NULL;
    vg_formula packed = {VG_FORMULA_PACKED, .element_bytes = element_bytes, .evaluate = unpacked};
    vg_array *bytes = &packed.operands[0];
    *bytes = former && former->operands[0].buffer->references == 1 ? vg_array_share(&former->operands[0])
                                                                   : bytes_for(ctx, op, output, element_bytes);
    vg_packed_part part = part_in(bytes, output);
    if (bytes->buffer) vg_formula_attach(ctx, op, output, &packed);
    vg_array_drop(ctx, bytes);
    return part;
}

vg_packed_operand vg_packed_output(vg_context *ctx, const char *op, const vg_array *output,
                                   const vg_array *spare) {
    vg_packed_operand operand = {0};
    const vg_formula *joined = two_parts_of(output, VG_MAY_BE_IN_PARTS);
    for (int i = 0; output->buffer && i < (joined ? 2 : 1); i++)
        operand.parts[i] = write_part(ctx, op, joined ? &joined->operands[i] : output, joined ? NULL : spare);
    return operand;
}

// The second operand is only described, and gives the number of positions.
static vg_array combined(vg_context *ctx, const char *caller, const vg_formula *formula) {
    const vg_array *tiles = &formula->operands[0];
    const int64_t *size = tiles->shape.dims;
    vg_array moments = on_gpu(ctx, caller, formula->result);
    vg_moments_arguments p = {(const vg_tile_moments *)vg_on_device(tiles), (double *)vg_on_device(&moments),
                              size[1], size[2], formula->operands[1].shape.dims[0]};
    vg_gpu_launch(ctx, (vg_launch){VG_NORM, "combine_moments", VG_F32, .blocks = size[0] * size[1]}, &p,
                  sizeof p);
    if (!vg_ok(ctx)) vg_array_drop(ctx, &moments);
    return moments;
}

vg_tile_moments *vg_tile_moments_output(vg_context *ctx, const char *op, const vg_array *moments, int64_t tiles,
                                        int64_t positions) {
    if (!moments->buffer) return NULL;
    vg_shape shape = VG_SHAPE(moments->shape.dims[0], moments->shape.dims[2], tiles, sizeof(vg_tile_moments));
    vg_formula packed = {
        VG_FORMULA_PACKED,
        .operands = {on_gpu(ctx, op, vg_array_spec(VG_U8, shape)), {.shape = VG_SHAPE(positions)}},
        .evaluate = combined};
    if (packed.operands[0].buffer) vg_formula_attach(ctx, op, moments, &packed);
    vg_array_drop(ctx, &packed.operands[0]);
    return vg_tile_moments_of(moments, &tiles);
}

vg_tile_moments *vg_tile_moments_of(const vg_array *moments, int64_t *tiles) {
    const vg_formula *packed = vg_formula_of(moments, VG_FORMULA_PACKED);
    if (!packed) return NULL;
    *tiles = packed->operands[0].shape.dims[2];
    return (vg_tile_moments *)vg_on_device(&packed->operands[0]);
}
