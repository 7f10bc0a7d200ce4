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
    if (spacing[0] > 0 || spacing[1] > 0 || spacing[2] > 0)
        fprintf(stream, "%.4gx%.4gx%.4g mm\n", spacing[0], spacing[1], spacing[2]);
    else
        fprintf(stream, "the scan's own size\n");
}

static void print_intensities(const vg_plan *plan, FILE *stream) {
    static const char *const schemes[] = {
        [VG_NORMALIZE_Z_SCORE] = "scaled to mean 0 and variance 1 over each scan",
        [VG_NORMALIZE_NONZERO_Z_SCORE] =
            "scaled to mean 0 and variance 1 over each scan's voxels that are not 0",
        [VG_NORMALIZE_MIN_MAX] = "scaled to 0..1 by each scan's least and greatest"};
    const vg_preprocessing *steps = &plan->preprocessing;
    int64_t windows = 0;
    for (int64_t c = 0; c < plan->channels && c < VG_MAX_WINDOWS; c++) {
        const vg_intensity_window *window = &steps->windows[c];
        if (window->low >= window->high) continue;
        windows++;
        fprintf(stream, "window    %g to %g in channel %" PRId64 ", ", window->low, window->high, c);
        if (window->deviation > 0)
            fprintf(stream, "then less %g and over %g\n", window->mean, window->deviation);
        else
            fprintf(stream, "scaled to -1..1\n");
    }
    if (windows < plan->channels)
        fprintf(stream, "values    %s%s\n", windows ? "of the other channels " : "",
                steps->keep_intensities ? "as they are" : schemes[steps->normalization]);
}

void print_feeding(const vg_plan *plan, FILE *stream) {
    print_axes(plan, stream);
    print_patch(plan, stream);
    print_intensities(plan, stream);
}

static void print_training(const vg_plan *plan, FILE *stream) {
    const char *order = axis_order_of(plan);
    char flips[4] = "";
    for (const char *letter = "xyz"; *letter; letter++)
        if (plan->augmentation.flips[strchr(order, *letter) - order]) flips[strlen(flips)] = *letter;
    fprintf(stream, "training  %" PRId64 " steps of batch %" PRId64 " at a peak rate of %g; flips: %s\n",
            plan->steps, plan->batch, plan->learning_rate, *flips ? flips : "none");
}

void print_plan(const vg_plan *plan, FILE *stream) {
    if (plan->network == VG_NETWORK_IMPORTED)
        fprintf(stream, "network   imported");
    else
        fprintf(stream, "network   U-Net of width %" PRId64 " with %" PRId64 " levels", plan->width,
                plan->levels);
    fprintf(stream, ", from %" PRId64 " channel(s) to %" PRId64 " classes", plan->channels, plan->classes);
    if (plan->lora_rank) fprintf(stream, ", with adapters of rank %" PRId64, plan->lora_rank);
    fprintf(stream, "\n");
    print_feeding(plan, stream);
    if (plan->steps) print_training(plan, stream);
}
