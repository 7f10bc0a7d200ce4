#include "plan_text.h"

#include <inttypes.h>
#include <string.h>

static void print_axes(const vg_plan *plan, FILE *stream) {
    const char *order = axis_order_of(plan);
    fprintf(stream, "axes      %c, %c, %c of the scan ", order[0], order[1], order[2]);
    if (plan->preprocessing.keep_orientation)
        fprintf(stream, "as it is stored\n");
    else
        fprintf(stream, "after its x, y, z are turned to %s\n", orientation_of(plan));
}

static void print_patch(const vg_plan *plan, FILE *stream) {
    const double *spacing = plan->preprocessing.spacing;
    fprintf(stream, "patch     %" PRId64 "x%" PRId64 "x%" PRId64 " voxels of ", plan->patch[0], plan->patch[1],
            plan->patch[2]);
    if (spacing[0] == 0 && spacing[1] > 0 && spacing[2] > 0)
        fprintf(stream, "%.4gx%.4g mm in each slice\n", spacing[1], spacing[2]);
    else if (spacing[0] > 0 || spacing[1] > 0 || spacing[2] > 0)
        fprintf(stream, "%.4gx%.4gx%.4g mm\n", spacing[0], spacing[1], spacing[2]);
    else
        fprintf(stream, "the scan's own size\n");
}

void print_intensities(const vg_plan *plan, FILE *stream) {
    static const char *const schemes[] = {
        [VG_NORMALIZE_Z_SCORE] = "scaled to mean 0 and variance 1 over each scan",
        [VG_NORMALIZE_NONZERO_Z_SCORE] =
            "scaled to mean 0 and variance 1 over each scan's voxels that are not 0",
        [VG_NORMALIZE_MIN_MAX] = "scaled to 0..1 by each scan's least and greatest",
        [VG_NORMALIZE_MASKED_Z_SCORE] =
            "scaled to mean 0 and variance 1 where any channel is not 0, holes included",
        [VG_NORMALIZE_NONE] = "as they are"};
    const vg_preprocessing *steps = &plan->preprocessing;
    int64_t described = 0;
    for (int64_t c = 0; c < plan->channels && c < VG_MAX_WINDOWS; c++) {
        const vg_intensity_window *window = &steps->windows[c];
        const bool has_window = window->low < window->high;
        described += has_window || steps->channel_normalizations[c];
        if (!has_window && steps->channel_normalizations[c])
            fprintf(stream, "values    of channel %" PRId64 " %s\n", c,
                    schemes[steps->channel_normalizations[c]]);
        if (!has_window) continue;
        fprintf(stream, "window    %g to %g in channel %" PRId64 ", ", window->low, window->high, c);
        if (window->deviation > 0)
            fprintf(stream, "then less %g and over %g\n", window->mean, window->deviation);
        else
            fprintf(stream, "scaled to -1..1\n");
    }
    if (described < plan->channels)
        fprintf(stream, "values    %s%s\n", described ? "of the other channels " : "",
                schemes[steps->keep_intensities ? VG_NORMALIZE_NONE : steps->normalization]);
}

void print_feeding(const vg_plan *plan, FILE *stream) {
    print_axes(plan, stream);
    print_patch(plan, stream);
    print_intensities(plan, stream);
    if (plan->preprocessing.crop) fprintf(stream, "cropping  to the voxels that are not 0, before all else\n");
    if (plan->preprocessing.convention == VG_CONVENTION_NNUNET)
        fprintf(stream,
                "order     nnU-Net's: crop to what is not 0, normalise, then resample by cubic splines\n");
}

static void print_flips(const vg_plan *plan, FILE *stream) {
    const char *order = axis_order_of(plan);
    char flips[4] = "";
    for (const char *letter = "xyz"; *letter; letter++)
        if (plan->augmentation.flips[strchr(order, *letter) - order]) flips[strlen(flips)] = *letter;
    fprintf(stream, "%s\n", *flips ? flips : "none");
}

static void print_training(const vg_plan *plan, FILE *stream) {
    if (plan->steps)
        fprintf(stream,
                "training  %" PRId64 " steps of batch %" PRId64 " at a peak rate of %g; flips: ", plan->steps,
                plan->batch, plan->learning_rate);
    else if (plan->preprocessing.convention == VG_CONVENTION_NNUNET)
        fprintf(stream, "flips     ");
    else
        return;
    print_flips(plan, stream);
}

void print_plan(const vg_plan *plan, FILE *stream) {
    if (plan->network == VG_NETWORK_IMPORTED)
        fprintf(stream, "network   imported");
    else if (plan->task)
        fprintf(stream, "network   ResNet of width %" PRId64 " with %" PRId64 " levels", plan->width,
                plan->levels);
    else if (plan->architecture)
        fprintf(stream, "network   %s U-Net of %" PRId64 " stages",
                plan->architecture->residual ? "residual" : "plain", plan->architecture->stage_count);
    else
        fprintf(stream, "network   U-Net of width %" PRId64 " with %" PRId64 " levels", plan->width,
                plan->levels);
    fprintf(stream, ", from %" PRId64 " channel(s) to ", plan->channels);
    if (plan->task == VG_TASK_REGRESSION)
        fprintf(stream, "a value for each scan");
    else
        fprintf(stream, plan->task ? "one of %" PRId64 " classes for each scan" : "%" PRId64 " classes",
                plan->classes);
    if (plan->sigmoid) fprintf(stream, " by %" PRId64 " sigmoid(s)", vg_plan_outputs(plan));
    if (plan->deep_supervision) fprintf(stream, ", deeply supervised");
    if (plan->lora_rank) fprintf(stream, ", with adapters of rank %" PRId64, plan->lora_rank);
    fprintf(stream, "\n");
    print_feeding(plan, stream);
    print_training(plan, stream);
}

void print_stages(const vg_plan *plan, FILE *stream) {
    const vg_unet_architecture *architecture = plan->architecture;
    for (int64_t i = 0; architecture && i < architecture->stage_count; i++) {
        const vg_unet_stage *stage = &architecture->stages[i];
        const int64_t *kernel = stage->kernel_size, *stride = stage->stride;
        fprintf(stream, "stage %-3d width %3d, kernel %dx%dx%d, stride %dx%dx%d, %d %s down", (int)i,
                (int)stage->width, (int)kernel[0], (int)kernel[1], (int)kernel[2], (int)stride[0],
                (int)stride[1], (int)stride[2], (int)stage->encoder_depth,
                architecture->residual ? "block(s)" : "convolution(s)");
        if (stage->decoder_depth) fprintf(stream, ", %d convolution(s) up", (int)stage->decoder_depth);
        fprintf(stream, "\n");
    }
}

int label_in(const vg_plan *plan, int64_t class_index) {
    return (int)(plan->label_values && class_index < plan->classes ? plan->label_values[class_index]
                                                                   : class_index);
}

void print_classes(const vg_plan *plan, FILE *stream) {
    if (plan->task == VG_TASK_REGRESSION)
        fprintf(stream, "value     the output times %.9g, plus %.9g\n", plan->target_deviation,
                plan->target_mean);
    for (int64_t c = plan->task ? 0 : 1; c < plan->classes; c++) {
        const char *name = plan->class_names ? plan->class_names[c] : NULL;
        if (name || plan->label_values)
            fprintf(stream, "class %-3d %s\n", label_in(plan, c), printable(name).text);
    }
    for (int64_t k = 0; k < plan->region_count; k++) {
        const vg_region *region = &plan->regions[k];
        fprintf(stream, "region    %s%s", printable(region->name).text, region->name ? ": " : "");
        for (int64_t i = 0; i < region->member_count; i++)
            fprintf(stream, "%s%d", i ? ", " : "label(s) ", label_in(plan, region->members[i]));
        fprintf(stream, "%soutput %d, painted as %d\n", region->member_count ? "; " : "", (int)k,
                label_in(plan, region->label));
    }
}
