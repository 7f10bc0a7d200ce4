// Sizes are odd, so that tiles and warps are partly empty. Each problem draws from a generator of its own, and
// so is the same whenever it is posed. A kernel that moves 16 bytes at a time where sizes allow gets some of
// its problems a second time, in such sizes.
#include "kernels/cuda/self_test/problems.h"

#include <math.h>
#include <string.h>

#include "core/types/q4k.h"
#include "kernels/cuda/driver/embedded.h"
#include "kernels/dispatch.h"

static const char *const caller = "self-test";

enum { SAMPLES = 2, CHANNELS = 4, MOST_LAYER_ELEMENTS = 1 << 15 };

typedef struct draft {
    vg_context *ctx;
    const vg_problem *problem;
    vg_dtype dtype;
    int number;
    vg_rng rng;
    vg_call call;
    bool has_packs;
} draft;

// ---- Operands ----

static int64_t length_of(const draft *d, int64_t small, int64_t large) {
    return vg_round_up(d->problem->is_large ? large : small, d->has_packs ? 4 : 1);
}

static vg_shape volume_shape(const draft *d) {
    int64_t width = length_of(d, 5, 23);
    return d->problem->is_large ? VG_SHAPE(SAMPLES, CHANNELS, 9, 21, width)
                                : VG_SHAPE(SAMPLES, CHANNELS, 3, 3, width);
}

static vg_array result(const draft *d, vg_shape shape) {
    return vg_array_spec(d->dtype, shape);
}

// Uniform on [low, high), and rounded down for an integer type. Nothing is nearer to zero than a quarter, so
// that no quotient is so large that it hides the errors of the others.
static vg_array draw(draft *d, vg_dtype dtype, vg_shape shape, double low, double high) {
    vg_array wide = vg_array_spec(VG_F64, shape);
    if (!vg_array_allocate(d->ctx, caller, &wide)) return (vg_array){0};
    double *values = vg_array_data(&wide);
    for (int64_t i = 0, count = vg_array_numel(&wide); i < count; i++) {
        double value = low + (high - low) * vg_rng_uniform(&d->rng);
        values[i] = vg_is_floating(dtype) ? value + copysign(0.25, value) : floor(value);
    }
    vg_array drawn = vg_array_as(d->ctx, caller, &wide, dtype, VG_PLANAR);
    vg_array_drop(d->ctx, &wide);
    return drawn;
}

// More are positive than negative, so that no long sum cancels.
static vg_array mixed(draft *d, vg_shape shape) {
    return draw(d, d->dtype, shape, -1, 2);
}

static vg_array positive(draft *d, vg_shape shape) {
    return draw(d, d->dtype, shape, 0, 1);
}

// The problem's own type first, and then the integers.
static vg_array of_any_type(draft *d, int choice, vg_shape shape) {
    const vg_dtype integers[] = {VG_U8, VG_I32, VG_I64};
    return choice ? draw(d, integers[choice - 1], shape, 0, 256) : draw(d, d->dtype, shape, -300, 300);
}

static vg_array quantized(draft *d, vg_shape shape) {
    vg_array values = draw(d, VG_F32, shape, -1, 2);
    vg_array weight = values.buffer ? vg_q4k_quantize_array(d->ctx, caller, &values) : (vg_array){0};
    vg_array_drop(d->ctx, &values);
    return weight;
}

vg_array vg_channel_moments(vg_context *ctx, const vg_array *values) {
    vg_array wide = vg_array_on_host(ctx, caller, values, VG_F64);
    int64_t samples = values->shape.dims[0], channels = values->shape.dims[1];
    vg_array moments = vg_array_spec(VG_F64, VG_SHAPE(samples, 2, channels));
    if (wide.buffer && vg_array_allocate(ctx, caller, &moments)) {
        int64_t count = vg_array_positions(values);
        for (int64_t row = 0; row < samples * channels; row++) {
            const double *x = (const double *)vg_array_data(&wide) + row * count;
            double *place = (double *)vg_array_data(&moments) + row + row / channels * channels;
            double sum = 0, squares = 0;
            for (int64_t i = 0; i < count; i++) sum += x[i];
            double mean = sum / (double)count;
            for (int64_t i = 0; i < count; i++) squares += (x[i] - mean) * (x[i] - mean);
            place[0] = mean;
            place[channels] = squares / (double)count;
        }
    }
    vg_array_drop(ctx, &wide);
    return moments;
}

// Poses and runs a forward pass, and leaves its parameters in the draft. End it with end_forward.
static vg_call run_forward(draft *d, vg_kernel kernel, void (*pose)(draft *)) {
    vg_kernel own = d->call.kernel;
    d->call.kernel = kernel;
    pose(d);
    vg_call forward = d->call;
    vg_run(d->ctx, caller, &forward);
    d->call = (vg_call){own, .params = forward.params, .op = caller};
    return forward;
}

static vg_array reuse(draft *d, const vg_array *array) {
    return array->buffer ? vg_array_on_host(d->ctx, caller, array, array->dtype) : (vg_array){0};
}

static void end_forward(draft *d, vg_call *forward) {
    vg_call_drop_inputs(d->ctx, forward);
    vg_call_drop_outputs(d->ctx, forward);
}

// ---- Products ----

// The same layer on an input that gives a few positions. False if that is not small.
static bool shrink(vg_conv *conv) {
    const int64_t most[] = {2, 3, 9};
    conv->batch = 1;
    for (int axis = 0; axis < 3; axis++) {
        int64_t cut = vg_max(0, conv->out[axis] - most[axis]);
        conv->out[axis] -= cut;
        conv->in[axis] -= cut * conv->stride[axis];
        if (conv->in[axis] < 1) return false;
    }
    return conv->groups * conv->group_in * vg_volume(conv->in) <= MOST_LAYER_ELEMENTS &&
           conv->groups * conv->group_in * conv->group_out * vg_volume(conv->kernel) <= MOST_LAYER_ELEMENTS;
}

static vg_conv layer_of(const draft *d) {
    vg_conv conv = d->problem->layer ? *d->problem->layer : (vg_conv){0};
    if (d->problem->layer && shrink(&conv)) return conv;
    if (d->problem->is_large)
        return (vg_conv){2, 1, 5, 18, {5, 9, 10}, {5, 9, 10}, {3, 3, 3}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}};
    return (vg_conv){1, 2, 2, 3, {3, 4, 9}, {3, 2, 9}, {3, 3, 3}, {1, 1, 1}, {1, 0, 1}, {1, 1, 1}};
}

// The second problem has a bias, and as much of an epilogue as the row has.
static void convolution(draft *d) {
    vg_call *call = &d->call;
    const vg_conv c = call->params.conv = layer_of(d);
    vg_shape x = VG_SHAPE(c.batch, c.groups * c.group_in, c.in[0], c.in[1], c.in[2]);
    vg_shape y = VG_SHAPE(c.batch, c.groups * c.group_out, c.out[0], c.out[1], c.out[2]);
    vg_shape weight = VG_SHAPE(y.dims[1], c.group_in, c.kernel[0], c.kernel[1], c.kernel[2]);
    bool is_transposed = call->kernel == VG_KERNEL_CONV_INPUT_GRAD;
    bool gives_weight = call->kernel == VG_KERNEL_CONV_WEIGHT_GRAD;
    vg_shape made = gives_weight ? weight : is_transposed ? x : y;
    call->in[0] = mixed(d, is_transposed ? y : x);
    call->in[1] = draw(d, d->dtype, gives_weight ? y : weight, -1, 1);
    call->out[0] = result(d, made);
    if (d->number == 0) return;
    unsigned fusions = d->problem->row->fusions;
    call->in[2] = mixed(d, VG_SHAPE(made.dims[1]));
    if (fusions & VG_EPILOGUE_RESIDUAL) call->in[VG_CONV_RESIDUAL] = mixed(d, made);
    if (fusions & VG_EPILOGUE_ACTIVATION) call->activation = (vg_map){VG_MAP_LEAKY_RELU, .constant = 0.1};
    if (fusions & VG_EPILOGUE_MOMENTS) call->out[1] = vg_array_spec(VG_F64, VG_SHAPE(c.batch, 2, made.dims[1]));
}

// A linear layer, and then a stack with the other operand transposed.
static void matmul(draft *d) {
    int64_t m = d->problem->is_large ? 131 : 5, n = m + 2, k = m + 4;
    bool is_stack = d->call.params.matmul.transpose_a = d->number;
    d->call.params.matmul.transpose_b = !is_stack;
    d->call.in[0] = mixed(d, is_stack ? VG_SHAPE(2, k, m) : VG_SHAPE(m, k));
    d->call.in[1] = mixed(d, is_stack ? VG_SHAPE(2, k, n) : VG_SHAPE(n, k));
    if (!is_stack) d->call.in[2] = mixed(d, VG_SHAPE(n));
    d->call.out[0] = result(d, is_stack ? VG_SHAPE(2, m, n) : VG_SHAPE(m, n));
}

static vg_shape q4k_shape(const draft *d) {
    return d->problem->is_large ? VG_SHAPE(35, 1100) : VG_SHAPE(19, 300);
}

// One input, several, and the gradient of several. Only a row that chooses among calls is one that rounds.
static void q4k_matmul(draft *d) {
    vg_shape weight = q4k_shape(d);
    int64_t batch = d->number ? 3 : 1;
    bool is_forward = d->call.params.matmul.transpose_b = d->number < 2;
    d->call.params.matmul.rounds_a = is_forward && d->problem->row->fit;
    d->call.in[0] = mixed(d, VG_SHAPE(batch, weight.dims[is_forward]));
    d->call.in[1] = quantized(d, weight);
    if (is_forward) d->call.in[2] = mixed(d, VG_SHAPE(weight.dims[0]));
    d->call.out[0] = result(d, VG_SHAPE(batch, weight.dims[!is_forward]));
}

static void dequantize(draft *d) {
    d->call.in[0] = quantized(d, q4k_shape(d));
    d->call.out[0] = result(d, q4k_shape(d));
}

// ---- Elements and moves ----

// The kernels' copy of the header lists the functions, so a new one is tested without being named here.
const char *vg_map_function_name(int function, int *length) {
    static const char opening[] = "\n    VG_MAP_";
    const char *name = vg_map_functions_text;
    for (int i = 0; i <= function; i++) {
        if (!(name = strstr(name, opening))) return NULL;
        name += strlen(opening);
    }
    *length = (int)strcspn(name, ", \n");
    return name;
}

// Outside a function's domain, both sides must give a value that is not finite. The first sample of b repeats
// a's, for the functions that compare them, and c is broadcast. One function is enough for single elements.
static void map(draft *d) {
    d->has_packs = d->number != VG_MAP_SQUARED_ERROR_GRAD;
    vg_shape shape = VG_SHAPE(SAMPLES, 3, length_of(d, 5, 201));
    d->call.params.map = (vg_map){(vg_map_function)d->number, 0.7, 1.4};
    // The hard sigmoid has its corners at -3 and 3, and a condition must also be 0 somewhere.
    double reach = d->number >= VG_MAP_HARDSIGMOID && d->number <= VG_MAP_HARDSWISH_GRAD ? 4 : 1;
    const vg_array a = d->call.in[0] = draw(d, d->dtype, shape, -reach, 2 * reach);
    const vg_array b = d->call.in[1] = draw(d, d->dtype, shape, -reach, 2 * reach);
    if (a.buffer && b.buffer) memcpy(vg_array_data(&b), vg_array_data(&a), (size_t)(a.buffer->bytes / SAMPLES));
    if (b.buffer && d->number >= VG_MAP_WHERE && d->number <= VG_MAP_ELSE_GRAD)
        memset(vg_array_data(&b), 0, (size_t)(b.buffer->bytes / SAMPLES));
    d->call.in[2] = mixed(d, VG_SHAPE(1, 3, 1));
    d->call.out[0] = result(d, shape);
}

// To each type, from each type, and between the layouts in both directions.
static void convert(draft *d) {
    const vg_dtype others[] = {VG_F32, VG_U8, VG_I32, VG_I64};
    int count = VG_COUNT_OF(others), step = d->number / count, choice = d->number % count;
    vg_shape shape = volume_shape(d);
    d->call.in[0] =
        step == 1 && !choice ? draw(d, VG_F32, shape, -1, 2) : of_any_type(d, step == 1 ? choice : 0, shape);
    d->call.out[0] = vg_array_spec(step == 0 ? others[choice] : d->dtype, shape);
    if (step == 2) (choice ? d->call.in : d->call.out)->layout = VG_CHANNELS_LAST;
}

// Along adjacent elements and across them, first the sum and then the maximum.
static void reduce(draft *d) {
    int64_t length = length_of(d, 67, 4099);
    bool is_adjacent = d->number % 2;
    d->call.params.reduce.takes_max = d->number >= 2;
    d->call.params.reduce.divisor = d->number >= 2 ? 1 : 3;
    d->call.in[0] = mixed(d, is_adjacent ? VG_SHAPE(3, length) : VG_SHAPE(length, 3));
    d->call.out[0] = result(d, is_adjacent ? VG_SHAPE(3, 1) : VG_SHAPE(1, 3));
}

// Over classes, and over a whole tensor.
static void argmax(draft *d) {
    vg_shape shape = d->number ? VG_SHAPE(d->problem->is_large ? 70001 : 2500) : volume_shape(d);
    d->call.in[0] = mixed(d, shape);
    shape.dims[d->call.params.along.axis = !d->number] = 1;
    d->call.out[0] = vg_array_spec(VG_I64, shape);
}

static void dropout(draft *d) {
    d->call.params.dropout = (vg_dropout_params){{12345, 678}, UINT32_MAX / 3, d->number, 1.5};
    d->call.in[0] = mixed(d, volume_shape(d));
    d->call.out[0] = result(d, volume_shape(d));
}

static void concat(draft *d) {
    int64_t length = length_of(d, 5, 101);
    d->call.params.along.axis = 1;
    for (int i = 0; i < 2; i++) d->call.in[i] = of_any_type(d, d->number, VG_SHAPE(2, 1 + i, length));
    d->call.out[0] = vg_array_spec(d->call.in[0].dtype, VG_SHAPE(2, 3, length));
}

// Every second column of a matrix, transposed: read from the matrix, or written into one.
static void rearrange(draft *d) {
    int64_t length = d->problem->is_large ? 101 : 5;
    vg_shape base = VG_SHAPE(length, 7), view = VG_SHAPE(3, length);
    bool writes_base = d->number % 2 == 0;
    d->call.params.view = (vg_view){{1, 0}, {2, 1}, {1, 0}, writes_base, 9};
    d->call.in[0] = of_any_type(d, d->number ? d->number - 1 : 0, writes_base ? view : base);
    d->call.out[0] = vg_array_spec(d->call.in[0].dtype, writes_base ? base : view);
}

// Sums into a base, whole rows first; then the winners among elements; then a single element, as for one-hot.
enum { ADDED_ROWS, ADDED_INTEGERS, COMPETING_ELEMENTS, SINGLE_ELEMENT, SCATTER_COUNT };

static void scatter(draft *d) {
    const vg_dtype index_types[SCATTER_COUNT] = {VG_U8, VG_I32, VG_I64, VG_U8};
    vg_call *call = &d->call;
    int64_t inner = d->problem->is_large ? 101 : 3, length = d->number == SINGLE_ELEMENT ? 1 : 7;
    vg_shape base = VG_SHAPE(2, 5, inner + (d->number != ADDED_ROWS)), dense = VG_SHAPE(2, length, inner);
    vg_shape indices = d->number == ADDED_ROWS ? VG_SHAPE(1, length, 1) : dense;
    bool is_signed = index_types[d->number] != VG_U8;
    int type = d->number == ADDED_INTEGERS;
    call->params.indexing = (vg_indexing){1, d->number < COMPETING_ELEMENTS, is_signed, indices};
    call->in[0] = of_any_type(d, type, d->number == SINGLE_ELEMENT ? VG_SHAPE(1, 1, 1) : dense);
    call->in[1] = draw(d, index_types[d->number], indices, is_signed ? -5 : 0, 5);
    if (d->number != SINGLE_ELEMENT) call->in[2] = of_any_type(d, type, base);
    call->out[0] = vg_array_spec(call->in[0].dtype, base);
    if (d->number == COMPETING_ELEMENTS) call->out[1] = vg_array_spec(VG_I64, base);
}

// The gradients of those scatters by their sources.
static void gather(draft *d) {
    vg_call forward = run_forward(d, VG_KERNEL_SCATTER, scatter);
    d->call.in[0] = reuse(d, &forward.in[2]);
    d->call.in[1] = reuse(d, &forward.in[1]);
    d->call.in[2] = reuse(d, &forward.out[1]);
    d->call.out[0] = vg_array_like(&forward.in[0]);
    end_forward(d, &forward);
}

// Each padding in turn, and then the nearest voxel. Some positions are outside.
static void grid_sample(draft *d) {
    vg_call *call = &d->call;
    int64_t width = d->problem->is_large ? 67 : 3;
    vg_shape x = volume_shape(d), y = VG_SHAPE(SAMPLES, CHANNELS, 1, 5, width),
             grid = VG_SHAPE(SAMPLES, 1, 5, width, 3);
    call->params.grid = (vg_grid_sampling){(vg_grid_padding)(d->number % 3), d->number == 3, d->number == 1};
    bool is_forward = call->kernel == VG_KERNEL_GRID_SAMPLE;
    call->in[0] = mixed(d, is_forward ? x : y);
    call->in[1] = draw(d, d->dtype, grid, -1, 1);
    call->out[0] = result(d, is_forward ? y : x);
    if (is_forward) return;
    call->in[2] = mixed(d, x);
    call->out[1] = result(d, grid);
}

// Windows that overlap and hang over the edge.
static void pool(draft *d) {
    vg_shape shape = volume_shape(d);
    d->call.params.resampling =
        (vg_resampling){VG_RESAMPLE_POOL, {3, 3, 3}, {2, 2, 2}, {1, 1, 1}, .dilation = {1, 1, 1}};
    d->call.in[0] = mixed(d, shape);
    for (int axis = 2; axis < 5; axis++) shape.dims[axis] = (shape.dims[axis] + 1) / 2;
    d->call.out[0] = result(d, shape);
    if (d->call.kernel == VG_KERNEL_MAX_POOL) d->call.out[1] = vg_array_spec(VG_I32, shape);
}

static void pool_grad(draft *d) {
    bool takes_max = d->call.kernel == VG_KERNEL_MAX_POOL_GRAD;
    vg_call forward = run_forward(d, takes_max ? VG_KERNEL_MAX_POOL : VG_KERNEL_RESAMPLE, pool);
    d->call.in[0] = mixed(d, forward.out[0].shape);
    d->call.in[1] = reuse(d, &forward.out[1]);
    d->call.out[0] = result(d, volume_shape(d));
    end_forward(d, &forward);
}

// ---- Norms ----

enum { INSTANCE_NORM, GROUP_NORM, BATCH_NORM, FIXED_NORM, MEASURED_NORM, NORM_COUNT };

static void norm(draft *d) {
    vg_call *call = &d->call;
    bool over_batch = d->number == BATCH_NORM || d->number == FIXED_NORM;
    call->params.norm =
        (vg_norm){1e-5, 0.1, d->number == GROUP_NORM ? 2 : 1, over_batch, d->number == FIXED_NORM};
    call->in[0] = mixed(d, volume_shape(d));
    for (int i = 1; i < (d->number == FIXED_NORM ? 5 : 3); i++) call->in[i] = positive(d, VG_SHAPE(CHANNELS));
    if (d->number == MEASURED_NORM && d->problem->row->fusions & VG_READS_MOMENTS)
        call->in[VG_NORM_CHANNEL_MOMENTS] = vg_channel_moments(d->ctx, &call->in[0]);
    call->out[0] = result(d, volume_shape(d));
    call->out[1] = result(d, VG_SHAPE(over_batch ? 1 : SAMPLES, 2, CHANNELS));
    if (d->number == BATCH_NORM) call->out[2] = result(d, VG_SHAPE(2, CHANNELS));
}

static void row_norm(draft *d) {
    vg_shape shape = d->problem->is_large ? VG_SHAPE(19, 301) : VG_SHAPE(3, 37);
    d->call.params.norm = (vg_norm){.eps = 1e-5};
    d->call.in[0] = mixed(d, shape);
    for (int i = 1; i < 3; i++) d->call.in[i] = mixed(d, VG_SHAPE(shape.dims[1]));
    d->call.out[0] = result(d, shape);
    d->call.out[1] = result(d, VG_SHAPE(shape.dims[0], 2));
}

static void norm_grad(draft *d) {
    bool of_rows = d->call.kernel == VG_KERNEL_ROW_NORM_GRAD;
    vg_call forward = run_forward(d, of_rows ? VG_KERNEL_ROW_NORM : VG_KERNEL_NORM, of_rows ? row_norm : norm);
    vg_shape shape = forward.in[0].shape;
    d->call.in[0] = mixed(d, shape);
    d->call.in[1] = reuse(d, &forward.in[0]);
    d->call.in[2] = reuse(d, &forward.out[1]);
    d->call.in[3] = reuse(d, &forward.in[1]);
    d->call.out[0] = result(d, shape);
    d->call.out[1] = result(d, of_rows ? shape : VG_SHAPE(CHANNELS));
    if (!of_rows) d->call.out[2] = result(d, VG_SHAPE(CHANNELS));
    end_forward(d, &forward);
}

static void track_moments(draft *d) {
    int64_t channels = d->problem->is_large ? 301 : 5;
    d->call.params.norm.momentum = 0.3;
    d->call.in[0] = positive(d, VG_SHAPE(2, channels));
    for (int i = 0; i < 2; i++) d->call.out[i] = positive(d, VG_SHAPE(channels));
}

// ---- Classes ----

static void softmax(draft *d) {
    d->call.params.along.axis = 1;
    d->call.params.along.logarithm = d->number;
    d->call.in[0] = mixed(d, volume_shape(d));
    d->call.out[0] = result(d, volume_shape(d));
}

static void softmax_grad(draft *d) {
    vg_call forward = run_forward(d, VG_KERNEL_SOFTMAX, softmax);
    d->call.in[0] = mixed(d, volume_shape(d));
    d->call.in[1] = reuse(d, &forward.out[0]);
    d->call.out[0] = result(d, volume_shape(d));
    end_forward(d, &forward);
}

// Plain on u8 labels, and then on i64 labels of which some are ignored: Dice over the batch, and cross-entropy
// with smoothing for each position, and with a focus.
static void class_loss(draft *d) {
    vg_shape shape = volume_shape(d), labels = VG_SHAPE(SAMPLES, shape.dims[2], shape.dims[3], shape.dims[4]);
    bool is_dice = d->call.kernel == VG_KERNEL_DICE;
    bool per_position = !is_dice && d->number == 1;
    d->call.params.loss = is_dice ? (vg_class_loss){d->number, .smooth = 0.5, .first_class = d->number,
                                                    .ignores = d->number, .over_batch = d->number}
                                  : (vg_class_loss){d->number ? 1 : -100, d->number == 1 ? 0.1 : 0,
                                                    .gamma = d->number == 2 ? 1.5 : 0};
    if (per_position) d->call.params.loss.reduction = VG_REDUCTION_NONE;
    d->call.in[0] = mixed(d, shape);
    d->call.in[1] = draw(d, d->number ? VG_I64 : VG_U8, labels, 0, CHANNELS);
    if (!is_dice && d->number) d->call.in[2] = positive(d, VG_SHAPE(CHANNELS));
    d->call.out[0] = result(d, per_position ? labels : VG_SCALAR);
    d->call.out[1] = result(d, is_dice ? VG_SHAPE(SAMPLES, 2, CHANNELS) : VG_SCALAR);
}

static void class_loss_grad(draft *d) {
    bool is_dice = d->call.kernel == VG_KERNEL_DICE_GRAD;
    vg_call forward = run_forward(d, is_dice ? VG_KERNEL_DICE : VG_KERNEL_CROSS_ENTROPY, class_loss);
    for (int i = 0; i < 3; i++) d->call.in[i] = reuse(d, &forward.in[i]);
    d->call.in[3] = positive(d, forward.out[0].shape);
    d->call.in[4] = reuse(d, &forward.out[1]);
    d->call.out[0] = result(d, volume_shape(d));
    end_forward(d, &forward);
}

// The rate is large, so that an error in the step is not lost beside the parameter.
static void update(draft *d) {
    bool is_adam = d->call.kernel == VG_KERNEL_ADAMW;
    vg_shape shape = VG_SHAPE(d->problem->is_large ? 5001 : 37);
    d->call.params.update =
        (vg_update){0.5, 0.1, 0.8, 0.9, 1e-3, 3, !is_adam && d->number, .coupled_decay = is_adam && d->number};
    d->call.in[0] = mixed(d, shape);
    for (int i = 0; i < 2; i++) d->call.out[i] = mixed(d, shape);
    if (is_adam) d->call.out[2] = positive(d, shape);
}

static void clip(draft *d) {
    vg_shape shape = VG_SHAPE(d->problem->is_large ? 5001 : 37);
    d->call.params.update.factor = 0.3;
    d->call.in[0] = mixed(d, shape);
    d->call.out[0] =
        d->call.kernel == VG_KERNEL_SCALE ? vg_array_share(&d->call.in[0]) : draw(d, VG_F64, VG_SCALAR, 1, 2);
}

static const struct {
    void (*pose)(draft *);
    int count, repeated; // the first few are repeated with packs
} problems[VG_KERNEL_COUNT] = {
    [VG_KERNEL_CONV_FORWARD] = {convolution, .count = 2},
    [VG_KERNEL_CONV_INPUT_GRAD] = {convolution, .count = 2},
    [VG_KERNEL_CONV_WEIGHT_GRAD] = {convolution, .count = 1},
    [VG_KERNEL_MATMUL] = {matmul, .count = 2},
    [VG_KERNEL_Q4K_MATMUL] = {q4k_matmul, .count = 3},
    [VG_KERNEL_DEQUANTIZE] = {dequantize, .count = 1},
    [VG_KERNEL_CONVERT] = {convert, .count = 10},
    [VG_KERNEL_MAP] = {map, .count = 0}, // one for each function
    [VG_KERNEL_REDUCE] = {reduce, 4, 4},
    [VG_KERNEL_ARGMAX] = {argmax, .count = 2},
    [VG_KERNEL_DROPOUT] = {dropout, 2, 2},
    [VG_KERNEL_CONCAT] = {concat, 4, 1},
    [VG_KERNEL_REARRANGE] = {rearrange, .count = 5},
    [VG_KERNEL_GATHER] = {gather, .count = SINGLE_ELEMENT},
    [VG_KERNEL_SCATTER] = {scatter, .count = SCATTER_COUNT},
    [VG_KERNEL_GRID_SAMPLE] = {grid_sample, .count = 4},
    [VG_KERNEL_GRID_SAMPLE_GRAD] = {grid_sample, .count = 4},
    [VG_KERNEL_RESAMPLE] = {pool, .count = 1},
    [VG_KERNEL_RESAMPLE_GRAD] = {pool_grad, .count = 1},
    [VG_KERNEL_MAX_POOL] = {pool, .count = 1},
    [VG_KERNEL_MAX_POOL_GRAD] = {pool_grad, .count = 1},
    [VG_KERNEL_NORM] = {norm, NORM_COUNT, FIXED_NORM},
    [VG_KERNEL_NORM_GRAD] = {norm_grad, MEASURED_NORM, FIXED_NORM},
    [VG_KERNEL_TRACK_MOMENTS] = {track_moments, .count = 1},
    [VG_KERNEL_ROW_NORM] = {row_norm, .count = 1},
    [VG_KERNEL_ROW_NORM_GRAD] = {norm_grad, .count = 1},
    [VG_KERNEL_SOFTMAX] = {softmax, .count = 2},
    [VG_KERNEL_SOFTMAX_GRAD] = {softmax_grad, .count = 2},
    [VG_KERNEL_CROSS_ENTROPY] = {class_loss, .count = 3},
    [VG_KERNEL_CROSS_ENTROPY_GRAD] = {class_loss_grad, .count = 3},
    [VG_KERNEL_DICE] = {class_loss, .count = 2},
    [VG_KERNEL_DICE_GRAD] = {class_loss_grad, .count = 2},
    [VG_KERNEL_SGD] = {update, .count = 2},
    [VG_KERNEL_ADAMW] = {update, .count = 2},
    [VG_KERNEL_SUM_SQUARES] = {clip, .count = 1},
    [VG_KERNEL_SCALE] = {clip, .count = 1},
};

int vg_problem_count(vg_kernel kernel) {
    int count = problems[kernel].count + problems[kernel].repeated, length;
    while (kernel == VG_KERNEL_MAP && vg_map_function_name(count, &length)) count++;
    return count;
}

vg_call vg_pose_problem(vg_context *ctx, const vg_problem *problem) {
    vg_kernel kernel = problem->row->kernel;
    bool repeats = problems[kernel].repeated && problem->number >= problems[kernel].count;
    draft d = {ctx,
               problem,
               problem->dtype,
               problem->number - (repeats ? problems[kernel].count : 0),
               {.stream = (uint64_t)problem->number},
               {kernel, .op = caller},
               repeats};
    problems[kernel].pose(&d);
    return d.call;
}
