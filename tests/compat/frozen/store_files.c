// store_files FOLDER: writes one small file of each format of version 1.0.0, for test_frozen to open in all
// later versions.
#include <sys/stat.h>

#include "tests/compat/frozen/storing.h"

#define TRAIN(out)                                                                                           \
    "voxgrad", "train", STORED("data.npz"), "--out", out, "--width", "2", "--levels", "2", "--steps", "300", \
        "--rate", "0.02", "--window", "-1,2"
#define FINETUNE(out)                                                                                    \
    "voxgrad", "finetune", STORED("model.safetensors"), STORED("data.npz"), "--out", out, "--rank", "1", \
        "--steps", "300"

static void store_tensors(void **state) {
    vg_context *ctx = *state;
    vg_tensor values = tensor_of(ctx, VG_F32, STORED_SHAPE, STORED_VALUES);
    const char *names[] = {"values"}, *metadata[] = {"key", "text", NULL};
    vg_npy_write(values, STORED("values.npy"));
    vg_nifti_write(values, STORED("values.nii.gz"), &stored_geometry);
    vg_safetensors_save(ctx, STORED("values.safetensors"), names, (vg_tensors){&values, 1},
                        &(vg_safetensors_options){.metadata = metadata});
    vg_gguf_save(ctx, STORED("values.gguf"), names, (vg_tensors){&values, 1},
                 &(vg_gguf_options){.metadata = metadata});
    vg_tensor labels = vg_randint(ctx, VG_U8, VG_SHAPE(10, 4, 6, 8), 0, 2);
    vg_tensor data[] = {vg_reshape(vg_cast(labels, VG_F32), VG_SHAPE(10, 1, 4, 6, 8)), labels};
    vg_npz_save(ctx, STORED("data.npz"), (const char *[]){"images", "labels"}, (vg_tensors){data, 2},
                &(vg_npz_options){.compressed = true});
}

static void store_small_model(void **state) {
    vg_context *ctx = *state;
    vg_tensor outputs[COUNT_OF(small_files)];
    vg_module *model = small_model(ctx);
    vg_lora_add(model, "*", &(vg_lora_options){.rank = 1, .alpha = 3});
    outputs[ADAPTER_FILE] = train_small(ctx, model, vg_sgd(ctx, vg_parameters(model), 0.1, NULL), 2);
    vg_lora_save(model, STORED(small_files[ADAPTER_FILE]), NULL);
    for (int file = SGD_FILE; file <= ADAM_FILE; file++) {
        model = small_model(ctx);
        vg_optimizer *optimizer;
        if (file == SGD_FILE) {
            optimizer = vg_sgd(ctx, vg_parameters(model), 0.2, &(vg_sgd_options){0.8, 0.1, .nesterov = true});
            vg_schedule_one_cycle(optimizer, 8, &(vg_one_cycle_options){0.5, 4, .final_divisor = 2});
        } else {
            optimizer = vg_adam(ctx, vg_parameters(model), 0.2, 0.1, &(vg_adam_options){0.5, 0.7, .eps = 0.1});
            vg_schedule_polynomial(optimizer, 8, 2,
                                   &(vg_decay_options){.warmup_steps = 3, .final_factor = 0.1});
        }
        vg_optimizer_set_group(optimizer, vg_select_parameters(model, "bias"),
                               &(vg_group_options){.rate_factor = 3, .weight_decay = VG_ZERO});
        train_small(ctx, model, optimizer, 2);
        vg_training_save(model, optimizer, 2, STORED(small_files[file]), NULL);
        outputs[file] = train_small(ctx, model, optimizer, LATER_STEPS);
    }
    vg_npz_save(ctx, STORED("outputs.npz"), small_files, (vg_tensors){outputs, COUNT_OF(outputs)}, NULL);
}

static void store_models(void **state) {
    vg_context *ctx = *state;
    expect_outcome(RUN(TRAIN(STORED("whole"))), 0, "class ", "");
    assert_int_equal(rename(STORED("whole/model.safetensors"), STORED("model.safetensors")), 0);
    expect_outcome(RUN(FINETUNE(STORED("whole")), "--overwrite"), 0, "class ", "");
    assert_int_equal(rename(STORED("whole/model.gguf"), STORED("tuned.gguf")), 0);
    expect_outcome(RUN("/bin/rm", "-r", STORED("whole")), 0, "", "");
    expect_outcome(RUN("voxgrad", "quantize", STORED("model.safetensors"), "--out", STORED("quantized.gguf")),
                   0, "weight ", "");
    stop_midway(STORED("training"), (const char *[]){TRAIN(STORED("training")), NULL});
    stop_midway(STORED("finetuning"), (const char *[]){FINETUNE(STORED("finetuning")), NULL});
    vg_tensor logits[COUNT_OF(stored_models)];
    for (int i = 0; i < COUNT_OF(logits); i++) logits[i] = logits_of(ctx, folder, stored_models[i]);
    vg_npz_save(ctx, STORED("logits.npz"), stored_models, (vg_tensors){logits, COUNT_OF(logits)}, NULL);
}

// The scan is larger than the patch, and needs turning and resampling both ways.
static void store_mask(void **state) {
    vg_context *ctx = *state;
    const vg_nifti_geometry turned = {.sform_code = 1, .sform = {{0, -0.7, 0.1}, {0, 0, 1.6}, {1.2, 0, 0}}};
    vg_tensor scan =
        vg_interpolate(vg_rand(ctx, VG_F32, VG_SHAPE(1, 1, 4, 6, 5), -1, 2),
                       &(vg_interpolate_options){.size = {11, 25, 14}, .mode = VG_INTERPOLATE_TRILINEAR});
    vg_nifti_write(vg_reshape(scan, VG_SHAPE(11, 25, 14)), STORED("scan.nii.gz"), &turned);
    expect_outcome(
        RUN("voxgrad", "predict", STORED("model.safetensors"), STORED("scan.nii.gz"), "--out", STORED("masks")),
        0, STORED("masks"), "");
}

int main(int argc, char **argv) {
    if (argc != 2 || mkdir(argv[1], 0777) != 0) {
        fputs("usage: store_files FOLDER, which must not exist yet\n", stderr);
        return 2;
    }
    folder = argv[1];
    const struct CMUnitTest steps[] = {CONTEXT_TEST(store_tensors), CONTEXT_TEST(store_small_model),
                                       CONTEXT_TEST(store_models), CONTEXT_TEST(store_mask)};
    return cmocka_run_group_tests(steps, NULL, NULL);
}
