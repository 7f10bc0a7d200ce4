// Fusion on the cpu back end saves passes and memory, and shows in nothing else.
#include <string.h>

#include "kernels/fusion/fusion.h"
#include "tests/support/files.h"

enum { MOST_VALUES = 16, MOST_RESULTS = 64 };

static vg_context *open_cpu(const char *isa, bool fuses) {
    vg_context *ctx = vg_context_create(&(vg_context_options){.device = "cpu", .isa = isa});
    expect_ok(ctx);
    ctx->fusion_rules = fuses ? vg_fusion_rules : NULL;
    return ctx;
}

static vg_tensor normalize(vg_tensor x) {
    return vg_instance_norm(x, VG_NONE, VG_NONE, NULL);
}

// ---- Random programs ----

typedef struct program {
    vg_context *ctx;
    vg_rng rng;
    vg_dtype dtype;
    vg_tensor values[MOST_VALUES], leaves[MOST_RESULTS];
    int count, leaf_count;
} program;

static int64_t draw(program *p, int64_t end) {
    return vg_rng_int(&p->rng, 0, end);
}

static vg_tensor parameter(program *p, vg_shape shape) {
    return p->leaves[p->leaf_count++] = leaf(vg_randn(p->ctx, p->dtype, shape));
}

static vg_tensor random_norm(program *p, vg_tensor x) {
    vg_shape channels = VG_SHAPE(vg_shape_of(x).dims[1]);
    vg_tensor weight = parameter(p, channels), bias = parameter(p, channels);
    int64_t kind = draw(p, 4);
    if (kind == 0) return vg_instance_norm(x, weight, bias, NULL);
    if (kind == 1) return vg_group_norm(x, channels.dims[0] % 2 ? 1 : 2, weight, VG_NONE, NULL);
    return vg_batch_norm(x, vg_full(p->ctx, p->dtype, channels, 0.25), vg_full(p->ctx, p->dtype, channels, 2),
                         weight, bias, &(vg_batch_norm_options){.eval = kind == 2});
}

static vg_tensor random_activation(program *p, vg_tensor x) {
    static const double slopes[] = {0.01, 0, -0.5, 3};
    int64_t kind = draw(p, COUNT_OF(slopes) + 2);
    if (kind == 1 && draw(p, 2)) return vg_prelu(x, parameter(p, VG_SHAPE(1)));
    return kind < COUNT_OF(slopes) ? vg_leaky_relu(x, slopes[kind]) : vg_relu(x);
}

static vg_tensor random_conv(program *p, vg_tensor x) {
    static const int64_t widths[] = {1, 3, 8, 10, 16, 21, 32};
    const vg_conv_algorithms choices[] = {direct, unfolding, winograd, {0}, {0}, {0}};
    int64_t kernel = draw(p, 3) ? 3 : 1, out = widths[draw(p, COUNT_OF(widths))];
    vg_conv_options options = {.same_padding = true, .algorithms = choices[draw(p, COUNT_OF(choices))]};
    vg_tensor weight = parameter(p, VG_SHAPE(out, vg_shape_of(x).dims[1], kernel, kernel, kernel));
    return vg_conv3d(x, vg_mul_scalar(weight, 0.1), draw(p, 2) ? parameter(p, VG_SHAPE(out)) : VG_NONE,
                     &options);
}

static vg_tensor random_op(program *p) {
    vg_tensor x = p->values[draw(p, 4) ? p->count - 1 : draw(p, p->count)];
    int64_t channels = vg_shape_of(x).dims[1];
    switch (draw(p, channels > 64 ? 3 : 10)) {
    case 0:
    case 1: return random_conv(p, x);
    case 2: return vg_slice(x, 1, 0, channels > 1 ? 1 + draw(p, channels - 1) : 1, 1);
    case 3: return random_norm(p, x);
    case 4: return random_activation(p, x);
    case 5:
    case 6: return random_activation(p, random_norm(p, x));
    case 7: return vg_add(x, random_activation(p, x));
    default: {
        vg_tensor parts[] = {x, p->values[draw(p, p->count)], p->values[draw(p, p->count)]};
        vg_tensor joined = vg_cat(p->ctx, parts, draw(p, 3) ? 2 : 3, 1);
        return draw(p, 3) ? random_conv(p, joined) : joined;
    }
    }
}

// Returns how many tensors are in `results`: gradients, and then every value on the way.
static int run_program(vg_context *ctx, int seed, vg_tensor *results) {
    program p = {ctx, {.seed = (uint64_t)seed}, .dtype = seed % 4 ? VG_F32 : VG_F64};
    vg_seed(ctx, (uint64_t)seed);
    const bool trains = seed % 5 != 0;
    vg_set_grad_enabled(ctx, trains);
    p.values[p.count++] = random_conv(&p, parameter(&p, VG_SHAPE(2, 2, 4, 8, 7)));
    while (p.count < 9) {
        vg_tensor next = random_op(&p);
        p.values[p.count++] = next;
    }
    vg_tensor last = p.values[p.count - 1], gradient = vg_randn(ctx, p.dtype, vg_shape_of(last));
    if (trains && seed % 3 == 0) vg_backward_from(last, gradient, &(vg_backward_options){.keep_tape = true});
    if (trains) vg_backward_from(last, seed % 2 ? as_conv_output(gradient) : gradient, NULL);
    int count = 0;
    for (int i = 0; i < p.leaf_count; i++)
        if (vg_has_grad(p.leaves[i])) results[count++] = vg_grad(p.leaves[i]);
    for (int i = 0; i < p.count; i++) results[count++] = p.values[i];
    expect_ok(ctx);
    return count;
}

// Which of the cpu rows' fusions were used.
static const vg_backend *cpu;
static unsigned fusions_used;

static void run_and_note_fusions(vg_context *ctx, const vg_call *call) {
    const vg_backend *noting = ctx->backend;
    ctx->backend = cpu;
    const vg_kernel_row *row = vg_find_row(ctx, call);
    ctx->backend = noting;
    const vg_formula *read = call->in[0].buffer->formula,
                     *written = call->out[0].buffer ? call->out[0].buffer->formula : NULL;
    if (read) fusions_used |= 1U << read->kind;
    if (written)
        fusions_used |= written->kind == VG_FORMULA_NORMALIZED ? VG_WRITES_NORMALIZED : VG_WRITES_CONCATENATED;
    row->run(ctx, call);
}

static void note_fusions(vg_context *ctx) {
    static vg_kernel_row rows[2 * VG_KERNEL_COUNT];
    static const vg_backend noting = {"cpu", .rows = rows};
    cpu = ctx->backend;
    for (int i = 0; cpu->rows[i].name; i++) {
        rows[i] = cpu->rows[i];
        if (rows[i].fusions && rows[i].kernel != VG_KERNEL_EVALUATE) rows[i].run = run_and_note_fusions;
    }
    ctx->backend = &noting;
    fusions_used = 0;
}

static void random_programs_give_the_same_bits_with_and_without_it(void **state) {
    (void)state;
    static const char *const fusions[] = {"deferred_activation", "deferred_inference_activation",
                                          "simd_map_formulas", "deferred_concat", "part_of_concat"};
    for (int index = 0; vg_available_isa(index); index++) {
        vg_context *fused = open_cpu(vg_available_isa(index), true),
                   *plain = open_cpu(vg_available_isa(index), false);
        note_fusions(fused);
        bool seen[COUNT_OF(fusions)] = {0};
        for (int seed = 0; seed < sweep_size(60, 1500); seed++) {
            vg_scope scopes[] = {vg_scope_begin(fused), vg_scope_begin(plain)};
            vg_tensor actual[MOST_RESULTS], expected[MOST_RESULTS];
            vg_set_profile(fused, true);
            int count = run_program(fused, seed, actual);
            assert_int_equal(run_program(plain, seed, expected), count);
            for (int i = 0; i < COUNT_OF(fusions); i++)
                seen[i] |= strstr(profile_text(fused), fusions[i]) != NULL;
            for (int i = 0; i < count; i++)
                if (relative_error(actual[i], expected[i]) != 0)
                    fail_msg("seed %d on %s: result %d differs", seed, vg_isa_name(fused), i);
            for (int i = 0; i < COUNT_OF(scopes); i++) vg_scope_end(scopes[i]);
        }
        for (int i = 0; i < COUNT_OF(fusions); i++)
            if (!seen[i]) fail_msg("no program reached \"%s\"", fusions[i]);
        assert_int_equal(fusions_used, VG_READS_NORMALIZED | VG_READS_ACTIVATION_GRAD | VG_READS_CONCATENATED |
                                           VG_WRITES_NORMALIZED | VG_WRITES_CONCATENATED);
        vg_context_destroy(fused);
        vg_context_destroy(plain);
    }
}

// ---- What a user could notice ----

static void a_write_to_an_operand_or_a_result_shows_in_no_other_tensor(void **state) {
    (void)state;
    vg_context *ctx = open_cpu(NULL, true);
    const vg_shape shape = VG_SHAPE(1, 2, 1, 1, 2);
    vg_tensor x = as_conv_output(tensor_of(ctx, VG_F32, shape, VALUES(1, 3, 9, 5))),
              zeros = vg_zeros(ctx, VG_F32, shape);
    vg_tensor z = normalize(x), y = vg_relu(z), joined = vg_cat(ctx, (vg_tensor[]){x, y}, 2, 1);
    vg_tensor part = vg_slice(joined, 1, 0, 2, 1);
    vg_assign(x, zeros);
    vg_assign(z, zeros);
    expect_values(y, 1e-4, VALUES(0, 1, 1, 0));
    vg_assign(y, zeros);
    expect_values(part, 0, VALUES(1, 3, 9, 5));
    vg_assign(part, normalize(part));
    expect_values(part, 1e-4, VALUES(-1, 1, 1, -1));
    expect_values(joined, 1e-4, VALUES(1, 3, 9, 5, 0, 1, 1, 0));
    expect_values(vg_add(vg_add(x, y), z), 0, VALUES(0, 0, 0, 0));
    vg_context_destroy(ctx);
}

static void changing_what_the_tape_saved_is_an_error_all_the_same(void **state) {
    (void)state;
    for (int trial = 0; trial < 4; trial++) {
        vg_context *ctx = open_cpu(NULL, trial / 2);
        vg_tensor x = leaf(vg_detach(as_conv_output(vg_randn(ctx, VG_F32, VG_SHAPE(1, 2, 2, 2, 2)))));
        vg_scope scope = vg_scope_begin(ctx);
        vg_tensor copy = vg_mul_scalar(x, 2), y = vg_relu(normalize(copy));
        vg_set_grad_enabled(ctx, false);
        vg_write(trial % 2 ? copy : y, VG_F32, (float[16]){0}, 16);
        expect_ok(ctx);
        vg_backward_from(y, x, NULL);
        expect_error(ctx, VG_ERROR_TAPE, "was changed", trial % 2 ? "instance_norm" : "relu");
        vg_scope_end(scope);
        vg_context_destroy(ctx);
    }
}

static void wrapped_memory_is_read_at_once(void **state) {
    (void)state;
    vg_context *ctx = open_cpu(NULL, true);
    float memory[] = {1, 9, 3, 5};
    vg_tensor voxels = vg_wrap(ctx, VG_F32, VG_SHAPE(1, 1, 1, 2, 2), memory, NULL);
    vg_tensor x = vg_permute(voxels, VG_AXES(0, 4, 1, 2, 3)), z = normalize(x);
    vg_tensor joined = vg_cat(ctx, (vg_tensor[]){x, z}, 2, 1);
    memset(memory, 0, sizeof memory);
    expect_values(joined, 1e-4, VALUES(1, 3, 9, 5, -1, 1, 1, -1));
    vg_context_destroy(ctx);
}

// Nothing but the result keeps the norm's input and factors alive.
static vg_tensor lone_activation(vg_tensor x) {
    vg_scope scope = vg_scope_begin(vg_context_of(x));
    return vg_scope_return(scope, vg_relu(normalize(as_conv_output(x))));
}

// The gradient of an activation is its own output, and then that of a convolution is a view of its input.
static void two_operands_may_be_one_formula(void **state) {
    (void)state;
    vg_context *contexts[] = {open_cpu(NULL, true), open_cpu(NULL, false)};
    vg_tensor grads[2][2];
    for (int i = 0; i < 2; i++) {
        vg_context *ctx = contexts[i];
        vg_tensor x = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(1, 8, 16, 16, 16))), y = lone_activation(x);
        vg_backward_from(y, vg_detach(y), NULL);
        grads[i][0] = vg_grad(x);
        vg_tensor input = lone_activation(vg_detach(x)),
                  weight = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(64, 8, 2, 2, 2)));
        vg_tensor voxels = vg_reshape(vg_permute(input, VG_AXES(0, 2, 3, 4, 1)), VG_SHAPE(1, 8, 8, 8, 64));
        vg_backward_from(vg_conv3d(input, weight, VG_NONE, &(vg_conv_options){.stride = {2, 2, 2}}),
                         vg_permute(voxels, VG_AXES(0, 4, 1, 2, 3)), NULL);
        grads[i][1] = vg_grad(weight);
        expect_ok(ctx);
    }
    for (int i = 0; i < 2; i++) expect_identical(grads[0][i], grads[1][i]);
    for (int i = 0; i < 2; i++) vg_context_destroy(contexts[i]);
}

static void a_write_to_a_slice_is_no_change_to_the_part_that_it_came_from(void **state) {
    (void)state;
    vg_context *ctx = open_cpu(NULL, true);
    vg_tensor x = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(1, 2, 2, 2, 2))), part = vg_tanh(as_conv_output(x));
    vg_tensor slice = vg_detach(vg_slice(vg_cat(ctx, (vg_tensor[]){part, part}, 2, 1), 1, 0, 2, 1)),
              loss = vg_sum(vg_mul(part, part));
    vg_release(part);
    vg_write(slice, VG_F32, (float[16]){0}, 16);
    assert_true(vg_backward(loss));
    vg_context_destroy(ctx);
}

static void a_norm_its_activation_and_a_concatenation_take_no_memory(void **state) {
    (void)state;
    vg_context *ctx = open_cpu(NULL, true);
    vg_tensor x = as_conv_output(leaf(vg_randn(ctx, VG_F32, VG_SHAPE(1, 8, 16, 16, 16))));
    vg_tensor weight = leaf(vg_randn(ctx, VG_F32, VG_SHAPE(8, 16, 3, 3, 3)));
    int64_t before = vg_memory_statistics(ctx).used_bytes;
    vg_tensor joined = vg_cat(ctx, (vg_tensor[]){vg_leaky_relu(normalize(x), 0.01), x}, 2, 1);
    vg_tensor y = vg_conv3d(joined, weight, VG_NONE, &(vg_conv_options){.same_padding = true});
    assert_in_range(vg_memory_statistics(ctx).used_bytes - before, vg_storage_bytes(y),
                    vg_storage_bytes(y) * 9 / 8);
    vg_context_destroy(ctx);
}

static void in_inference_an_activation_takes_no_memory_and_keeps_its_slope(void **state) {
    (void)state;
    vg_context *ctx = open_cpu(NULL, true);
    vg_set_grad_enabled(ctx, false);
    vg_tensor x = as_conv_output(vg_full(ctx, VG_F32, VG_SHAPE(1, 3, 16, 16, 16), -2));
    vg_tensor slope = vg_full(ctx, VG_F32, VG_SHAPE(1), 0.25);
    int64_t before = vg_memory_statistics(ctx).used_bytes;
    vg_tensor y = vg_prelu(x, slope);
    assert_in_range(vg_memory_statistics(ctx).used_bytes - before, 0, vg_storage_bytes(y) / 8);
    vg_write(slope, VG_F32, (float[]){3}, 1);
    vg_assign(x, vg_neg(x));
    expect_values(vg_mean(y), 0, VALUES(-0.5));
    vg_context_destroy(ctx);
}

// ---- Verify mode ----

static const vg_fusion_rule *sound_fusion;

static void run_faulty(vg_context *ctx, vg_call *call) {
    sound_fusion->apply(ctx, call);
    vg_array wrong = vg_array_like(&call->out[0]);
    assert_true(vg_array_allocate(ctx, "test", &wrong));
    vg_array_copy(ctx, &wrong, &call->out[0]);
    *(float *)vg_array_data(&wrong) += 1;
    vg_array_drop(ctx, &call->out[0]);
    call->out[0] = wrong;
}

// The cpu has no rows for a head, so test_cuda_head.c tries the rules that need them.
static void verify_names_a_fault_in_any_fusion(void **state) {
    (void)state;
    for (int index = 0;; index++) {
        if (vg_fusion_rules[index].apply == vg_defer_loss_grad ||
            vg_fusion_rules[index].apply == vg_merge_loss_grads)
            continue;
        vg_context *ctx = open_cpu(NULL, true);
        vg_fusion_rule rules[16] = {0};
        for (int i = 0; vg_fusion_rules[i].name; i++) rules[i] = vg_fusion_rules[i];
        sound_fusion = &vg_fusion_rules[index];
        rules[index].apply = run_faulty;
        ctx->fusion_rules = rules;
        vg_set_verify(ctx, true);
        vg_module *model = vg_unet(ctx, 1, 2, &(vg_unet_options){.width = 16, .levels = 2});
        vg_backward(vg_sum(vg_forward(model, vg_randn(ctx, VG_F32, VG_SHAPE(1, 1, 8, 8, 8)))));
        vg_set_grad_enabled(ctx, false);
        vg_relu(as_conv_output(vg_randn(ctx, VG_F32, VG_SHAPE(1, 2, 2, 2, 2))));
        if (sound_fusion->name) expect_error(ctx, VG_ERROR_VERIFY, sound_fusion->name, "on cpu");
        expect_ok(ctx);
        vg_context_destroy(ctx);
        if (!sound_fusion->name) break;
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_programs_give_the_same_bits_with_and_without_it),
        cmocka_unit_test(a_write_to_an_operand_or_a_result_shows_in_no_other_tensor),
        cmocka_unit_test(changing_what_the_tape_saved_is_an_error_all_the_same),
        cmocka_unit_test(wrapped_memory_is_read_at_once),
        cmocka_unit_test(two_operands_may_be_one_formula),
        cmocka_unit_test(a_write_to_a_slice_is_no_change_to_the_part_that_it_came_from),
        cmocka_unit_test(a_norm_its_activation_and_a_concatenation_take_no_memory),
        cmocka_unit_test(in_inference_an_activation_takes_no_memory_and_keeps_its_slope),
        cmocka_unit_test(verify_names_a_fault_in_any_fusion),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
