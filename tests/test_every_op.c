// One table of ops drives the gradient check and the comparison with the reference, in both layouts.
#include "tests/support.h"

enum { INPUTS = 3 };

// What an op takes besides a volume [N, C, D, H, W].
typedef enum operand_kind { NOTHING, VOLUME, PER_CHANNEL, FILTERS, MATRIX, PER_ROW, LABELS } operand_kind;

typedef struct operands {
    vg_tensor in[INPUTS];
    int axis;
} operands;

static const vg_conv_options uneven = {.stride = {2, 1, 1}, .padding = {1, 2, 1}, .dilation = {1, 2, 1}};

static vg_tensor conv(const operands *given) {
    return vg_conv3d(given->in[0], given->in[1], given->in[2], &uneven);
}

static vg_tensor transposed(const operands *given) {
    return vg_conv_transpose3d(given->in[0], given->in[1], given->in[2],
                               &(vg_conv_options){.stride = {2, 1, 1}});
}

static vg_tensor linear(const operands *given) {
    return vg_linear(given->in[0], given->in[1], given->in[2]);
}

static vg_tensor norm(const operands *given) {
    return vg_instance_norm(given->in[0], given->in[1], given->in[2], NULL);
}

static vg_tensor leaky_relu(const operands *given) {
    return vg_leaky_relu(given->in[0], 0.2);
}

static vg_tensor softmax(const operands *given) {
    return vg_softmax(given->in[0], given->axis);
}

static vg_tensor add(const operands *given) {
    return vg_add(given->in[0], given->in[1]);
}

static vg_tensor mul(const operands *given) {
    return vg_mul(given->in[0], given->in[1]);
}

static vg_tensor mul_scalar(const operands *given) {
    return vg_mul_scalar(given->in[0], -1.5);
}

static vg_tensor sum(const operands *given) {
    return vg_sum(given->in[0]);
}

static vg_tensor mean(const operands *given) {
    return vg_mean(given->in[0]);
}

static vg_tensor reshape(const operands *given) {
    return vg_reshape(given->in[0], VG_SHAPE(1, -1, 2));
}

static vg_tensor cat(const operands *given) {
    return vg_cat(vg_context_of(given->in[0]), given->in, 3, given->axis);
}

static vg_tensor cast(const operands *given) {
    return vg_cast(given->in[0], VG_F64);
}

static vg_tensor cross_entropy(const operands *given) {
    return vg_cross_entropy(given->in[0], given->in[1], NULL);
}

static vg_tensor dice(const operands *given) {
    return vg_soft_dice(given->in[0], given->in[1], NULL);
}

typedef struct op_entry {
    const char *name;
    vg_tensor (*function)(const operands *given);
    operand_kind second, third;
    bool takes_axis;
} op_entry;

static const op_entry ops[] = {
    {"conv3d", conv, FILTERS, PER_CHANNEL, false},
    {"conv_transpose3d", transposed, FILTERS, PER_CHANNEL, false},
    {"linear", linear, MATRIX, PER_ROW, false},
    {"instance_norm", norm, PER_CHANNEL, PER_CHANNEL, false},
    {"instance_norm without parameters", norm, NOTHING, NOTHING, false},
    {"leaky_relu", leaky_relu, NOTHING, NOTHING, false},
    {"softmax", softmax, NOTHING, NOTHING, true},
    {"add", add, VOLUME, NOTHING, false},
    {"mul", mul, VOLUME, NOTHING, false},
    {"mul_scalar", mul_scalar, NOTHING, NOTHING, false},
    {"sum", sum, NOTHING, NOTHING, false},
    {"mean", mean, NOTHING, NOTHING, false},
    {"reshape", reshape, NOTHING, NOTHING, false},
    {"cat", cat, VOLUME, VOLUME, true},
    {"cast", cast, NOTHING, NOTHING, false},
    {"cross_entropy", cross_entropy, LABELS, NOTHING, false},
    {"soft_dice", dice, LABELS, NOTHING, false},
};

typedef struct trial {
    const op_entry *op;
    vg_shape shape;
    int axis;
    bool after_conv;
} trial;

static vg_tensor draw(vg_context *ctx, vg_dtype dtype, operand_kind kind, const int64_t *size) {
    enum { ROWS = 19 };
    const vg_shape shapes[] = {[VOLUME] = vg_shape_from(5, size),
                               [PER_CHANNEL] = VG_SHAPE(size[1]),
                               [FILTERS] = VG_SHAPE(size[1], size[1], 2, 1, 2),
                               [MATRIX] = VG_SHAPE(ROWS, size[4]),
                               [PER_ROW] = VG_SHAPE(ROWS),
                               [LABELS] = VG_SHAPE(size[0], size[2], size[3], size[4])};
    if (kind == NOTHING) return VG_NONE;
    return kind == LABELS ? vg_randint(ctx, VG_I32, shapes[kind], 0, size[1])
                          : leaf(vg_rand(ctx, dtype, shapes[kind], -2, 3));
}

// Returns how many there are.
static int draw_inputs(vg_context *ctx, vg_dtype dtype, const trial *t, vg_tensor inputs[INPUTS]) {
    const operand_kind kinds[INPUTS] = {VOLUME, t->op->second, t->op->third};
    vg_seed(ctx, 11);
    for (int i = 0; i < INPUTS; i++) inputs[i] = draw(ctx, dtype, kinds[i], t->shape.dims);
    return 1 + (kinds[1] != NOTHING) + (kinds[2] != NOTHING);
}

static vg_tensor evaluate(const vg_tensor *inputs, void *user) {
    const trial *t = user;
    operands given = {{t->after_conv ? as_conv_output(inputs[0]) : inputs[0],
                       t->op->second ? inputs[1] : VG_NONE, t->op->third ? inputs[2] : VG_NONE},
                      t->axis};
    return t->op->function(&given);
}

static void for_each_trial(vg_context *ctx, vg_dtype dtype, vg_shape shape,
                           void (*run)(vg_context *ctx, vg_dtype dtype, trial *t)) {
    for (const op_entry *op = ops; op < ops + COUNT_OF(ops); op++) {
        for (int variant = 0; variant < (op->takes_axis ? 10 : 2); variant++) {
            vg_scope scope = vg_scope_begin(ctx);
            run(ctx, dtype, &(trial){op, shape, variant / 2, variant % 2});
            vg_scope_end(scope);
        }
    }
}

static void check_gradient(vg_context *ctx, vg_dtype dtype, trial *t) {
    vg_tensor inputs[INPUTS];
    int count = draw_inputs(ctx, dtype, t, inputs);
    vg_gradcheck_result result = vg_gradcheck(ctx, evaluate, t, (vg_tensors){inputs, count}, NULL);
    if (!result.passed || result.kinks)
        fail_msg("%s on %s (%s): %s", t->op->name, vg_device_name(ctx), vg_isa_name(ctx), result.message);
    assert_true(result.checked >= vg_numel(inputs[0]));
}

static void every_op_passes_the_gradient_check(vg_context *ctx, vg_dtype dtype) {
    if (dtype == VG_F64) for_each_trial(ctx, dtype, VG_SHAPE(2, 3, 2, 3, 2), check_gradient);
}

// Gives the output, then the gradient of each input that takes one.
static int run_both_ways(vg_context *ctx, vg_dtype dtype, trial *t, vg_tensor results[1 + INPUTS]) {
    vg_tensor inputs[INPUTS];
    int count = draw_inputs(ctx, dtype, t, inputs), found = 1;
    results[0] = evaluate(inputs, t);
    vg_backward_from(results[0], vg_rand(ctx, vg_dtype_of(results[0]), vg_shape_of(results[0]), -1, 2), NULL);
    for (int i = 0; i < count; i++)
        if (vg_requires_grad(inputs[i])) results[found++] = vg_grad(inputs[i]);
    return found;
}

static void compare_with_reference(vg_context *reference, vg_dtype dtype, trial *t) {
    vg_tensor expected[1 + INPUTS], actual[1 + INPUTS];
    run_both_ways(reference, dtype, t, expected);
    vg_context *ctx;
    for (int index = 1; (ctx = open_backend(index)); index++) {
        for (int i = 0, count = run_both_ways(ctx, dtype, t, actual); i < count; i++) {
            double error = relative_error(actual[i], expected[i]);
            if (error > (dtype == VG_F32 ? 1e-5 : 1e-12))
                fail_msg("%s on %s, %s with %d channels, axis %d: result %d is off by %g", t->op->name,
                         vg_isa_name(ctx), vg_dtype_name(dtype), (int)t->shape.dims[1], t->axis, i, error);
        }
        vg_context_destroy(ctx);
    }
}

// Channel counts around the vector widths, volumes of one task and of many, and rows longer than a task.
static void every_op_agrees_with_the_reference(void **state) {
    (void)state;
    const vg_shape shapes[] = {VG_SHAPE(2, 2, 1, 1, 5),  VG_SHAPE(1, 7, 2, 3, 3),  VG_SHAPE(3, 8, 2, 2, 1),
                               VG_SHAPE(2, 17, 3, 5, 7), VG_SHAPE(1, 32, 2, 2, 3), VG_SHAPE(2, 3, 9, 4, 301),
                               VG_SHAPE(2, 35, 5, 9, 8)};
    vg_context *reference = open_backend(0);
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        for_each_trial(reference, VG_F32, shapes[i], compare_with_reference);
        for_each_trial(reference, VG_F64, shapes[i], compare_with_reference);
    }
    vg_context_destroy(reference);
}

int main(void) {
    const struct CMUnitTest tests[] = {EVERYWHERE(every_op_passes_the_gradient_check),
                                       cmocka_unit_test(every_op_agrees_with_the_reference)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
