// Reading and writing the results folders of nnU-Net.
#include <string.h>
#include <sys/stat.h>

#include "io/pytorch/writer.h"
#include "tests/support/files.h"
#include "tests/support/nnunet_folder.h"

#define AT(name) scratch_path(name).text
#define PLANS "tiny/plans.json"
#define DATASET "tiny/dataset.json"
#define CHECKPOINT "tiny/fold_0/checkpoint_final.pth"

static void expect_same_plan(vg_context *ctx, const vg_plan *actual, const vg_plan *expected) {
    char found[VG_PLAN_BYTES], wanted[VG_PLAN_BYTES];
    vg_plan_to_json(ctx, actual, found, sizeof found);
    vg_plan_to_json(ctx, expected, wanted, sizeof wanted);
    expect_ok(ctx);
    assert_string_equal(found, wanted);
}

static void expect_same_logits(vg_context *ctx, const vg_plan *plan, vg_module *actual, vg_module *expected) {
    vg_tensor x =
        vg_randn(ctx, VG_F32, VG_SHAPE(1, plan->channels, plan->patch[0], plan->patch[1], plan->patch[2]));
    const double difference = relative_rms(vg_forward(actual, x), vg_forward(expected, x));
    expect_ok(ctx);
    assert_true(difference < 1e-4);
}

static vg_plan loaded_plan(vg_context *ctx) {
    vg_plan plan;
    vg_module_destroy(vg_plan_load(ctx, AT("tiny"), &plan));
    expect_ok(ctx);
    return plan;
}

// ---- Reading ----

static void a_folder_gives_its_plan_and_its_weights(void **state) {
    vg_context *ctx = *state;
    vg_module *model = make_nnunet_folder(ctx, "tiny");
    vg_plan plan, expected = tiny_nnunet_plan();
    expect_same_logits(ctx, &expected, vg_nnunet_load(ctx, AT("tiny"), 0, &plan, NULL), model);
    expect_same_plan(ctx, &plan, &expected);
    const vg_plan again = loaded_plan(ctx);
    assert_true(again.architecture == plan.architecture && again.regions == plan.regions &&
                again.class_names == plan.class_names);
}

static void the_older_form_gives_the_same_plan(void **state) {
    vg_context *ctx = *state;
    make_nnunet_folder(ctx, "tiny");
    edit_text(
        AT(PLANS), "\"architecture\"",
        "\"UNet_class_name\": \"PlainConvUNet\", \"UNet_base_num_features\": 4, \"unet_max_num_features\": 10,"
        "\"n_conv_per_stage_encoder\": [2, 1, 1], \"n_conv_per_stage_decoder\": [1, 2],"
        "\"conv_kernel_sizes\": [[3, 3, 1], 3, [1, 1, 1]],"
        "\"pool_op_kernel_sizes\": [[1, 1, 1], [2, 2, 1], [2, 1, 2]], \"unused\"");
    edit_text(AT(PLANS), "_per_channel", "_by_modality");
    edit_text(AT(DATASET), "channel_names", "modality");
    const vg_plan plan = loaded_plan(ctx), expected = tiny_nnunet_plan();
    expect_same_plan(ctx, &plan, &expected);
    edit_text(AT(PLANS), "\"PlainConvUNet", "\"Other");
    assert_null(vg_plan_load(ctx, AT("tiny"), NULL));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "its network is \"Other\"");
}

static vg_plan plan_after(vg_context *ctx, const char *file, const char *from, const char *to) {
    edit_text(AT(file), from, to);
    return loaded_plan(ctx);
}

static void each_supported_name_reaches_the_plan(void **state) {
    vg_context *ctx = *state;
    make_nnunet_folder(ctx, "tiny");
    vg_preprocessing steps = plan_after(ctx, PLANS, "\"std\": 0.5", "\"std\": 0").preprocessing;
    assert_true(steps.windows[0].deviation == 1e-8);
    steps = plan_after(ctx, PLANS, "CTNorm", "RGBTo01Norm").preprocessing;
    assert_true(steps.windows[0].high == 255 && steps.windows[0].deviation == 255);
    steps = plan_after(ctx, PLANS, "RGBTo01Norm", "RescaleTo01Norm").preprocessing;
    assert_true(steps.channel_normalizations[0] == VG_NORMALIZE_MIN_MAX && steps.windows[0].high == 0);
    steps = plan_after(ctx, PLANS, "RescaleTo01Norm", "ZScoreNorm").preprocessing;
    assert_true(steps.channel_normalizations[0] == 0 && steps.normalization == VG_NORMALIZE_Z_SCORE);
    steps = plan_after(ctx, PLANS, "[false]", "[true]").preprocessing;
    assert_int_equal(steps.channel_normalizations[0], VG_NORMALIZE_MASKED_Z_SCORE);
    steps = plan_after(ctx, PLANS, "ZScoreNorm", "NoNorm").preprocessing;
    assert_int_equal(steps.channel_normalizations[0], VG_NORMALIZE_NONE);
    steps = plan_after(ctx, PLANS, "SimpleITKIO", "NibabelIOWithReorient").preprocessing;
    assert_true(!steps.keep_orientation && strcmp(steps.orientation, "RAS") == 0);
    assert_true(plan_after(ctx, PLANS, "1e-05", "0.5").architecture->eps == 0.5);
    assert_true(plan_after(ctx, PLANS, "LeakyReLU", "ReLU").architecture->negative_slope == VG_ZERO);
    const vg_plan plan = plan_after(ctx, DATASET, "\"whole\": [1, 2], \"core\": 2, \"ignore\": 3",
                                    "\"NaN\": [1], \"ignore\": 2");
    assert_true(plan.classes == 2 && !plan.sigmoid && plan.region_count == 0);
    assert_string_equal(plan.class_names[1], "NaN");
}

typedef struct refusal {
    const char *file, *from, *to;
    vg_status status;
    const char *message;
} refusal;

static const refusal refusals[] = {
    {PLANS, "\"spacing\"", "\"previous_stage\": \"3d_lowres\", \"spacing\"", VG_ERROR_UNSUPPORTED,
     "cascade on the masks of \"3d_lowres\""},
    {PLANS, "PlainConvUNet", "ResidualUNet", VG_ERROR_UNSUPPORTED, "unet.ResidualUNet"},
    {PLANS, "dynamic_network_architectures", "mine", VG_ERROR_UNSUPPORTED, "mine.architectures"},
    {PLANS, "InstanceNorm3d", "BatchNorm3d", VG_ERROR_UNSUPPORTED, "BatchNorm3d"},
    {PLANS, "Conv3d", "Conv2d", VG_ERROR_UNSUPPORTED, "conv.Conv2d"},
    {PLANS, "LeakyReLU", "GELU", VG_ERROR_UNSUPPORTED, "torch.nn.GELU"},
    {PLANS, "\"dropout_op\": null", "\"dropout_op\": \"mine.Noise\"", VG_ERROR_UNSUPPORTED, "mine.Noise"},
    {PLANS, "\"affine\": true", "\"affine\": false", VG_ERROR_UNSUPPORTED, "affine"},
    {PLANS, "\"affine\"", "\"track_running_stats\": true, \"affine\"", VG_ERROR_UNSUPPORTED,
     "track_running_stats"},
    {PLANS, "\"n_stages\"", "\"nonlin_first\": true, \"n_stages\"", VG_ERROR_UNSUPPORTED, "nonlin_first"},
    {PLANS, "\"n_stages\": 3", "\"n_stages\": 13", VG_ERROR_UNSUPPORTED, "13 stages"},
    {PLANS, "\"n_stages\": 3", "\"n_stages\": 2", VG_ERROR_FORMAT, "kernel_sizes"},
    {PLANS, "[4, 8, 10]", "[4, 8]", VG_ERROR_FORMAT, "features_per_stage"},
    {PLANS, "[[3, 3, 1]", "[[3, 0, 1]", VG_ERROR_ARGUMENT, "kernel_size"},
    {PLANS, "\"architecture\"", "\"other\"", VG_ERROR_FORMAT, "neither \"architecture\" nor"},
    {PLANS, "CTNormalization", "MyNormalization", VG_ERROR_UNSUPPORTED, "MyNormalization"},
    {PLANS, "DefaultPreprocessor", "MyPreprocessor", VG_ERROR_UNSUPPORTED, "MyPreprocessor"},
    {PLANS, "LabelManager", "MyManager", VG_ERROR_UNSUPPORTED, "MyManager"},
    {PLANS, "SimpleITKIO", "Tiff3DIO", VG_ERROR_UNSUPPORTED, "Tiff3DIO"},
    {PLANS, "resample_data_or_seg_to_shape", "resample_torch_fornnunet", VG_ERROR_UNSUPPORTED,
     "resample_torch_fornnunet"},
    {PLANS, "\"order\": 3", "\"order\": 1", VG_ERROR_UNSUPPORTED, "\"order\" in its resampling_fn_data_kwargs"},
    {PLANS, "\"order\": 1,", "", VG_ERROR_UNSUPPORTED, "\"order\" in its resampling_fn_probabilities_kwargs"},
    {PLANS, "_z\": null", "_z\": false", VG_ERROR_UNSUPPORTED, "\"force_separate_z\""},
    {PLANS, "\"inherits_from\": \"base\"", "\"inherits_from\": \"gone\"", VG_ERROR_FORMAT,
     "no configuration \"gone\", but 3d_fullres, base"},
    {PLANS, "\"spacing\"", "\"inherits_from\": \"3d_fullres\", \"spacing\"", VG_ERROR_FORMAT, "circle"},
    {PLANS, "[1.0, 0.5, 2.0]", "[1.0, NaN, 2.0]", VG_ERROR_FORMAT, "positive numbers"},
    {PLANS, "[8, 4, 4]", "[6, 4, 4]", VG_ERROR_ARGUMENT, "multiples of 4x2x2"},
    {PLANS, "[2, 0, 1]", "[1, 2, 0]", VG_ERROR_FORMAT, "its inverse"},
    {PLANS, "\"mean\": 1.0", "\"mean\": NaN", VG_ERROR_FORMAT, "\"mean\" is missing or not finite"},
    {PLANS, "3.0}", "-1.0}", VG_ERROR_UNSUPPORTED, "no range"},
    {PLANS, "}}}}}}", "}}}}}", VG_ERROR_FORMAT, "plans.json: it is malformed"},
    {PLANS, "[4, 8, 10]", "[4, 8, 11]", VG_ERROR_FORMAT, "is [10,8,1,1,1], not [11,8,1,1,1]"},
    {PLANS, "[4, 8, 10]", "[4, 4096, 4096]", VG_ERROR_FORMAT, "cannot hold"},
    {PLANS, "[2, 1, 1]", "[2, 1, 2]", VG_ERROR_FORMAT, "\"encoder.stages.2.0.convs.1.conv.weight\" is missing"},
    {PLANS, "[2, 1, 1]", "[1, 1, 1]", VG_ERROR_FORMAT, "\"encoder.stages.0.0.convs.1.conv.weight\" is extra"},
    {DATASET, "\"CT\"", "\"CT\", \"1\": \"MRI\"", VG_ERROR_FORMAT, "cover the 2 channel(s)"},
    {DATASET, "channel_names", "channels", VG_ERROR_FORMAT, "no \"channel_names\""},
    {DATASET, "\"core\": 2", "\"core\": 256", VG_ERROR_UNSUPPORTED, "it has the label 256"},
    {DATASET, "[1, 2]", "[1]", VG_ERROR_FORMAT, "\"regions_class_order\" must list as many"},
    {DATASET, "\"whole\": [1, 2], ", "", VG_ERROR_FORMAT, "consecutive, but skip 1"},
    {DATASET, "\"labels\"", "\"names\"", VG_ERROR_FORMAT, "at least one class"}};

static void what_would_be_misread_is_refused_by_name(void **state) {
    vg_context *ctx = *state;
    for (const refusal *at = refusals; at < refusals + COUNT_OF(refusals); at++) {
        vg_module_destroy(make_nnunet_folder(ctx, "tiny"));
        edit_text(AT(at->file), at->from, at->to);
        if (vg_plan_load(ctx, AT("tiny"), NULL)) fail_msg("%s is taken", at->to);
        expect_error(ctx, at->status, at->message);
    }
}

// With the model's own names alone, and none of their aliases.
static void write_checkpoint(vg_context *ctx, vg_module *model, const char *trainer, int64_t mirrored) {
    const vg_tensors parameters = vg_parameters(model);
    const test_path path = scratch_path(CHECKPOINT);
    vg_pytorch_writer writer;
    vg_pytorch_begin(&writer, &(vg_file){ctx, "test", path.text}, parameters.count);
    vg_pickle_begin_dict(&writer);
    vg_pickle_text(&writer, "network_weights");
    vg_pickle_begin_dict(&writer);
    for (int64_t i = 0; i < parameters.count; i++) {
        vg_pickle_text(&writer, vg_parameter_name(model, i));
        vg_pickle_tensor(&writer, vg_pytorch_add_storage(&writer, parameters.items[i]),
                         vg_shape_of(parameters.items[i]));
    }
    vg_pickle_end_dict(&writer);
    vg_pickle_text(&writer, "init_args");
    vg_pickle_begin_dict(&writer);
    vg_pickle_text(&writer, "configuration");
    vg_pickle_text(&writer, "3d_fullres");
    vg_pickle_end_dict(&writer);
    vg_pickle_text(&writer, trainer ? "trainer_name" : "name");
    vg_pickle_text(&writer, trainer ? trainer : "");
    vg_pickle_text(&writer, "inference_allowed_mirroring_axes");
    vg_pickle_integers(&writer, &mirrored, 1);
    vg_pickle_end_dict(&writer);
    assert_true(vg_pytorch_end(&writer));
}

static void any_trainer_is_taken_unless_it_builds_another_network(void **state) {
    vg_context *ctx = *state;
    vg_module *model = make_nnunet_folder(ctx, "tiny");
    write_checkpoint(ctx, model, "MyTrainer_4000epochs", 1);
    assert_memory_equal(loaded_plan(ctx).augmentation.flips, ((bool[]){false, true, false}), 3);
    static const char *const others[] = {"nnUNetTrainerBN", "nnUNet_Primus_M_Trainer"};
    for (int i = 0; i < COUNT_OF(others); i++) {
        write_checkpoint(ctx, model, others[i], 1);
        assert_null(vg_plan_load(ctx, AT("tiny"), NULL));
        expect_error(ctx, VG_ERROR_UNSUPPORTED, others[i]);
    }
    write_checkpoint(ctx, model, NULL, 1);
    assert_null(vg_plan_load(ctx, AT("tiny"), NULL));
    expect_error(ctx, VG_ERROR_FORMAT, "no checkpoint of nnU-Net v2");
    write_checkpoint(ctx, model, "nnUNetTrainer", 3);
    assert_null(vg_plan_load(ctx, AT("tiny"), NULL));
    expect_error(ctx, VG_ERROR_FORMAT, "inference_allowed_mirroring_axes");
}

// ---- Folds and paths ----

static vg_module *save_fold(vg_context *ctx, const char *folder, const char *fold, const char *checkpoint) {
    const vg_plan plan = tiny_nnunet_plan();
    vg_module *model = vg_plan_model(ctx, &plan);
    vg_nnunet_save(model, &plan, AT(folder), &(vg_nnunet_options){.folds = fold, .checkpoint = checkpoint});
    expect_ok(ctx);
    return model;
}

// `ending` is that of the last checkpoint's path.
static void expect_folds(vg_context *ctx, const char *name, vg_nnunet_options options, int64_t count,
                         const char *ending) {
    char path[1024];
    assert_true(vg_is_nnunet_folder(AT(name)));
    assert_int_equal(vg_nnunet_fold_count(ctx, AT(name), &options), count);
    assert_true(vg_nnunet_checkpoint_path(ctx, AT(name), count - 1, path, sizeof path, &options));
    assert_string_equal(path + strlen(path) - strlen(ending), ending);
}

static void expect_no_folds(vg_context *ctx, const char *name, vg_nnunet_options options, vg_status status,
                            const char *message) {
    assert_int_equal(vg_nnunet_fold_count(ctx, AT(name), &options), 0);
    expect_error(ctx, status, message);
}

static void folds_are_chosen_by_the_options_or_the_path(void **state) {
    vg_context *ctx = *state;
    const vg_nnunet_options usual = {0};
    save_fold(ctx, "folds", "3", "checkpoint_best.pth");
    expect_no_folds(ctx, "folds", usual, VG_ERROR_IO, "none of fold_3 has checkpoint_final.pth");
    save_fold(ctx, "folds", "all", NULL);
    expect_folds(ctx, "folds", usual, 1, "fold_all/checkpoint_final.pth");
    save_fold(ctx, "folds", "2", NULL);
    vg_module *tenth = save_fold(ctx, "folds", "10", NULL);
    vg_plan plan;
    expect_same_logits(ctx, &plan, vg_nnunet_load(ctx, AT("folds"), 1, &plan, NULL), tenth);
    expect_folds(ctx, "folds/", usual, 2, "folds/fold_10/checkpoint_final.pth");
    expect_folds(ctx, "folds", (vg_nnunet_options){.folds = "10,all,2"}, 3, "fold_2/checkpoint_final.pth");
    expect_folds(ctx, "folds", (vg_nnunet_options){.checkpoint = "checkpoint_best.pth"}, 1,
                 "fold_3/checkpoint_best.pth");
    expect_folds(ctx, "folds/fold_2/", usual, 1, "fold_2/checkpoint_final.pth");
    expect_folds(ctx, "folds/fold_2/.", usual, 1, "fold_2/checkpoint_final.pth");
    expect_folds(ctx, "folds/fold_3/checkpoint_best.pth", usual, 1, "fold_3/checkpoint_best.pth");
    expect_no_folds(ctx, "folds", (vg_nnunet_options){.folds = "2,3"}, VG_ERROR_IO,
                    "fold_3/checkpoint_final.pth is missing");
    expect_no_folds(ctx, "folds/fold_2", (vg_nnunet_options){.folds = "10"}, VG_ERROR_ARGUMENT,
                    "it is one fold");
    expect_no_folds(ctx, "folds/fold_3/checkpoint_best.pth", (vg_nnunet_options){.checkpoint = "a.pth"},
                    VG_ERROR_ARGUMENT, "it is one checkpoint");
    expect_no_folds(ctx, "folds", (vg_nnunet_options){.checkpoint = "../a.pth"}, VG_ERROR_ARGUMENT,
                    "the name of a file");
    static const char *const malformed[] = {"", "2,2", "2,", "-1", "2 10", "99999999999"};
    for (int i = 0; i < COUNT_OF(malformed); i++)
        expect_no_folds(ctx, "folds", (vg_nnunet_options){.folds = malformed[i]}, VG_ERROR_ARGUMENT,
                        "different numbers");
    assert_null(vg_nnunet_load(ctx, AT("folds"), 2, NULL, NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "index");
    assert_null(vg_plan_load(ctx, AT("folds"), NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "it has 2 folds; name the folder of one");
}

static void a_folder_above_stands_for_its_only_model(void **state) {
    vg_context *ctx = *state;
    const vg_nnunet_options usual = {0};
    save_fold(ctx, "results/Dataset001_A/first", NULL, NULL);
    expect_folds(ctx, "results", usual, 1, "Dataset001_A/first/fold_0/checkpoint_final.pth");
    save_fold(ctx, "results/Dataset001_A/second", NULL, NULL);
    expect_no_folds(ctx, "results/Dataset001_A", usual, VG_ERROR_ARGUMENT,
                    "it holds 2 models; name one of them");
    assert_int_equal(mkdir(AT("results/Dataset001_A/imagesTr"), 0700), 0);
    assert_false(vg_is_nnunet_folder(AT("results/Dataset001_A")) || vg_is_nnunet_folder(NULL));
    expect_no_folds(ctx, "results/Dataset001_A", usual, VG_ERROR_IO, "no results folder");
    expect_no_folds(ctx, "absent", usual, VG_ERROR_IO, "cannot open");
    assert_int_equal(remove(AT("results/Dataset001_A/first/dataset.json")), 0);
    assert_null(vg_plan_load(ctx, AT("results/Dataset001_A/first"), NULL));
    expect_error(ctx, VG_ERROR_IO, "dataset.json: it is missing");
    assert_int_equal(
        rename(AT("results/Dataset001_A/first/plans.json"), AT("results/Dataset001_A/first/plans.pkl")), 0);
    assert_null(vg_plan_load(ctx, AT("results/Dataset001_A/first"), NULL));
    expect_error(ctx, VG_ERROR_UNSUPPORTED, "nnU-Net v1");
}

// ---- Writing ----

static vg_plan written_back(vg_context *ctx, vg_module *model, const vg_plan *plan, const char *folder) {
    vg_plan loaded;
    vg_nnunet_save(model, plan, AT(folder), NULL);
    expect_same_logits(ctx, plan, vg_plan_load(ctx, AT(folder), &loaded), model);
    return loaded;
}

static void a_2d_residual_network_is_written_with_four_axes_and_every_alias(void **state) {
    vg_context *ctx = *state;
    const vg_unet_stage stages[] = {{.width = 2, .kernel_size = {1, 3, 3}},
                                    {3, {1, 3, 3}, .stride = {1, 2, 2}}};
    vg_plan plan = {
        .channels = 3,
        .classes = 2,
        .width = 2,
        .patch = {1, 4, 6},
        .preprocessing = {.spacing = {0, 1, 2},
                          .convention = VG_CONVENTION_NNUNET,
                          .channel_normalizations = {VG_NORMALIZE_MASKED_Z_SCORE, VG_NORMALIZE_NONE}},
        .augmentation.flips = {false, true, false},
        .network = VG_NETWORK_STAGED_UNET,
        .class_names = (const char *[]){"background", "liver"},
        .architecture = &(vg_unet_architecture){stages, 2, .residual = true, .negative_slope = 0.3}};
    vg_module *model = vg_plan_model(ctx, &plan);
    vg_plan loaded = written_back(ctx, model, &plan, "flat");
    expect_same_plan(ctx, &loaded, &plan);
    vg_pytorch *file = vg_pytorch_open(ctx, AT("flat/fold_0/checkpoint_final.pth"));
    vg_tensor alias =
        vg_pytorch_read(file, "network_weights.decoder.encoder.stages.1.blocks.0.skip.1.all_modules.0.weight");
    expect_identical(alias, vg_reshape(vg_parameter(model, "encoder.stages.1.blocks.0.skip.1.conv.weight"),
                                       VG_SHAPE(3, 2, 1, 1)));
    assert_true(vg_pytorch_has(file, "network_weights.decoder.stages.0.convs.1.all_modules.1.bias"));
    loaded.patch[0] = 2;
    assert_false(vg_plan_refit(model, &loaded));
    expect_error(ctx, VG_ERROR_ARGUMENT, "a 2d network needs a patch of one slice");
}

static void adapters_and_q4k_are_written_as_plain_weights(void **state) {
    vg_context *ctx = *state;
    const vg_plan plan = tiny_nnunet_plan();
    vg_module *model = vg_plan_model(ctx, &plan);
    vg_module_quantize(model, "encoder.stages.1", NULL);
    vg_lora_add(model, vg_plan_body(&plan), &(vg_lora_options){.rank = 1});
    vg_write(vg_parameter(model, "encoder.stages.0.0.convs.1.conv.lora_B"), VG_F64, VALUES(1, -2, 3, 1));
    written_back(ctx, model, &plan, "tuned");
    assert_int_equal(vg_dtype_of(vg_parameter(model, "encoder.stages.1.0.convs.0.conv.weight")), VG_Q4_K);
    assert_true(vg_lora_remove(model));
}

static void plain_sigmoids_and_clashing_names_keep_their_outputs(void **state) {
    vg_context *ctx = *state;
    vg_plan plan = tiny_nnunet_plan();
    plan.region_count = 0;
    plan.classes = 5;
    plan.class_names = (const char *[]){"air", "label_2", "ignore", "background", NULL};
    const vg_plan loaded = written_back(ctx, vg_plan_model(ctx, &plan), &plan, "sigmoids");
    static const char *const names[] = {"label_2", "label_2_2", "label_3", "label_4"};
    assert_int_equal(loaded.region_count, 4);
    for (int k = 0; k < 4; k++) {
        assert_string_equal(loaded.regions[k].name, names[k]);
        assert_true(loaded.regions[k].label == k + 1 && loaded.regions[k].member_count == 1);
    }
}

static void what_nnunet_would_misread_is_not_written(void **state) {
    vg_context *ctx = *state;
    static const char *const messages[] = {"would not preprocess", "not to LPS", "axis 1 has none",
                                           "normalization of channel 0", "region 0 is the background"};
    vg_plan plans[COUNT_OF(messages)], plan = tiny_nnunet_plan();
    for (int i = 0; i < COUNT_OF(plans); i++) plans[i] = plan;
    plans[0].preprocessing.convention = VG_CONVENTION_VOXGRAD;
    plans[1].preprocessing.keep_orientation = false;
    memcpy(plans[1].preprocessing.orientation, "LPS", 4);
    plans[2].preprocessing.spacing[1] = 0;
    plans[3].preprocessing.windows[0] = (vg_intensity_window){0};
    plans[3].preprocessing.normalization = VG_NORMALIZE_NONZERO_Z_SCORE;
    plans[4].regions = (vg_region[]){{.label = 0}, {.label = 1}};
    vg_module *model = make_nnunet_folder(ctx, "kept");
    for (int i = 0; i < COUNT_OF(plans); i++) {
        assert_false(vg_nnunet_save(model, &plans[i], AT("unwritten"), NULL));
        expect_error(ctx, VG_ERROR_UNSUPPORTED, messages[i]);
    }
    assert_false(vg_nnunet_save(model, &plan, AT("unwritten"), &(vg_nnunet_options){.folds = "0,1"}));
    expect_error(ctx, VG_ERROR_ARGUMENT, "one fold");
    assert_false(vg_nnunet_save(vg_unet(ctx, 1, 2, NULL), &plan, AT("unwritten"), NULL));
    expect_error(ctx, VG_ERROR_ARGUMENT, "not the staged U-Net");
    assert_int_not_equal(stat(AT("unwritten"), &(struct stat){0}), 0);
    assert_false(vg_nnunet_save(model, &plan, AT("kept"), &(vg_nnunet_options){.folds = "1"}));
    expect_error(ctx, VG_ERROR_IO, "which describes fold_0/checkpoint_final.pth");
    assert_int_equal(remove(AT("kept/fold_0/checkpoint_final.pth")), 0);
    assert_false(vg_nnunet_save(model, &plan, AT("kept"), NULL));
    expect_error(ctx, VG_ERROR_IO, "would change", "dataset.json");
}

// ---- A folder that nnU-Net has trained ----

static void a_real_folder_gives_its_masks_also_when_written_back(void **state) {
    vg_context *ctx = *state;
    const test_path folder = shared_path("models/nnunet-thick/model");
    vg_plan plan, loaded;
    vg_nnunet_save(vg_plan_load(ctx, folder.text, &plan), &plan, AT("real"), NULL);
    vg_module *model = vg_plan_load(ctx, AT("real"), &loaded);
    expect_same_plan(ctx, &loaded, &plan);
    vg_dataset *scans = vg_dataset_open(ctx, shared_path("models/nnunet-thick/scans").text,
                                        &(vg_dataset_options){.unlabelled = true});
    const vg_scan scan = vg_dataset_read(ctx, scans, 0);
    const vg_predict_options options = vg_plan_prediction(&loaded);
    vg_tensor mask = vg_predict(model, scan.image, &scan.geometry, &options);
    vg_tensor theirs =
        vg_nifti_read(ctx, shared_path("models/nnunet-thick/masks/case60.nii.gz").text, NULL, NULL);
    vg_class_score scores[3];
    assert_true(vg_score_mask(mask, vg_reshape(theirs, vg_shape_of(mask)), 3, scores, NULL));
    assert_true(scores[1].dice >= 0.998 && scores[2].dice >= 0.998);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_folder_gives_its_plan_and_its_weights),
        CONTEXT_TEST(the_older_form_gives_the_same_plan),
        CONTEXT_TEST(each_supported_name_reaches_the_plan),
        CONTEXT_TEST(what_would_be_misread_is_refused_by_name),
        CONTEXT_TEST(any_trainer_is_taken_unless_it_builds_another_network),
        CONTEXT_TEST(folds_are_chosen_by_the_options_or_the_path),
        CONTEXT_TEST(a_folder_above_stands_for_its_only_model),
        CONTEXT_TEST(a_2d_residual_network_is_written_with_four_axes_and_every_alias),
        CONTEXT_TEST(adapters_and_q4k_are_written_as_plain_weights),
        CONTEXT_TEST(plain_sigmoids_and_clashing_names_keep_their_outputs),
        CONTEXT_TEST(what_nnunet_would_misread_is_not_written),
        CONTEXT_TEST(a_real_folder_gives_its_masks_also_when_written_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
