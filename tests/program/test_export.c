// Exports modules, imports the files again, and compares the two at sizes that were not the example's. Given a
// folder, it leaves there each family of ops with its results, for tests/io/interop/test_onnx_export.py.
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "nn/onnx/imported.h"
#include "tests/program/exported_ops.h"
#include "tests/program/importing.h"
#include "tests/support/files.h"

static const char *kept_folder;

static bool save(vg_module *module, vg_tensor example, const vg_onnx_save_options *options) {
    return vg_onnx_save(module, scratch_path("saved.onnx").text,
                        (vg_tensors){&example, vg_is_none(example) ? 0 : 1}, options);
}

static vg_module *exported(vg_context *ctx, vg_module *module, vg_tensor example,
                           const vg_onnx_save_options *options) {
    save(module, example, options);
    vg_module *again = vg_onnx_load(ctx, scratch_path("saved.onnx").text, NULL);
    expect_ok(ctx);
    return again;
}

static vg_tensor volume(vg_context *ctx, int64_t n, int64_t channels, int64_t d, int64_t h, int64_t w) {
    return vg_randn(ctx, VG_F32, VG_SHAPE(n, channels, d, h, w));
}

static void expect_declared(vg_onnx_port port, vg_shape expected) {
    assert_string_equal(vg_show_shape(&port.shape).text, vg_show_shape(&expected).text);
}

static void expect_alike(vg_module *again, vg_module *module, vg_tensor input) {
    vg_module_set_training(module, false);
    expect_same(vg_forward(again, input), vg_forward(module, input), 1e-5);
}

static int count_instructions(const vg_module *module, const char *op) {
    int count = 0;
    for (const vg_instruction *at = vg_program_of_module(module)->first; at; at = at->next)
        count += vg_is_op(at, op);
    return count;
}

// ---- Every op ----

static int compute(const family *ops, const vg_tensor *inputs, vg_tensor *results) {
    vg_shape shape = vg_shape_of(inputs[0]);
    const int64_t *size = shape.dims;
    operands o = {inputs[0].context, inputs[0], inputs[1], inputs[2],         size[0],
                  size[2],           size[3],   size[4],   .results = results};
    ops->compute(&o);
    return o.count;
}

static void run_family(vg_module *self, const vg_tensor *inputs, vg_tensor *outputs) {
    compute(vg_module_state(self), inputs, outputs);
}

static void draw_inputs(vg_context *ctx, vg_dtype dtype, const int64_t size[4], vg_tensor inputs[3]) {
    for (int i = 0; i < 2; i++)
        inputs[i] = vg_randn(ctx, dtype, VG_SHAPE(size[0], CHANNELS, size[1], size[2], size[3]));
    inputs[2] = vg_randint(ctx, VG_I32, vg_shape_from(4, size), 0, CHANNELS);
}

static test_path kept_path(const family *ops, const char *ending) {
    test_path path;
    snprintf(path.text, sizeof path.text, "%s/%s.%s", kept_folder, ops->name, ending);
    return path;
}

// `tensors` has the three inputs, and then the results.
static void keep_results(const family *ops, const char *ending, vg_tensors tensors) {
    char texts[3 + MOST_RESULTS][24];
    const char *names[3 + MOST_RESULTS];
    for (int i = 0; i < tensors.count; i++) {
        snprintf(texts[i], sizeof texts[i], "%s_%d", i < 3 ? "input" : "output", i < 3 ? i : i - 3);
        names[i] = texts[i];
    }
    assert_true(vg_npz_save(tensors.items[0].context, kept_path(ops, ending).text, names, tensors, NULL));
}

static void check_family(vg_context *ctx, const family *ops, vg_dtype dtype, bool is_fixed) {
    static const int64_t shapes[2][4] = {{1, 4, 4, 4}, {3, 13, 3, 14}};
    vg_tensor tensors[3 + MOST_RESULTS], actual[MOST_RESULTS];
    draw_inputs(ctx, dtype, shapes[0], tensors);
    int count = compute(ops, tensors, tensors + 3);
    vg_module *module = vg_module_create_many(ctx, run_family, 3, count, ops, sizeof *ops);
    bool keeps = kept_folder && !is_fixed;
    test_path path = keeps ? kept_path(ops, "onnx") : scratch_path("saved.onnx");
    vg_onnx_save(module, path.text, (vg_tensors){tensors, 3}, &(vg_onnx_save_options){.fixed_sizes = is_fixed});
    vg_module *again = vg_onnx_load(ctx, path.text, NULL);
    for (int i = 0; i < (is_fixed ? 1 : 2); i++) {
        draw_inputs(ctx, dtype, shapes[i], tensors);
        compute(ops, tensors, tensors + 3);
        if (!vg_forward_many(again, (vg_tensors){tensors, 3}, actual, count))
            fail_msg("%s: %s", ops->name, vg_error_message(ctx));
        for (int k = 0; k < count; k++) {
            assert_int_equal(vg_dtype_of(actual[k]), vg_dtype_of(tensors[3 + k]));
            double error = relative_error(actual[k], tensors[3 + k]);
            if (!(error < 1e-5)) fail_msg("%s: result %d at size %d is off by %g", ops->name, k, i, error);
        }
        if (keeps) keep_results(ops, i ? "1.npz" : "0.npz", (vg_tensors){tensors, 3 + count});
    }
}

static void every_op_exports_with_open_sizes(void **state) {
    for (int i = 0; i < COUNT_OF(families); i++) check_family(*state, &families[i], VG_F32, false);
}

static void every_op_exports_in_f64_and_with_fixed_sizes(void **state) {
    for (int i = 0; i < COUNT_OF(families); i++) check_family(*state, &families[i], VG_F64, true);
}

static void every_public_op_is_in_a_family(void **state) {
    (void)state;
    static char source[1 << 16];
    FILE *file = fopen(source_path("tests/program/exported_ops.h").text, "r");
    assert_true(file && fread(source, 1, sizeof source - 1, file) > 0 && fclose(file) == 0);
    glob_t headers;
    assert_int_equal(glob(source_path("include/voxgrad/ops/*.h").text, 0, NULL, &headers), 0);
    int found = 0;
    for (size_t i = 0; i < headers.gl_pathc; i++) {
        char line[256], function[64], call[72];
        assert_non_null(file = fopen(headers.gl_pathv[i], "r"));
        while (fgets(line, sizeof line, file)) {
            if (sscanf(line, "VG_API vg_tensor %63[a-z0-9_]", function) != 1) continue;
            snprintf(call, sizeof call, "%s(", function);
            if (!strstr(source, call)) fail_msg("%s is in no family of exported_ops.h", function);
            found++;
        }
        fclose(file);
    }
    globfree(&headers);
    assert_true(found > 80);
}

// ---- Models ----

static void a_unet_keeps_its_names_and_takes_other_sizes(void **state) {
    vg_context *ctx = *state;
    vg_module *net = vg_unet(ctx, 2, 3, &(vg_unet_options){.width = 4, .checkpoint = true});
    vg_module *again = exported(ctx, net, volume(ctx, 1, 2, 8, 8, 8), NULL);
    assert_string_equal(vg_onnx_input(again, 0).name, "input");
    assert_string_equal(vg_onnx_output(again, 0).name, "output");
    expect_declared(vg_onnx_input(again, 0), VG_SHAPE(-1, 2, -1, -1, -1));
    expect_declared(vg_onnx_output(again, 0), VG_SHAPE(-1, 3, -1, -1, -1));
    expect_alike(again, net, volume(ctx, 2, 2, 4, 20, 12));
    vg_tensors parameters = vg_parameters(net);
    assert_int_equal(vg_parameters(again).count, parameters.count);
    for (int64_t i = 0; i < parameters.count; i++)
        expect_identical(vg_parameter(again, vg_parameter_name(net, i)), parameters.items[i]);
}

static void a_resnet_exports_in_evaluation_and_nothing_changes(void **state) {
    vg_context *ctx = *state;
    vg_module *net = vg_resnet(ctx, 1, 3, &(vg_resnet_options){4, {1, 1}, .checkpoint = true});
    vg_tensor x = volume(ctx, 2, 1, 12, 12, 12);
    vg_forward(net, x);
    vg_tensor mean = vg_detach(vg_parameter(net, "bn1.running_mean"));
    vg_seed(ctx, 3);
    vg_tensor draw = vg_randn(ctx, VG_F32, VG_SHAPE(3));
    vg_seed(ctx, 3);
    vg_module *again = exported(ctx, net, x, NULL);
    expect_identical(vg_randn(ctx, VG_F32, VG_SHAPE(3)), draw);
    assert_true(vg_module_is_training(net) && vg_requires_grad(vg_forward(again, x)));
    expect_identical(vg_parameter(net, "bn1.running_mean"), mean);
    expect_identical(vg_parameter(again, "bn1.running_mean"), mean);
    expect_declared(vg_onnx_output(again, 0), VG_SHAPE(-1, 3));
    expect_alike(again, net, volume(ctx, 3, 1, 9, 23, 14));
}

static void a_large_example_takes_no_memory_for_activations(void **state) {
    (void)state;
    vg_context *ctx = vg_context_create(&(vg_context_options){.memory_limit = 64 << 20});
    vg_module *net = vg_unet(ctx, 1, 2, &(vg_unet_options){.width = 32, .levels = 2});
    vg_module *again = exported(ctx, net, vg_zeros(ctx, VG_F32, VG_SHAPE(1, 1, 128, 128, 128)), NULL);
    expect_declared(vg_onnx_input(again, 0), VG_SHAPE(-1, 1, -1, -1, -1));
    vg_context_destroy(ctx);
}

static vg_tensor transformer(vg_module *self, vg_tensor x) {
    x = vg_silu(vg_forward(vg_module_child(self, "norm"), x));
    vg_tensor rows = vg_permute(vg_reshape(x, VG_SHAPE(vg_shape_of(x).dims[0], 4, -1)), VG_AXES(0, 2, 1));
    vg_tensor query = vg_forward(vg_module_child(self, "query"), rows),
              key = vg_forward(vg_module_child(self, "key"), rows);
    return vg_attention(query, key, rows, &(vg_attention_options){.causal = true});
}

static void expanded_ops_import_as_one_again_and_tied_weights_stay_tied(void **state) {
    vg_context *ctx = *state;
    vg_module *net = vg_module_create(ctx, transformer, NULL, 0);
    vg_module_add(net, "norm", vg_group_norm_layer(ctx, 2, 4, NULL));
    vg_module_add(net, "query", vg_linear_layer(ctx, 4, 4, NULL));
    vg_module_add(net, "key", vg_linear_layer(ctx, 4, 4, NULL));
    vg_module_tie(net, "key.weight", "query.weight");
    vg_module *again = net;
    for (int round = 0; round < 2; round++) {
        again = exported(ctx, again, volume(ctx, 1, 4, 2, 2, 2), NULL);
        assert_int_equal(count_instructions(again, "voxgrad.GroupNorm"), 1);
        assert_int_equal(count_instructions(again, "voxgrad.Silu"), 1);
        assert_int_equal(count_instructions(again, "voxgrad.Linear"), 2);
        assert_int_equal(count_instructions(again, "voxgrad.Attention"), 1);
        assert_int_equal(count_instructions(again, "Add") + count_instructions(again, "MatMul"), 0);
        assert_int_equal(vg_parameters(again).count, 5);
        for (int i = 0; i < 5; i++)
            expect_identical(vg_parameter(again, vg_parameter_name(net, i)), vg_parameters(net).items[i]);
        expect_alike(again, net, volume(ctx, 2, 4, 3, 1, 5));
    }
}

static const char wide_network[] =
    "in x f32 1,32,2,2,2; w a.weight f32 8,32,2,2,2; w a.bias f32 8; meta author me; meta year 1;"
    "h = Conv x a.weight a.bias pads=1,1,1,1,1,1; y = Relu h; out y f32 1,8,3,3,3";

static void finetune(vg_context *ctx, vg_module *module) {
    vg_set_q4k_exact(ctx, true);
    vg_module_quantize(module, "*weight", NULL);
    vg_lora_add(module, "*weight", &(vg_lora_options){.rank = 2});
    vg_tensors parameters = vg_parameters(module);
    for (int64_t i = 0; i < parameters.count; i++)
        if (vg_requires_grad(parameters.items[i]))
            vg_assign(parameters.items[i], vg_randn(ctx, VG_F32, vg_shape_of(parameters.items[i])));
    expect_ok(ctx);
}

static void an_imported_module_is_written_with_its_adapters_merged(void **state) {
    vg_context *ctx = *state;
    vg_module *net = import_with(ctx, wide_network, &(vg_onnx_load_options){.any_size = true});
    finetune(ctx, net);
    vg_module *again =
        exported(ctx, net, VG_NONE, &(vg_onnx_save_options){.metadata = (const char *[]){"year", "2", NULL}});
    assert_int_equal(vg_dtype_of(vg_parameter(net, "a.weight")), VG_Q4_K);
    assert_int_equal(vg_parameters(again).count, 2);
    assert_string_equal(vg_onnx_metadata(again, "author"), "me");
    assert_string_equal(vg_onnx_metadata(again, "year"), "2");
    assert_string_equal(vg_onnx_input(again, 0).name, "x");
    expect_declared(vg_onnx_output(again, 0), VG_SHAPE(-1, 8, -1, -1, -1));
    vg_tensor x = volume(ctx, 2, 32, 3, 1, 4);
    expect_alike(again, net, x);
    again = exported(ctx, net, x, &(vg_onnx_save_options){.fixed_sizes = true});
    expect_declared(vg_onnx_output(again, 0), VG_SHAPE(2, 8, 4, 2, 5));
}

static void a_finetuned_import_exports_inside_another_module(void **state) {
    vg_context *ctx = *state;
    vg_module *inner = import_with(ctx, wide_network, &(vg_onnx_load_options){.any_size = true});
    finetune(ctx, inner);
    vg_module *net = vg_sequential(ctx, (vg_module *[]){inner, vg_flatten_layer(ctx)}, 2);
    vg_module *again = exported(ctx, net, volume(ctx, 1, 32, 2, 2, 2), NULL);
    assert_int_equal(count_instructions(again, "Conv"), 1);
    assert_int_equal(vg_dtype_of(vg_parameter(again, "0.a.weight")), VG_F32);
    expect_alike(again, net, volume(ctx, 2, 32, 3, 1, 4));
}

static void an_import_keeps_its_types_and_is_pinned_to_evaluation(void **state) {
    vg_context *ctx = *state;
    vg_module *net =
        import(ctx, "in x f32 1,2,2,2,2; w n.weight f32 2; w n.bias f32 2; w n.mean f32 2; w n.var f32 2 2,3;"
                    "w on bool . 1; h,m,v = BatchNormalization x n.weight n.bias n.mean n.var training_mode:1;"
                    "d = Dropout h $0.5 on; e = Mul d v; y = Reshape e #1,16; out y f32 1,16");
    vg_module_cast(net, VG_F64);
    vg_module *again = exported(ctx, net, VG_NONE, NULL);
    expect_declared(vg_onnx_input(again, 0), VG_SHAPE(1, 2, 2, 2, 2));
    assert_int_equal(vg_dtype_of(vg_parameter(again, "n.weight")), VG_F32);
    vg_module_cast(net, VG_F32);
    assert_true(vg_module_is_training(again));
    expect_alike(again, net, volume(ctx, 1, 2, 2, 2, 2));
    net = import(ctx, "in x f32 1,2,2,2,2; y = Reshape x #1,16; out y f32 1,16");
    assert_false(save(net, volume(ctx, 2, 2, 2, 2, 2), &(vg_onnx_save_options){.fixed_sizes = true}));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "batch of 1");
}

// ---- What cannot be open, or cannot be exported ----

// Its ops depend on D, and a number that has no formula on W.
static vg_tensor irregular(vg_module *self, vg_tensor x) {
    (void)self;
    vg_shape shape = vg_shape_of(x);
    return vg_add_scalar(shape.dims[2] % 2 ? vg_relu(x) : vg_tanh(x), sin((double)shape.dims[4]));
}

static void an_axis_stays_fixed_unless_one_graph_fits_all_sizes(void **state) {
    vg_context *ctx = *state;
    vg_module *net = vg_module_create(ctx, irregular, NULL, 0);
    vg_module *again = exported(ctx, net, volume(ctx, 1, 1, 4, 4, 4), NULL);
    expect_declared(vg_onnx_input(again, 0), VG_SHAPE(-1, 1, 4, -1, 4));
    expect_alike(again, net, volume(ctx, 2, 1, 4, 15, 4));
    again = exported(ctx, net, volume(ctx, 2, 1, 3, 4, 5), &(vg_onnx_save_options){.fixed_sizes = true});
    expect_declared(vg_onnx_output(again, 0), VG_SHAPE(2, 1, 3, 4, 5));
}

static void fill_like_second(vg_module *self, const vg_tensor *inputs, vg_tensor *outputs) {
    (void)self;
    outputs[0] = vg_expand(vg_mean(inputs[0]), vg_shape_of(inputs[2]));
    outputs[1] = outputs[0];
    outputs[2] = inputs[0];
}

static void inputs_that_are_equal_in_the_example_may_differ(void **state) {
    vg_context *ctx = *state;
    vg_module *net = vg_module_create_many(ctx, fill_like_second, 3, 3, NULL, 0);
    vg_tensor x = volume(ctx, 1, 1, 4, 4, 4), y = volume(ctx, 2, 1, 3, 9, 5), outputs[3];
    vg_onnx_save(net, scratch_path("saved.onnx").text, (vg_tensors){(vg_tensor[]){x, VG_NONE, x}, 3},
                 &(vg_onnx_save_options){.input_names = (const char *[]){"output_0", "like", NULL},
                                         .output_names = (const char *[]){"a", "b", "c", NULL}});
    vg_module *again = vg_onnx_load(ctx, scratch_path("saved.onnx").text, NULL);
    vg_forward_many(again, (vg_tensors){(vg_tensor[]){x, y}, 2}, outputs, 3);
    expect_same(outputs[1], vg_expand(vg_mean(x), vg_shape_of(y)), 1e-6);
    expect_identical(outputs[2], x);
    assert_string_equal(vg_onnx_input(again, 0).name, "output_0");
    assert_string_equal(vg_onnx_output(again, 2).name, "c");
}

static vg_tensor own_kernel(vg_custom_call *call, const vg_tensor *inputs) {
    vg_custom_view(call, inputs[0], VG_F32);
    return inputs[0];
}

typedef enum fault { READS, ASSIGNS, HAS_A_KERNEL, DRAWS, DROPS, KEEPS } fault;
static vg_tensor kept;

static vg_tensor faulty(vg_module *self, vg_tensor x) {
    static const vg_custom_op op = {"my_kernel", .forward = own_kernel};
    vg_context *ctx = vg_context_of(x);
    vg_tensor other = vg_zeros(ctx, VG_F32, vg_shape_of(x));
    switch (*(fault *)vg_module_state(self)) {
    case READS: return vg_item(vg_sum(vg_detach(x))) > 1e6 ? other : x;
    case ASSIGNS: vg_assign(other, x); return other;
    case HAS_A_KERNEL: return vg_custom_apply(ctx, &op, (vg_tensors){&x, 1}, NULL);
    case DRAWS: return vg_add(x, vg_randn(ctx, VG_F32, VG_SCALAR));
    case DROPS: return vg_dropout(x, 0.5, true);
    case KEEPS: break;
    }
    if (vg_is_none(kept)) kept = vg_keep(vg_relu(x));
    return vg_add(x, kept);
}

static void what_a_file_would_get_wrong_is_refused(void **state) {
    vg_context *ctx = *state;
    static const char *const causes[] = {"read: tensor [] depends on the inputs", "assign: ", "my_kernel",
                                         "draws random numbers", "dropout: "};
    vg_tensor x = volume(ctx, 1, 1, 2, 2, 2);
    assert_true(save(vg_relu_layer(ctx), x, NULL));
    size_t size = bytes_of_file(scratch_path("saved.onnx").text).size;
    for (fault kind = READS; kind < KEEPS; kind++) {
        vg_module *net = vg_module_create(ctx, faulty, &kind, sizeof kind);
        assert_false(save(net, x, NULL));
        expect_error(ctx, VG_ERROR_UNSUPPORTED, "onnx_save", causes[kind]);
        assert_true(vg_is_valid(vg_forward(net, x)));
    }
    assert_int_equal(bytes_of_file(scratch_path("saved.onnx").text).size, size);
    vg_module *net = vg_module_create(ctx, faulty, &(fault){KEEPS}, sizeof(fault));
    expect_declared(vg_onnx_input(exported(ctx, net, x, NULL), 0), vg_shape_of(x));
    vg_sum(kept);
    vg_synchronize(ctx);
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "has no values");
}

static void bad_arguments_are_refused(void **state) {
    vg_context *ctx = *state;
    vg_module *net = vg_linear_layer(ctx, 2, 3, NULL);
    vg_tensor x = vg_zeros(ctx, VG_F32, VG_SHAPE(1, 2));
    assert_false(save(NULL, x, NULL));
    assert_false(save(net, VG_NONE, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "an example for each", "got 0");
    assert_false(save(net, vg_zeros(ctx, VG_F32, VG_SHAPE(1, 5)), NULL));
    expect_error(ctx, VG_ERROR_SHAPE, "onnx_save", "linear: ");
    assert_false(save(vg_module_create(ctx, NULL, NULL, 0), x, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "no forward function");
    assert_false(save(net, x, &(vg_onnx_save_options){.metadata = (const char *[]){"key", NULL}}));
    expect_error(ctx, VG_ERROR_ARGUMENT, "has no value");
    assert_false(save(net, x, &(vg_onnx_save_options){.input_names = (const char *[]){"a", "b", NULL}}));
    expect_error(ctx, VG_ERROR_ARGUMENT, "input_names has 2 names");
    assert_false(save(net, x, &(vg_onnx_save_options){.input_names = (const char *[]){"bias", NULL}}));
    expect_error(ctx, VG_ERROR_ARGUMENT, "\"bias\" is that of a parameter");
    const char *const same[] = {"a", NULL};
    assert_false(save(net, x, &(vg_onnx_save_options){.input_names = same, .output_names = same}));
    expect_error(ctx, VG_ERROR_ARGUMENT, "exactly one port");
    assert_false(vg_onnx_save(net, scratch_path("missing/saved.onnx").text, (vg_tensors){&x, 1}, NULL));
    expect_error(ctx, VG_ERROR_IO, "missing/saved.onnx");
}

int main(int argc, char **argv) {
    kept_folder = argc > 1 ? argv[1] : NULL;
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(every_op_exports_with_open_sizes),
        CONTEXT_TEST(every_op_exports_in_f64_and_with_fixed_sizes),
        cmocka_unit_test(every_public_op_is_in_a_family),
        CONTEXT_TEST(a_unet_keeps_its_names_and_takes_other_sizes),
        CONTEXT_TEST(a_resnet_exports_in_evaluation_and_nothing_changes),
        cmocka_unit_test(a_large_example_takes_no_memory_for_activations),
        CONTEXT_TEST(expanded_ops_import_as_one_again_and_tied_weights_stay_tied),
        CONTEXT_TEST(an_imported_module_is_written_with_its_adapters_merged),
        CONTEXT_TEST(a_finetuned_import_exports_inside_another_module),
        CONTEXT_TEST(an_import_keeps_its_types_and_is_pinned_to_evaluation),
        CONTEXT_TEST(an_axis_stays_fixed_unless_one_graph_fits_all_sizes),
        CONTEXT_TEST(inputs_that_are_equal_in_the_example_may_differ),
        CONTEXT_TEST(what_a_file_would_get_wrong_is_refused),
        CONTEXT_TEST(bad_arguments_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
