// A user's test suite: checks the gradients of a custom op, of a function and of a whole model, and prints TAP.
// With --wrong, the custom op's backward pass has a mistake, to show what a failure looks like.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "voxgrad/voxgrad.h"

// ---- The snake activation, x + sin^2(a x) / a, as a custom op ----

typedef struct snake_state {
    double frequency;
    bool wrong;
} snake_state;

static double snake_value(const snake_state *self, double x) {
    return x + pow(sin(self->frequency * x), 2) / self->frequency;
}

static double snake_slope(const snake_state *self, double x) {
    return 1 + sin((self->wrong ? 1 : 2) * self->frequency * x);
}

// Computes in f64 and returns the type of `x`, so that the op serves both training and the check.
static vg_tensor map(vg_custom_call *call, vg_tensor x, double (*function)(const snake_state *, double)) {
    vg_context *ctx = vg_custom_context(call);
    int64_t count = vg_numel(x);
    double *values = calloc((size_t)count + 1, sizeof *values);
    if (!values) {
        vg_fail(ctx, VG_ERROR_MEMORY, "out of memory");
        return VG_NONE;
    }
    vg_read(x, VG_F64, values, count);
    for (int64_t i = 0; i < count; i++) values[i] = function(vg_custom_state(call), values[i]);
    vg_tensor result = vg_cast(vg_from_data(ctx, VG_F64, vg_shape_of(x), values), vg_dtype_of(x));
    free(values);
    return result;
}

static vg_tensor snake_forward(vg_custom_call *call, const vg_tensor *inputs) {
    vg_custom_save(call, inputs[0]);
    return map(call, inputs[0], snake_value);
}

static void snake_backward(vg_custom_call *call, vg_tensor grad, vg_tensor *input_grads) {
    input_grads[0] = vg_mul(grad, map(call, vg_custom_saved(call, 0), snake_slope));
}

static vg_tensor snake(const vg_tensor *inputs, void *state) {
    static const vg_custom_op op = {"snake", snake_forward, snake_backward, .state_bytes = sizeof(snake_state)};
    return vg_custom_apply(vg_context_of(inputs[0]), &op, (vg_tensors){inputs, 1}, state);
}

// ---- What else is checked ----

static vg_tensor block(const vg_tensor *inputs, void *state) {
    vg_tensor features = vg_conv3d(inputs[0], inputs[1], VG_NONE, NULL);
    return vg_softmax(snake(&features, state), 1);
}

static vg_tensor training_loss(const vg_tensor *inputs, void *model) {
    return vg_cross_entropy(vg_forward(model, inputs[0]), inputs[1], NULL);
}

int main(int argc, char **argv) {
    snake_state state = {.frequency = 1.5, .wrong = argc == 2 && strcmp(argv[1], "--wrong") == 0};
    if (argc > 1 && !state.wrong) {
        fputs("Usage: gradcheck_suite [--wrong]\n", stderr);
        return 2;
    }
    vg_context *ctx = vg_context_create(NULL);
    vg_context *reference = vg_context_create(&(vg_context_options){.device = "reference"});
    vg_gradcheck_suite suite = vg_gradcheck_suite_begin(ctx, stdout, 4);

    vg_tensor x = vg_set_requires_grad(vg_randn(ctx, VG_F32, VG_SHAPE(1, 1, 4, 4, 4)), true);
    vg_gradcheck_suite_report(&suite, "snake", vg_gradcheck(ctx, snake, &state, (vg_tensors){&x, 1}, NULL));

    vg_tensor weight = vg_set_requires_grad(vg_rand(ctx, VG_F32, VG_SHAPE(2, 1, 3, 3, 3), -0.2, 0.2), true);
    vg_gradcheck_suite_report(&suite, "a block, on two back ends",
                              vg_gradcheck(ctx, block, &state, (vg_tensors){(vg_tensor[]){x, weight}, 2},
                                           &(vg_gradcheck_options){.compare_with = reference}));

    vg_module *model = vg_unet(ctx, 1, 2, &(vg_unet_options){.width = 8, .levels = 2});
    vg_tensor batch[] = {x, vg_randint(ctx, VG_U8, VG_SHAPE(1, 4, 4, 4), 0, 2)};
    vg_gradcheck_suite_report(&suite, "a U-Net with its loss",
                              vg_gradcheck_module(model, training_loss, model, (vg_tensors){batch, 2}, NULL));
    vg_gradcheck_suite_report(&suite, "the same against f64",
                              vg_driftcheck_module(model, training_loss, model, (vg_tensors){batch, 2}, NULL));

    int status = vg_gradcheck_suite_end(&suite);
    vg_context_destroy(reference);
    vg_context_destroy(ctx);
    return status;
}
