#include "tests/support/nnunet_folder.h"

#include <string.h>

static const char plans[] =
    "{\"image_reader_writer\": \"SimpleITKIO\", \"label_manager\": \"LabelManager\",\n"
    " \"transpose_forward\": [1, 2, 0], \"transpose_backward\": [2, 0, 1],\n"
    " \"foreground_intensity_properties_per_channel\": {\"0\": {\"max\": Infinity, \"min\": -Infinity,\n"
    "   \"median\": NaN, \"mean\": 1.0, \"std\": 0.5, \"percentile_00_5\": -1.0, \"percentile_99_5\": 3.0}},\n"
    " \"configurations\": {\"3d_fullres\": {\"inherits_from\": \"base\", \"patch_size\": [8, 4, 4]},\n"
    "  \"base\": {\"preprocessor_name\": \"DefaultPreprocessor\", \"patch_size\": [64, 64, 64],\n"
    "   \"spacing\": [1.0, 0.5, 2.0],\n"
    "   \"normalization_schemes\": [\"CTNormalization\"], \"use_mask_for_norm\": [false],\n"
    "   \"resampling_fn_data\": \"resample_data_or_seg_to_shape\",\n"
    "   \"resampling_fn_data_kwargs\": {\"is_seg\": false, \"order\": 3, \"order_z\": 0,\n"
    "     \"force_separate_z\": null},\n"
    "   \"resampling_fn_probabilities\": \"resample_data_or_seg_to_shape\",\n"
    "   \"resampling_fn_probabilities_kwargs\": {\"is_seg\": false, \"order\": 1, \"order_z\": 0,\n"
    "     \"force_separate_z\": null},\n"
    "   \"architecture\": {\n"
    "    \"network_class_name\": \"dynamic_network_architectures.architectures.unet.PlainConvUNet\",\n"
    "    \"arch_kwargs\": {\"n_stages\": 3, \"features_per_stage\": [4, 8, 10],\n"
    "     \"kernel_sizes\": [[3, 3, 1], [3, 3, 3], [1, 1, 1]],\n"
    "     \"strides\": [[1, 1, 1], [2, 2, 1], [2, 1, 2]],\n"
    "     \"n_conv_per_stage\": [2, 1, 1], \"n_conv_per_stage_decoder\": [1, 2],\n"
    "     \"conv_op\": \"torch.nn.modules.conv.Conv3d\", \"conv_bias\": true,\n"
    "     \"norm_op\": \"torch.nn.modules.instancenorm.InstanceNorm3d\",\n"
    "     \"norm_op_kwargs\": {\"eps\": 1e-05, \"affine\": true},\n"
    "     \"dropout_op\": null, \"dropout_op_kwargs\": null,\n"
    "     \"nonlin\": \"torch.nn.LeakyReLU\", \"nonlin_kwargs\": {\"inplace\": true}}}}}}\n";

static const char dataset[] =
    "\xEF\xBB\xBF{\"channel_names\": {\"0\": \"CT\"}, \"regions_class_order\": [1, 2],\n"
    " \"labels\": {\"background\": 0, \"whole\": [1, 2], \"core\": 2, \"ignore\": 3}}\n";

vg_plan tiny_nnunet_plan(void) {
    static const vg_unet_stage stages[] = {{4, {3, 3, 1}, {1, 1, 1}, .encoder_depth = 2, .decoder_depth = 2},
                                           {8, {3, 3, 3}, {2, 2, 1}, .encoder_depth = 1, .decoder_depth = 1},
                                           {10, {1, 1, 1}, {2, 1, 2}, .encoder_depth = 1}};
    static const vg_unet_architecture architecture = {stages, .stage_count = 3};
    static const char *const names[] = {"background", NULL, "core"};
    static const int64_t members[] = {1, 2};
    static const vg_region regions[] = {{"whole", 1, members, .member_count = 2},
                                        {"core", 2, members + 1, .member_count = 1}};
    return (vg_plan){.channels = 1,
                     .classes = 3,
                     .width = 4,
                     .patch = {8, 4, 4},
                     .preprocessing = {.keep_orientation = true,
                                       .spacing = {1, 0.5, 2},
                                       .windows = {{-1, 3, 1, 0.5}},
                                       .axis_order = "yxz",
                                       .convention = VG_CONVENTION_NNUNET},
                     .augmentation.flips = {true, false, true},
                     .network = VG_NETWORK_STAGED_UNET,
                     .architecture = &architecture,
                     .class_names = names,
                     .sigmoid = true,
                     .regions = regions,
                     .region_count = 2};
}

static test_path file_in(const char *folder, const char *name) {
    char path[256];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return scratch_path(path);
}

static void write_whole(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

vg_module *make_nnunet_folder(vg_context *ctx, const char *name) {
    const vg_plan plan = tiny_nnunet_plan();
    vg_seed(ctx, 0);
    vg_module *model = vg_plan_model(ctx, &plan);
    remove(file_in(name, "plans.json").text);
    remove(file_in(name, "dataset.json").text);
    vg_nnunet_save(model, &plan, scratch_path(name).text, NULL);
    expect_ok(ctx);
    write_whole(file_in(name, "plans.json").text, plans);
    write_whole(file_in(name, "dataset.json").text, dataset);
    return model;
}

void edit_text(const char *path, const char *from, const char *to) {
    static char text[1 << 13], edited[1 << 14];
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    const char *at = strstr(text, from);
    if (!at) {
        fail_msg("%s is not in %s", from, path);
        return;
    }
    snprintf(edited, sizeof edited, "%.*s%s%s", (int)(at - text), text, to, at + strlen(from));
    write_whole(path, edited);
}
