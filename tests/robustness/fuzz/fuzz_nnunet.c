// An input is a dataset.json and a plans.json, beside a checkpoint that stays as it is. Whatever loads must
// also go into a stored plan and into a folder of its own, and load from that.
#include "tests/robustness/fuzz/harness.h"

void prepare(vg_context *ctx) {
    static const vg_unet_stage stages[] = {{1, {1, 1, 3}, .encoder_depth = 1, .decoder_depth = 1},
                                           {2, {1, 1, 1}, .encoder_depth = 1}};
    static const vg_unet_architecture architecture = {stages, .stage_count = 2};
    const vg_plan plan = {.channels = 1,
                          .classes = 2,
                          .patch = {2, 2, 4},
                          .preprocessing = {.spacing = {1, 2, 3}, .convention = VG_CONVENTION_NNUNET},
                          .network = VG_NETWORK_STAGED_UNET,
                          .architecture = &architecture};
    vg_module *model = vg_plan_model(ctx, &plan);
    vg_nnunet_save(model, &plan, "given", NULL);
    vg_module_destroy(model);
    // Without its indentation, the text is well within the longest input.
    bytes present = bytes_of_file("given/plans.json");
    size_t kept = 0;
    for (size_t i = 0; i < present.size; i++)
        if (present.data[i] > ' ') present.data[kept++] = present.data[i];
    present.size = kept;
    add_seed(NO_MODE, bytes_of_file("given/dataset.json"), present);
    add_seed(
        NO_MODE,
        bytes_of_text("\xEF\xBB\xBF{\"modality\":{\"0\":\"CT\"},\"regions_class_order\":[1,2],"
                      "\"labels\":{\"background\":0,\"whole\":[1,2],\"core\":\"2\",\"ignore\":3}}"),
        bytes_of_text("{\"image_reader_writer\":\"NibabelIO\",\"transpose_forward\":[1,0,2],"
                      "\"transpose_backward\":[1,0,2],\"foreground_intensity_properties_by_modality\":{\"0\":"
                      "{\"max\":NaN,\"mean\":1,\"std\":2,\"percentile_00_5\":-1,\"percentile_99_5\":3}},"
                      "\"configurations\":{\"3d_fullres\":{\"inherits_from\":\"a\"},\"a\":{"
                      "\"patch_size\":[2,2,4],\"spacing\":[1,1,1],\"use_mask_for_norm\":[false],"
                      "\"normalization_schemes\":[\"CTNormalization\"],"
                      "\"resampling_fn_data_kwargs\":{\"order\":3,\"force_separate_z\":null},"
                      "\"resampling_fn_probabilities_kwargs\":{\"order\":1,\"force_separate_z\":null},"
                      "\"UNet_class_name\":\"PlainConvUNet\",\"UNet_base_num_features\":1,"
                      "\"unet_max_num_features\":9,\"n_conv_per_stage_encoder\":[1,1],"
                      "\"n_conv_per_stage_decoder\":[1],\"conv_kernel_sizes\":[[1,1,3],1],"
                      "\"pool_op_kernel_sizes\":[1,[2,2,2]]}}}"));
}

// A context keeps every plan's names until it ends, so each input gets one of its own.
void try_input(vg_context *ctx, bytes input) {
    (void)ctx;
    static char text[VG_MAX_PLAN_BYTES];
    write_file("given/dataset.json", take_part(&input));
    write_file("given/plans.json", input);
    vg_context *own = open_small_context(64 << 20);
    vg_plan plan, again;
    vg_module *model = vg_plan_load(own, "given", &plan);
    if (check_outcome(own, model)) {
        require(vg_plan_to_json(own, &plan, text, sizeof text));
        require(vg_nnunet_save(model, &plan, "written", NULL) && vg_plan_load(own, "written", &again));
        require(vg_plan_outputs(&again) == vg_plan_outputs(&plan) && again.sigmoid == plan.sigmoid);
    }
    vg_context_destroy(own);
}
