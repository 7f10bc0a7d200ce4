// Loading weights whose names differ from the module's, and into a model that has not drawn its own.
#include <string.h>

#include "core/tensor/tensor.h"
#include "core/types/q4k.h"
#include "tests/io/pytorch_files.h"
#include "tests/support/support.h"

enum { MIB = 1 << 20 };

// Has "stem.weight" [2,3], "stem.bias", "head.weight" [1,2] and "head.bias".
static vg_module *small_model(vg_context *ctx) {
    vg_module *model = vg_sequential(ctx, NULL, 0);
    vg_module_add(model, "stem", vg_linear_layer(ctx, 3, 2, NULL));
    vg_module_add(model, "head", vg_linear_layer(ctx, 2, 1, NULL));
    return model;
}

// The first four tensors have that model's shapes, and tensor i is filled with i.
static test_path file_with(vg_context *ctx, const char *const *names) {
    const vg_shape shapes[] = {VG_SHAPE(2, 3), VG_SHAPE(2), VG_SHAPE(1, 2), VG_SHAPE(1), VG_SHAPE(5)};
    vg_tensor tensors[COUNT_OF(shapes)];
    int count = 0;
    for (; count < COUNT_OF(shapes) && names[count]; count++)
        tensors[count] = vg_full(ctx, VG_F32, shapes[count], count);
    test_path path = scratch_path("named.safetensors");
    assert_true(vg_safetensors_save(ctx, path.text, names, (vg_tensors){tensors, count}, NULL));
    return path;
}

#define FILE_WITH(ctx, ...) file_with(ctx, (const char *[]){__VA_ARGS__, NULL})
#define RENAME(...)              \
    .rename = (const char *[]) { \
        __VA_ARGS__, NULL        \
    }

static void skip_may_name_a_tensor_that_only_the_file_has(void **state) {
    vg_context *ctx = *state;
    vg_module *model = small_model(ctx);
    test_path path = FILE_WITH(ctx, "stem.weight", "stem.bias", "head.weight", "head.bias", "aux.weight");
    assert_false(vg_module_load(model, path.text, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "tensor \"aux.weight\", which is no parameter");
    assert_true(vg_module_load(model, path.text, &(vg_load_options){.skip = "aux"}));
    expect_values(vg_parameter(model, "head.bias"), 0, VALUES(3));
}

static void a_prefix_is_suggested_and_stripped(void **state) {
    vg_context *ctx = *state;
    vg_module *model = small_model(ctx);
    test_path path = FILE_WITH(ctx, "state_dict.module.stem.weight", "state_dict.module.stem.bias",
                               "state_dict.module.head.weight", "state_dict.module.head.bias", "ema.head.bias");
    const vg_load_options attempts[] = {{0}, {.lenient = true}, {.prefix = "state_dict."}, {.prefix = "net."}};
    for (int i = 0; i < COUNT_OF(attempts); i++) {
        assert_false(vg_module_load(model, path.text, &attempts[i]));
        expect_error(ctx, VG_ERROR_ARGUMENT, "with the prefix \"state_dict.module.\"");
    }
    assert_true(vg_module_load(model, path.text, &(vg_load_options){.prefix = "state_dict.module."}));
    expect_values(vg_parameter(model, "head.weight"), 0, VALUES(2, 2));
    assert_true(vg_module_load_report(model)->matched == 4 && vg_module_load_report(model)->count == 0);
}

static void renaming_replaces_whole_parts(void **state) {
    vg_context *ctx = *state;
    vg_module *model = small_model(ctx);
    test_path path = FILE_WITH(ctx, "m.net.1.conv.weight", "m.net.1.conv.b", "m.net.10.weight", "m.net.10.b");
    assert_true(
        vg_module_load(model, path.text,
                       &(vg_load_options){.prefix = "m.",
                                          RENAME("net.1", "stem", "net.10", "head", "conv", "", "b", "bias")}));
    expect_values(vg_parameter(model, "stem.bias"), 0, VALUES(1, 1));
    expect_values(vg_parameter(model, "head.bias"), 0, VALUES(3));
    vg_module_load(model, path.text, &(vg_load_options){RENAME("ne", "stem")});
    expect_error(ctx, VG_ERROR_ARGUMENT, "renaming \"ne\" changes no name");
    vg_module_load(model, path.text, &(vg_load_options){RENAME("1.conv", "10")});
    expect_error(ctx, VG_ERROR_ARGUMENT, "\"m.net.1.conv.b\"", "are renamed to \"m.net.10.b\"");
    vg_module_load(model, path.text, &(vg_load_options){RENAME("m", "", "net")});
    expect_error(ctx, VG_ERROR_ARGUMENT, "pairs", "\"net\"");
    assert_null(vg_module_load_report(model));
}

static void all_mismatches_come_at_once_and_a_lenient_load_passes_over_them(void **state) {
    vg_context *ctx = *state;
    vg_module *model = small_model(ctx);
    vg_tensor stem = vg_detach(vg_parameter(model, "stem.weight")),
              head = vg_detach(vg_parameter(model, "head.weight"));
    test_path path = FILE_WITH(ctx, "stem.weight", "a", "b", "head.bias", "out.weight");
    vg_load_options options = {RENAME("out", "head")};
    assert_false(vg_module_load(model, path.text, &options));
    assert_int_equal(vg_module_load_report(model)->count, 4);
    expect_error(ctx, VG_ERROR_ARGUMENT, "1 missing, 2 extra and 1 misshapen",
                 "no tensor for parameter \"stem.bias\"", "tensor \"a\", tensor \"b\"",
                 "\"head.weight\" is [1,2], but in the file it is [5]");
    assert_true(relative_error(vg_parameter(model, "stem.weight"), stem) == 0);

    options.lenient = true;
    assert_true(vg_module_load(model, path.text, &options));
    expect_values(vg_parameter(model, "stem.weight"), 0, VALUES(0, 0, 0, 0, 0, 0));
    assert_true(relative_error(vg_parameter(model, "head.weight"), head) == 0);
    char text[512];
    FILE *stream = fmemopen(text, sizeof text, "w");
    vg_load_report_print(vg_module_load_report(model), stream);
    fclose(stream);
    assert_string_equal(text, "2 tensors match; 1 missing, 2 extra, 1 misshapen\n"
                              "extra      a\n"
                              "extra      b\n"
                              "missing    stem.bias [2]\n"
                              "misshapen  head.weight [1,2], but [5] in the file (stored as out.weight)\n");
}

static void the_next_load_may_use_the_names_in_the_report(void **state) {
    vg_context *ctx = *state;
    vg_module *model = small_model(ctx);
    test_path path = FILE_WITH(ctx, "stem.weight", "stem.bias", "head.weight", "shift", "aux");
    assert_false(vg_module_load(model, path.text, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "1 missing", "2 extra");
    const vg_mismatch *found = vg_module_load_report(model)->mismatches;
    vg_load_options options = {found[1].name, RENAME(found[0].stored_name, found[2].name)};
    assert_true(vg_module_load(model, path.text, &options));
    expect_values(vg_parameter(model, "head.bias"), 0, VALUES(3));
}

// The moments are found by the module's own paths, so they would not follow their weights.
static void a_run_does_not_resume_under_other_names(void **state) {
    vg_context *ctx = *state;
    vg_module *layers[] = {vg_linear_layer(ctx, 2, 2, NULL), vg_linear_layer(ctx, 2, 2, NULL)};
    vg_module *model = vg_sequential(ctx, layers, 2);
    vg_optimizer *optimizer = vg_sgd(ctx, vg_parameters(model), 1, NULL);
    test_path path = scratch_path("run.safetensors");
    assert_true(vg_training_save(model, optimizer, 7, path.text, NULL));
    assert_int_equal(
        vg_training_load(model, optimizer, path.text, &(vg_load_options){RENAME("0", "1", "1", "0")}), -1);
    expect_error(ctx, VG_ERROR_ARGUMENT, "cannot resume", "renamed");
}

static void a_long_list_leaves_room_for_every_kind(void **state) {
    vg_context *ctx = *state;
    test_path path = scratch_path("resnet.safetensors");
    vg_module *other = vg_resnet(ctx, 1, 2, &(vg_resnet_options){.width = 1, .blocks = {8}});
    vg_module *model = vg_unet(ctx, 1, 2, &(vg_unet_options){.width = 1, .levels = 4});
    vg_module_save(other, path.text, NULL);
    assert_false(vg_module_load(model, path.text, &(vg_load_options){RENAME("fc", "head")}));
    expect_error(ctx, VG_ERROR_ARGUMENT, "48 missing, 102 extra and 1 misshapen", " more; it has tensor",
                 " more, which match no", "but in the file it is [2,1]");
    assert_int_equal(vg_module_load_report(model)->count, 151);
}

static void a_lenient_load_never_leaves_half_an_adapter(void **state) {
    vg_context *ctx = *state;
    test_path path = scratch_path("adapter.safetensors");
    vg_module *model = small_model(ctx), *other = small_model(ctx), *layer = vg_linear_layer(ctx, 4, 2, NULL);
    vg_lora_add(other, "stem", NULL);
    vg_lora_save(other, path.text, NULL);
    assert_false(vg_lora_load(layer, path.text, &(vg_load_options){.prefix = "stem.", .lenient = true}));
    expect_error(ctx, VG_ERROR_SHAPE, "\"lora_A\" is [8,4]");
    assert_int_equal(vg_module_tensors(layer).count, 2);
    assert_true(vg_lora_load(vg_module_child(model, "stem"), path.text, &(vg_load_options){.prefix = "stem."}));
    assert_true(relative_error(vg_parameter(model, "stem.lora_A"), vg_parameter(other, "stem.lora_A")) == 0);
}

// clang-format off
#define WEIGHTS \
    "'stem.weight" VIEW(FLOATS, "0", "2 3", "1 2") "'stem.bias" VIEW(FLOATS, "6", "2", "1") \
    "'head.weight" VIEW(FLOATS, "8", "1 2", "2 1") "'head.bias" VIEW(FLOATS, "10", "1", "1")
#define ADAPTER \
    "'head.lora_A" VIEW(FLOATS, "1", "1 2", "2 1") "'head.lora_B" VIEW(FLOATS, "3", "1 1", "1 1") "'head.lora_alpha" AT(2)
// clang-format on

static void a_file_of_torch_save_is_told_by_its_content(void **state) {
    vg_context *ctx = *state;
    vg_module *model = small_model(ctx), *copy = small_model(ctx);
    test_path path = scratch_path("model.pt"), checkpoint = scratch_path("checkpoint.bin");
    write_pickle(
        ctx, checkpoint.text,
        PICKLE(DICT("'epoch 3 'network_weights" ORDERED_DICT(WEIGHTS) "'optimizer" DICT("'exp_avg" AT(1)))),
        false);
    assert_false(vg_module_load(model, checkpoint.text, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "with the prefix \"network_weights.\"");
    assert_true(vg_module_load(model, checkpoint.text, &(vg_load_options){.prefix = "network_weights."}));
    expect_values(vg_parameter(model, "stem.weight"), 0, VALUES(0, 2, 4, 1, 3, 5));

    assert_true(vg_module_save(model, path.text, NULL) && vg_module_load(copy, path.text, NULL));
    expect_values(vg_parameter(copy, "head.bias"), 0, VALUES(10));
    write_pickle(ctx, path.text, PICKLE(ORDERED_DICT(WEIGHTS ADAPTER)), false);
    assert_true(vg_lora_load(copy, path.text, NULL) && vg_lora_merge(copy));
    expect_values(vg_parameter(copy, "head.weight"), 0, VALUES(8 + 6, 9 + 12));
    assert_null(vg_plan_load(ctx, path.text, NULL));
    expect_error(ctx, VG_ERROR_FORMAT, "model.pt");
}

// ---- Without a random start ----

static void lazy_weights_and_later_draws_are_what_they_would_have_been(void **state) {
    vg_context *ctx = *state;
    vg_module *models[2];
    vg_tensor later[2];
    test_path path = FILE_WITH(ctx, "a", "fc.bias");
    for (int lazy = 0; lazy < 2; lazy++) {
        vg_seed(ctx, 3);
        assert_false(vg_set_lazy_init(ctx, lazy));
        models[lazy] = vg_resnet(ctx, 1, 2, &(vg_resnet_options){.width = 2, .blocks = {1}});
        assert_true(vg_set_lazy_init(ctx, false) == lazy);
        later[lazy] = vg_randn(ctx, VG_F32, VG_SHAPE(2, 1, 4, 4, 4));
        assert_true(vg_module_load(models[lazy], path.text, &(vg_load_options){.lenient = true}));
    }
    assert_true(relative_error(later[1], later[0]) == 0);
    assert_true(relative_error(vg_forward(models[1], later[1]), vg_forward(models[0], later[0])) < 1e-4);
    assert_true(relative_error(vg_parameter(models[1], "conv1.weight"),
                               vg_parameter(models[0], "conv1.weight")) < 2e-7);
    assert_true(relative_error(vg_parameter(models[1], "fc.weight"), vg_parameter(models[0], "fc.weight")) ==
                0);
}

static void an_average_can_start_from_lazy_weights(void **state) {
    vg_context *ctx = *state;
    test_path path = FILE_WITH(ctx, "stem.weight", "stem.bias", "head.weight", "head.bias");
    vg_tensor start = vg_parameter(small_model(ctx), "stem.weight");
    vg_seed(ctx, 0);
    vg_set_lazy_init(ctx, true);
    vg_module *model = small_model(ctx);
    vg_ema *ema = vg_ema_create(model, 0.5, NULL);
    assert_true(vg_ema_update(ema) && vg_module_load(model, path.text, NULL) && vg_ema_update(ema) &&
                vg_ema_apply(ema));
    assert_true(relative_error(vg_parameter(model, "stem.weight"), vg_mul_scalar(start, 0.5)) < 1e-6);
}

static vg_module *large_unet(vg_context *ctx) {
    vg_set_lazy_init(ctx, true);
    vg_module *model = vg_unet(ctx, 1, 3, &(vg_unet_options){.width = 32, .levels = 5});
    vg_set_lazy_init(ctx, false);
    return model;
}

// Drawing and quantizing 22 million weights would take seconds, so they are zeros.
static void save_q4k_zeros(vg_context *ctx, vg_module *model, const char *path) {
    vg_tensors all = vg_module_tensors(model);
    vg_tensor tensors[128];
    const char *names[COUNT_OF(tensors)];
    assert_true(all.count <= COUNT_OF(tensors));
    for (int64_t i = 0; i < all.count; i++) {
        vg_shape shape = vg_shape_of(all.items[i]);
        vg_array packed = shape.rank == 5 ? vg_q4k_allocate(ctx, "test", shape) : (vg_array){0};
        if (packed.buffer) memset(vg_array_data(&packed), 0, (size_t)packed.buffer->bytes);
        tensors[i] = packed.buffer ? vg_tensor_adopt(ctx, packed, NULL) : vg_zeros(ctx, VG_F32, shape);
        names[i] = vg_parameter_name(model, i);
    }
    assert_true(vg_gguf_save(ctx, path, names, (vg_tensors){tensors, all.count}, NULL));
}

static void twelve_mib_of_q4k_weights_load_under_a_limit_of_64(void **state) {
    test_path path = scratch_path("large.gguf");
    save_q4k_zeros(*state, large_unet(*state), path.text);
    vg_context *ctx = vg_context_create(&(vg_context_options){.memory_limit = 64 * (int64_t)MIB});
    vg_module *model = large_unet(ctx);
    assert_true(vg_module_set_trainable(model, "*", false) && vg_module_load(model, path.text, NULL));
    vg_trim_memory(ctx);
    vg_memory_stats stats = vg_memory_statistics(ctx);
    assert_in_range(stats.used_bytes, 12 * (int64_t)MIB, 13 * (int64_t)MIB);
    assert_in_range(stats.peak_bytes, 0, 14 * (int64_t)MIB);
    vg_context_destroy(ctx);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(skip_may_name_a_tensor_that_only_the_file_has),
        CONTEXT_TEST(a_prefix_is_suggested_and_stripped),
        CONTEXT_TEST(renaming_replaces_whole_parts),
        CONTEXT_TEST(all_mismatches_come_at_once_and_a_lenient_load_passes_over_them),
        CONTEXT_TEST(the_next_load_may_use_the_names_in_the_report),
        CONTEXT_TEST(a_run_does_not_resume_under_other_names),
        CONTEXT_TEST(a_long_list_leaves_room_for_every_kind),
        CONTEXT_TEST(a_lenient_load_never_leaves_half_an_adapter),
        CONTEXT_TEST(a_file_of_torch_save_is_told_by_its_content),
        CONTEXT_TEST(an_average_can_start_from_lazy_weights),
        CONTEXT_TEST(lazy_weights_and_later_draws_are_what_they_would_have_been),
        CONTEXT_TEST(twelve_mib_of_q4k_weights_load_under_a_limit_of_64),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
