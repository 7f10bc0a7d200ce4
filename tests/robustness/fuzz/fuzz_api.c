// An input is a sequence of public calls, each a byte and then its arguments. Handles stay in use after they
// have died, and two contexts share them. Pointers to modules and optimizers are forgotten once they are freed.
#include <math.h>
#include <string.h>

#include "tests/robustness/fuzz/harness.h"

enum { TENSORS = 16, SCOPES = 4, MODULES = 4, OPTIMIZERS = 2, MOST_CALLS = 64, MOST_ELEMENTS = 512 };

// Options may ask for any size, and this limit turns the large ones into errors.
enum { MEMORY_LIMIT = 1 << 20 };

static struct {
    bytes input;
    vg_context *contexts[2];
    vg_tensor tensors[TENSORS];
    vg_scope scopes[SCOPES];
    vg_module *modules[MODULES];
    vg_optimizer *optimizers[OPTIMIZERS];
} run;

static FILE *sink;

// ---- Arguments: low bytes give usual ones, and high bytes wrong ones ----

enum { FIRST_WRONG = 232 };

static unsigned below(unsigned count) {
    return take_byte(&run.input) % count;
}

#define ONE_OF(list) ((list)[below(VG_COUNT_OF(list))])

static bool rarely(void) {
    return take_byte(&run.input) >= FIRST_WRONG;
}

static bool flag(void) {
    return below(2);
}

static int64_t integer(void) {
    static const int64_t wrong[] = {-1,        -2,        -9,        9,         VG_ZERO,  INT32_MAX,
                                    INT32_MIN, 1LL << 32, 1LL << 62, INT64_MAX, INT64_MIN};
    unsigned byte = take_byte(&run.input);
    return byte < FIRST_WRONG ? byte % 5 : wrong[byte % VG_COUNT_OF(wrong)];
}

static int small(void) {
    return (int)integer();
}

static double real(void) {
    static const double wrong[] = {-1, 1e300, -1e300, 1e-320, INFINITY, -INFINITY, NAN, VG_ZERO};
    unsigned byte = take_byte(&run.input);
    return byte < FIRST_WRONG ? byte % 9 / 4.0 : wrong[byte % VG_COUNT_OF(wrong)];
}

static void fill_triple(int64_t triple[3]) {
    triple[0] = triple[1] = triple[2] = integer();
    if (rarely()) triple[below(3)] = integer();
}

static vg_dtype dtype(void) {
    return rarely() ? (vg_dtype)small() : (vg_dtype)(VG_F32 + below(VG_Q4_K));
}

static vg_context *context(void) {
    return !rarely() ? run.contexts[0] : flag() ? run.contexts[1] : NULL;
}

static vg_tensor tensor(void) {
    unsigned byte = take_byte(&run.input);
    return byte < FIRST_WRONG ? run.tensors[byte % TENSORS] : VG_NONE;
}

static vg_tensor optional(void) {
    return flag() ? tensor() : VG_NONE;
}

static vg_tensors tensor_list(void) {
    if (flag()) return vg_parameters(ONE_OF(run.modules));
    const vg_tensor *first = rarely() ? NULL : run.tensors + below(TENSORS - 4);
    return (vg_tensors){first, (int64_t)below(6) - 1};
}

static vg_shape shape(void) {
    if (flag()) return vg_shape_of(tensor());
    vg_shape made = {.rank = rarely() ? small() : (int)below(VG_MAX_RANK + 1)};
    for (int axis = 0; axis < made.rank && axis < VG_MAX_RANK; axis++) made.dims[axis] = integer();
    return made;
}

static vg_axes axes(void) {
    vg_axes made = {.count = rarely() ? small() : (int)below(6)};
    for (int i = 0; i < made.count && i < VG_MAX_RANK; i++) made.items[i] = small();
    return made;
}

static const char *name(void) {
    static const char *const names[] = {"*",      "0",    "1",       "weight", "bias", "0.weight",
                                        "*.bias", "head", "down|up", "",       "|",    NULL};
    return ONE_OF(names);
}

static const char *path(void) {
    static const char *const paths[] = {"a.safetensors", "a.gguf", "missing/a", NULL};
    return ONE_OF(paths);
}

// Leaves the options out, or rarely sets a reserved field.
static const void *offer(const void *options, uint64_t *reserved) {
    if (!rarely()) return options;
    *reserved = 1;
    return flag() ? options : NULL;
}

#define OFFER(options) offer(&(options), (options).reserved)

static vg_conv_options conv_options(void) {
    vg_conv_options options = {.groups = integer(), .same_padding = rarely()};
    fill_triple(options.stride);
    fill_triple(options.padding);
    fill_triple(options.dilation);
    fill_triple(options.output_padding);
    if (rarely()) options.algorithms = (vg_conv_algorithms){below(7), below(7), below(7)};
    return options;
}

static vg_pool_options pool_options(void) {
    vg_pool_options options = {
        .ceil_mode = flag(), .count_exclude_pad = rarely(), .divisor_override = integer()};
    fill_triple(options.kernel_size);
    fill_triple(options.stride);
    fill_triple(options.padding);
    fill_triple(options.dilation);
    return options;
}

// ---- Calls that give a tensor ----

static vg_tensor make_tensor(void) {
    switch (below(6)) {
    case 0: return vg_zeros(context(), dtype(), shape());
    case 1: return vg_full(context(), dtype(), shape(), real());
    case 2: return vg_randn(context(), dtype(), shape());
    case 3: return vg_rand(context(), dtype(), shape(), real(), real());
    case 4: return vg_randint(context(), dtype(), shape(), integer(), integer());
    default: return vg_from_data(context(), dtype(), shape(), NULL);
    }
}

static vg_tensor apply_plain_op(void) {
    static vg_tensor (*const unary[])(vg_tensor) = {vg_relu, vg_silu,   vg_sigmoid, vg_tanh, vg_neg,
                                                    vg_exp,  vg_log,    vg_sqrt,    vg_abs,  vg_sum,
                                                    vg_mean, vg_detach, vg_grad,    vg_keep, vg_q4k_quantize};
    static vg_tensor (*const binary[])(vg_tensor, vg_tensor) = {vg_add, vg_sub,   vg_mul,
                                                                vg_div, vg_prelu, vg_matmul};
    static vg_tensor (*const with_number[])(vg_tensor, double) = {
        vg_add_scalar, vg_sub_scalar, vg_mul_scalar, vg_div_scalar, vg_pow, vg_leaky_relu, vg_elu};
    static vg_tensor (*const over_axes[])(vg_tensor, vg_axes, bool) = {vg_sum_axes, vg_mean_axes, vg_amax,
                                                                       vg_argmax};
    switch (below(9)) {
    case 0: return ONE_OF(unary)(tensor());
    case 1: return ONE_OF(binary)(tensor(), tensor());
    case 2: return ONE_OF(with_number)(tensor(), real());
    case 3: return ONE_OF(over_axes)(tensor(), axes(), flag());
    case 4: return (flag() ? vg_softmax : vg_log_softmax)(tensor(), small());
    case 5: return (flag() ? vg_dropout : vg_dropout3d)(tensor(), real(), flag());
    case 6: return vg_clamp(tensor(), real(), real());
    case 7: return vg_gelu(tensor(), &(vg_gelu_options){.approximate_tanh = flag()});
    default: return vg_linear(tensor(), tensor(), optional());
    }
}

static vg_tensor pad(void) {
    int64_t pads[2 * VG_MAX_RANK + 2];
    int count = (int)below(VG_COUNT_OF(pads) + 2) - 1;
    for (int i = 0; i < count; i++) pads[i] = integer();
    vg_pad_options options = {.mode = (vg_pad_mode)small(), .value = real()};
    return vg_pad(tensor(), rarely() ? NULL : pads, count, OFFER(options));
}

static vg_tensor rearrange(void) {
    switch (below(6)) {
    case 0: return vg_reshape(tensor(), shape());
    case 1: return vg_cast(tensor(), dtype());
    case 2: return vg_slice(tensor(), small(), integer(), integer(), integer());
    case 3: return (flag() ? vg_flip : vg_permute)(tensor(), axes());
    case 4: return pad();
    default: {
        vg_tensors list = tensor_list();
        return vg_cat(context(), list.items, list.count, small());
    }
    }
}

static vg_tensor convolve(void) {
    vg_conv_options options = conv_options();
    return (flag() ? vg_conv_transpose3d : vg_conv3d)(tensor(), tensor(), optional(), OFFER(options));
}

static vg_tensor pool(void) {
    if (flag()) return vg_adaptive_avg_pool3d(tensor(), shape());
    vg_pool_options options = pool_options();
    return (flag() ? vg_max_pool3d : vg_avg_pool3d)(tensor(), OFFER(options));
}

static vg_tensor interpolate(void) {
    vg_interpolate_options options = {.mode = (vg_interpolation)small(), .align_corners = flag()};
    fill_triple(options.size);
    for (int axis = 0; axis < 3; axis++) options.scale_factor[axis] = real();
    return vg_interpolate(tensor(), OFFER(options));
}

static vg_tensor normalize(void) {
    vg_norm_options options = {.eps = real()};
    vg_batch_norm_options batch = {
        .eps = options.eps, .momentum = real(), .eval = flag(), .across_ranks = flag()};
    switch (below(4)) {
    case 0: return vg_instance_norm(tensor(), optional(), optional(), OFFER(options));
    case 1: return vg_group_norm(tensor(), integer(), optional(), optional(), OFFER(options));
    case 2: return vg_layer_norm(tensor(), shape(), optional(), optional(), OFFER(options));
    default: return vg_batch_norm(tensor(), optional(), optional(), optional(), optional(), OFFER(batch));
    }
}

static vg_tensor take_loss(void) {
    static vg_tensor (*const losses[])(vg_tensor, vg_tensor, const vg_loss_options *) = {
        vg_mse_loss, vg_l1_loss, vg_binary_cross_entropy_with_logits};
    switch (below(4)) {
    case 0:
        return vg_cross_entropy(tensor(), tensor(),
                                &(vg_cross_entropy_options){.weight = optional(),
                                                            .ignore_index = integer(),
                                                            .label_smoothing = real()});
    case 1:
        return vg_focal_loss(
            tensor(), tensor(),
            &(vg_focal_loss_options){.gamma = real(), .weight = optional(), .ignore_index = integer()});
    case 2:
        return vg_soft_dice_loss(tensor(), tensor(),
                                 &(vg_soft_dice_loss_options){.smooth = real(), .include_background = flag()});
    default: return ONE_OF(losses)(tensor(), tensor(), &(vg_loss_options){.reduction = (vg_reduction)small()});
    }
}

// The state is a tensor that may have died by the second run.
static vg_tensor scale(const vg_tensor *inputs, void *state) {
    return vg_tanh(vg_mul(inputs[0], *(const vg_tensor *)state));
}

static vg_tensor run_function(void) {
    if (flag()) return vg_forward(ONE_OF(run.modules), tensor());
    vg_tensor input = tensor(), factor = tensor();
    return vg_checkpoint(context(), rarely() ? NULL : scale, (vg_tensors){&input, 1}, &factor, sizeof factor);
}

static vg_tensor pass_on(void) {
    switch (below(4)) {
    case 0: return vg_scope_return(ONE_OF(run.scopes), tensor());
    case 1: return vg_set_requires_grad(tensor(), flag());
    case 2: return vg_parameter(ONE_OF(run.modules), name());
    default:
        return (flag() ? vg_module_add_parameter : vg_module_add_buffer)(ONE_OF(run.modules), name(), tensor());
    }
}

// Only small results are kept, so that no call takes long.
static void compute(void) {
    static vg_tensor (*const calls[])(void) = {make_tensor, apply_plain_op, rearrange, convolve,     pool,
                                               interpolate, normalize,      take_loss, run_function, pass_on};
    vg_tensor result = ONE_OF(calls)();
    if (!vg_is_valid(result) || vg_numel(result) <= MOST_ELEMENTS) ONE_OF(run.tensors) = result;
}

// ---- Other calls ----

static void read_or_write(void) {
    double values[MOST_ELEMENTS] = {real()};
    vg_tensor subject = tensor();
    int64_t count = rarely() ? (int64_t)below(6) - 1 : vg_numel(subject);
    switch (below(5)) {
    case 0: vg_read(subject, dtype(), rarely() ? NULL : values, count); break;
    case 1: vg_write(subject, dtype(), rarely() ? NULL : values, count); break;
    case 2: vg_assign(subject, tensor()); break;
    case 3: (flag() ? vg_accuracy : vg_auc)(subject, tensor()); break;
    default: vg_item(subject);
    }
}

static void change_lifetimes(void) {
    switch (below(4)) {
    case 0: {
        vg_scope scope = (flag() ? vg_scope_begin : vg_no_grad_begin)(context());
        ONE_OF(run.scopes) = scope;
        break;
    }
    case 1: vg_scope_end(ONE_OF(run.scopes)); break;
    case 2: vg_release(tensor()); break;
    default: vg_trim_memory(context());
    }
}

static void use_tape(void) {
    static bool (*const switches[])(vg_context *, bool) = {vg_set_grad_enabled, vg_set_detect_nan,
                                                           vg_set_winograd, vg_set_q4k_exact};
    switch (below(7)) {
    case 0: vg_backward(vg_sum(tensor())); break;
    case 1: vg_backward_from(tensor(), optional(), &(vg_backward_options){.keep_tape = flag()}); break;
    case 2: vg_set_grad(tensor(), tensor()); break;
    case 3: vg_clear_grad(tensor()); break;
    case 4: (flag() ? vg_tape_dump : vg_tape_dot)(tensor(), rarely() ? NULL : sink); break;
    case 5: vg_set_workspace_limit(context(), integer()); break;
    default: ONE_OF(switches)(context(), flag());
    }
}

static vg_module *new_module(vg_context *ctx) {
    switch (below(11)) {
    case 0: {
        vg_conv_layer_options options = {.conv = conv_options(), .no_bias = flag()};
        fill_triple(options.kernel_size);
        return (flag() ? vg_conv_transpose3d_layer : vg_conv3d_layer)(ctx, integer(), integer(),
                                                                      OFFER(options));
    }
    case 1: return vg_linear_layer(ctx, integer(), integer(), NULL);
    case 2:
        return vg_batch_norm_layer(
            ctx, integer(), &(vg_batch_norm_layer_options){.no_affine = flag(), .no_running_stats = flag()});
    case 3: return vg_group_norm_layer(ctx, integer(), integer(), NULL);
    case 4: return vg_layer_norm_layer(ctx, shape(), NULL);
    case 5: return vg_prelu_layer(ctx, integer());
    case 6: return vg_dropout_layer(ctx, real());
    case 7: return vg_flatten_layer(ctx);
    case 8: return vg_module_create(ctx, NULL, NULL, 0);
    case 9:
        return vg_unet(ctx, integer(), integer(),
                       &(vg_unet_options){.width = 1, .levels = 1 + flag(), .checkpoint = flag()});
    default: return vg_sequential(ctx, rarely() ? NULL : run.modules + flag(), (int64_t)below(5) - 1);
    }
}

static void make_module(void) {
    vg_module *module = new_module(context());
    ONE_OF(run.modules) = module;
}

// Any other module may have been a part of the one that is destroyed.
static void destroy_module(vg_module *module) {
    vg_module_destroy(module);
    memset(run.modules, 0, sizeof run.modules);
}

static void change_module(void) {
    static bool (*const conversions[])(vg_module *) = {vg_module_dequantize, vg_lora_merge, vg_lora_remove};
    vg_module *module = ONE_OF(run.modules);
    switch (below(13)) {
    case 0: vg_module_add(module, name(), ONE_OF(run.modules)); break;
    case 1: vg_module_set_training(module, flag()); break;
    case 2: vg_module_set_checkpoint(module, flag()); break;
    case 3: vg_module_set_trainable(module, name(), flag()); break;
    case 4: vg_module_cast(module, dtype()); break;
    case 5: vg_module_summary(module, optional(), rarely() ? NULL : sink); break;
    case 6: vg_quantize_report_print(vg_module_quantize(module, name(), NULL), sink); break;
    case 7: vg_lora_add(module, name(), &(vg_lora_options){.rank = integer(), .alpha = real()}); break;
    case 8: ONE_OF(conversions)(module); break;
    case 9: (flag() ? vg_module_save : vg_lora_save)(module, path(), NULL); break;
    case 10:
        (flag() ? vg_module_load : vg_lora_load)(module, path(),
                                                 &(vg_load_options){.skip = flag() ? name() : NULL});
        break;
    case 11: vg_module_share(module, ONE_OF(run.modules)); break;
    default: destroy_module(module);
    }
}

static void optimize(void) {
    vg_optimizer **place = &ONE_OF(run.optimizers), *optimizer = *place;
    switch (below(12)) {
    case 0:
        *place =
            vg_sgd(context(), tensor_list(), real(), &(vg_sgd_options){.momentum = real(), .nesterov = flag()});
        break;
    case 1: *place = (flag() ? vg_adam : vg_adamw)(context(), tensor_list(), real(), real(), NULL); break;
    case 2: vg_optimizer_step(optimizer); break;
    case 3: vg_optimizer_clear_grads(optimizer); break;
    case 4: vg_optimizer_set_learning_rate(optimizer, real()); break;
    case 5: vg_optimizer_set_group(optimizer, tensor_list(), &(vg_group_options){.rate_factor = real()}); break;
    case 6: vg_clip_grad_norm(context(), tensor_list(), real()); break;
    case 7: vg_schedule_one_cycle(optimizer, integer(), NULL); break;
    case 8:
        vg_schedule_polynomial(optimizer, integer(), real(), &(vg_decay_options){.warmup_steps = integer()});
        break;
    case 9: vg_training_save(ONE_OF(run.modules), optimizer, integer(), path(), NULL); break;
    case 10: vg_training_load(ONE_OF(run.modules), optimizer, path(), NULL); break;
    default: vg_optimizer_destroy(optimizer); *place = NULL;
    }
}

// ---- A run ----

// Tensors, modules and an optimizer that fit each other, so that most calls have something to work on.
static void furnish(vg_context *ctx) {
    const vg_shape shapes[] = {VG_SHAPE(2, 2, 4, 2, 4),
                               VG_SHAPE(2, 2, 4, 2, 4),
                               VG_SHAPE(2, 2, 3, 1, 3),
                               VG_SHAPE(2, 1, 1, 1, 1),
                               VG_SHAPE(2),
                               VG_SHAPE(2),
                               VG_SHAPE(2, 4),
                               VG_SHAPE(4, 2),
                               VG_SHAPE(0, 2),
                               VG_SCALAR};
    vg_tensor *next = run.tensors;
    run.scopes[0] = vg_scope_begin(ctx);
    for (int i = 0; i < VG_COUNT_OF(shapes); i++)
        *next++ = vg_set_requires_grad(vg_rand(ctx, VG_F32, shapes[i], -1, 1), i % 2 == 0);
    *next++ = vg_randint(ctx, VG_U8, VG_SHAPE(2, 4, 2, 4), 0, 2);
    *next++ = vg_randint(ctx, VG_I64, VG_SHAPE(2), 0, 2);
    *next++ = vg_zeros(run.contexts[1], VG_F32, VG_SHAPE(2));
    run.modules[0] = vg_conv3d_layer(ctx, 2, 2, &(vg_conv_layer_options){.kernel_size = {1, 1, 3}});
    run.modules[1] = vg_batch_norm_layer(ctx, 2, NULL);
    run.modules[MODULES - 1] = vg_batch_norm_layer(run.contexts[1], 2, NULL);
    run.optimizers[0] = vg_adamw(ctx, vg_parameters(run.modules[0]), 0.1, 0, NULL);
    *next = vg_forward(run.modules[0], run.tensors[0]);
    require(vg_ok(ctx));
}

// An error has a message, and the first one stays until it is cleared.
static void make_call(void) {
    static void (*const calls[])(void) = {compute,  compute,     read_or_write, change_lifetimes,
                                          use_tape, make_module, change_module, optimize};
    vg_status before[2] = {vg_error(run.contexts[0]), vg_error(run.contexts[1])};
    ONE_OF(calls)();
    bool keeps_errors = rarely();
    for (int i = 0; i < 2; i++) {
        vg_context *ctx = run.contexts[i];
        require(vg_ok(ctx) == !*vg_error_message(ctx) && (before[i] == VG_OK || vg_error(ctx) == before[i]));
        if (!keeps_errors) vg_clear_error(ctx);
    }
}

// Whatever went wrong, a tensor that is still valid can be read if there is memory for it.
static void read_survivors(void) {
    for (int i = 0; i < TENSORS; i++) {
        double values[MOST_ELEMENTS];
        vg_context *ctx = vg_context_of(run.tensors[i]);
        vg_clear_error(ctx);
        if (vg_is_valid(run.tensors[i]))
            require(vg_read(run.tensors[i], VG_F64, values, vg_numel(run.tensors[i])) ||
                    vg_error(ctx) == VG_ERROR_MEMORY);
    }
}

void prepare(vg_context *ctx) {
    (void)ctx;
    sink = fopen("/dev/null", "w");
    require(sink);
    vg_rng rng = {.seed = 1};
    for (int seed = 0; seed < 200; seed++) {
        unsigned char calls[96];
        for (size_t i = 0; i < sizeof calls; i++) calls[i] = (unsigned char)vg_rng_bits(&rng);
        add_seed(NO_MODE, (bytes){calls, sizeof calls}, NO_BYTES);
    }
}

void try_input(vg_context *ctx, bytes input) {
    (void)ctx;
    memset(&run, 0, sizeof run);
    run.input = input;
    for (int i = 0; i < 2; i++) run.contexts[i] = open_small_context(MEMORY_LIMIT);
    furnish(run.contexts[0]);
    for (int call = 0; call < MOST_CALLS && run.input.size; call++) make_call();
    read_survivors();
    for (int i = 0; i < 2; i++) vg_context_destroy(run.contexts[i]);
    remove("a.safetensors");
    remove("a.gguf");
}
