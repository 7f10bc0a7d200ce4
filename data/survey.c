// Reads every case once, for its faults and for the figures that a plan is chosen from.
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <zlib.h>

#include "core/arithmetic.h"
#include "core/options.h"
#include "core/words.h"
#include "data/label_values.h"
#include "data/preprocess.h"
#include "data/splits.h"
#include "voxgrad/targets.h"

enum { INTENSITIES_PER_CASE = 2000, FEWEST_FOR_A_SIDE = 10, USUAL_SIDE_RATIO = 6, FEWEST_FOR_A_STRAY = 4 };
static const char caller[] = "dataset_survey";

typedef struct tally {
    vg_survey result;
    vg_survey_options options;
    int64_t faults;
    double *channels, *spacings[3], *extents[3], *cropped[3]; // by case; 0 channels for a faulty one
    double millilitres[VG_MAX_CLASSES];                       // of all cases together
    double *intensities[VG_MAX_WINDOWS]; // of foreground voxels; NULL unless the channel is CT
    int64_t intensity_count;
    int64_t first_with[VG_MAX_CLASSES]; // 1 + the first case that has the class; 0 if none has
    int64_t masks_with[VG_MAX_CLASSES]; // how many label maps have it
    int64_t sides[VG_MAX_CLASSES][2];   // in how many cases the class lies to the left, and to the right
    bool has_shades[VG_MAX_WINDOWS];    // for targets: the channel of some scan has more than two values
} tally;

static void add_to_checksum(tally *all, const void *data, int64_t bytes) {
    all->result.checksum = (uint32_t)crc32_z(all->result.checksum, data, (size_t)bytes);
}

// Every case weighs about the same, however much foreground it has. Without `labels`, all of it counts.
static void sample_foreground(tally *all, const float *image, int64_t channels, const uint8_t *labels,
                              int64_t voxels, int64_t foreground) {
    int64_t every = vg_ceil_div(foreground, INTENSITIES_PER_CASE);
    for (int64_t i = 0, seen = 0; i < voxels; i++) {
        if ((labels && !labels[i]) || seen++ % every) continue;
        for (int64_t c = 0; c < vg_min(channels, VG_MAX_WINDOWS); c++)
            if (all->intensities[c]) all->intensities[c][all->intensity_count] = image[c * voxels + i];
        all->intensity_count++;
    }
}

// Compares each class's centre with the whole foreground's or, if it is alone, with the scan's.
static void add_sides(tally *all, const uint8_t *labels, const vg_model_grid *grid) {
    double sums[VG_MAX_CLASSES] = {0}, counts[VG_MAX_CLASSES] = {0}, sum = 0, count = 0;
    const int64_t *size = grid->scan_size, *strides = grid->scan_strides;
    for (int64_t z = 0; z < size[0]; z++)
        for (int64_t y = 0; y < size[1]; y++)
            for (int64_t x = 0; x < size[2]; x++) {
                int label = labels[grid->scan_origin + z * strides[0] + y * strides[1] + x * strides[2]];
                if (label) sums[label] += (double)x, counts[label]++, sum += (double)x, count++;
            }
    for (int label = 1; label < VG_MAX_CLASSES; label++) {
        if (counts[label] == 0) continue;
        all->masks_with[label]++;
        all->millilitres[label] +=
            counts[label] * grid->spacing[0] * grid->spacing[1] * grid->spacing[2] / 1000;
        double middle = counts[label] < count ? sum / count : (double)(size[2] - 1) / 2,
               centre = sums[label] / counts[label];
        all->sides[label][0] += centre <= middle;
        all->sides[label][1] += centre >= middle;
    }
}

static bool keeps_to_a_side(const int64_t sides[2]) {
    int64_t usual = vg_max(sides[0], sides[1]);
    return usual >= FEWEST_FOR_A_SIDE && usual >= USUAL_SIDE_RATIO * vg_min(sides[0], sides[1]);
}

static void add_labels(const vg_dataset *dataset, tally *all, int64_t index, const vg_scan *scan,
                       const vg_model_grid *grid) {
    const uint8_t *labels = vg_host_data(scan->labels);
    int64_t count = vg_numel(scan->labels), foreground = 0;
    add_to_checksum(all, labels, count);
    vg_clear_ignored(dataset, scan->labels, VG_NONE);
    for (int64_t i = 0; i < count; i++) {
        foreground += labels[i] > 0;
        if (!all->first_with[labels[i]]) all->first_with[labels[i]] = 1 + index;
    }
    if (vg_shape_of(scan->labels).rank != 3 || foreground == 0) return;
    sample_foreground(all, vg_host_data(scan->image), vg_shape_of(scan->image).dims[0], labels, count,
                      foreground);
    add_sides(all, labels, grid);
}

static bool has_shades(const float *values, int64_t count) {
    float other = values[0];
    for (int64_t i = 1; i < count; i++) {
        if (values[i] == values[0] || values[i] == other) continue;
        if (other != values[0]) return true;
        other = values[i];
    }
    return false;
}

static void add_target(const vg_dataset *dataset, tally *all, int64_t index, const vg_scan *scan) {
    const double target = vg_dataset_target(dataset, index);
    const char *name = dataset->classes ? vg_dataset_class_name(dataset, (int64_t)target) : "";
    add_to_checksum(all, &target, sizeof target);
    add_to_checksum(all, name, (int64_t)strlen(name));
    const vg_shape shape = vg_shape_of(scan->image);
    const int64_t voxels = vg_volume(shape.dims + 1);
    for (int64_t c = 0; c < vg_min(shape.dims[0], VG_MAX_WINDOWS); c++)
        all->has_shades[c] =
            all->has_shades[c] || has_shades((const float *)vg_host_data(scan->image) + c * voxels, voxels);
    if (memchr(dataset->is_ct, true, sizeof dataset->is_ct))
        sample_foreground(all, vg_host_data(scan->image), shape.dims[0], NULL, voxels, voxels);
}

static void add_case(const vg_dataset *dataset, tally *all, int64_t index) {
    vg_context *ctx = dataset->ctx;
    const char *source = vg_dataset_source(dataset, index, false);
    vg_scan scan = vg_dataset_read_anew(ctx, dataset, index);
    const vg_voxels stored = vg_voxels_of(&scan);
    vg_model_grid grid;
    if (!vg_make_model_grid(ctx, source, &stored, &(vg_preprocessing){0}, &grid)) return;
    const vg_box box = vg_nonzero_box(ctx, source, &stored);
    if (!vg_ok(ctx)) return;
    all->channels[index] = (double)stored.channels;
    for (int axis = 0; axis < 3; axis++) {
        all->spacings[axis][index] = grid.spacing[axis];
        all->cropped[axis][index] = grid.spacing[axis] * (double)box.size[grid.scan_axes[axis]];
        all->extents[axis][index] = grid.spacing[axis] * (double)grid.size[axis];
    }
    int64_t fold = vg_folds_digest(dataset, index);
    double affine[3][4];
    vg_declared_affine(&scan.geometry, affine); // as version 1.0.0 did, whose runs must find the same checksum
    add_to_checksum(all, affine, sizeof affine);
    add_to_checksum(all, &fold, sizeof fold);
    add_to_checksum(all, vg_host_data(scan.image), vg_storage_bytes(scan.image));
    if (!dataset->unlabelled) add_labels(dataset, all, index, &scan, &grid);
    if (vg_has_targets(dataset)) add_target(dataset, all, index, &scan);
}

// With a listener, the fault of a case goes to it and the survey goes on. A lack of memory is no such fault.
static void pass_fault_on(vg_context *ctx, tally *all, int64_t index) {
    if (!all->options.on_fault || vg_ok(ctx) || vg_error(ctx) == VG_ERROR_MEMORY) return;
    all->options.on_fault(all->options.user, index, vg_error_message(ctx));
    vg_clear_error(ctx);
    all->faults++;
}

// The median of the sound cases' values, the higher of two; 0 if there is none.
static double usual_value(vg_context *ctx, const tally *all, const double *values) {
    double *sound = vg_scratch(ctx, caller, all->result.cases, sizeof *sound);
    int64_t count = 0;
    for (int64_t i = 0; sound && i < all->result.cases; i++)
        if (all->channels[i] > 0) sound[count++] = values[i];
    vg_percentile(sound, count, 0); // which sorts them
    return count ? sound[count / 2] : 0;
}

// Only when all cases are known is it clear which are the odd ones.
static void compare_cases(const vg_dataset *dataset, tally *all) {
    vg_context *ctx = dataset->ctx;
    const double channels = usual_value(ctx, all, all->channels);
    double usual[3];
    for (int axis = 0; axis < 3; axis++) usual[axis] = usual_value(ctx, all, all->spacings[axis]);
    all->result.channels = (int64_t)channels;
    int64_t example = 0;
    while (vg_ok(ctx) && all->channels[example] != channels) example++;
    for (int64_t i = 0; i < all->result.cases && vg_ok(ctx); i++) {
        if (all->channels[i] == 0) continue;
        const char *source = vg_dataset_source(dataset, i, false);
        const double own[3] = {all->spacings[0][i], all->spacings[1][i], all->spacings[2][i]};
        if (all->channels[i] != channels)
            vg_fail(ctx, VG_ERROR_SHAPE, "%s has %.0f channel(s), but %s has %.0f", source, all->channels[i],
                    vg_dataset_source(dataset, example, false), channels);
        if (!dataset->as_version_1 && vg_has_other_unit(own, usual))
            vg_fail(ctx, VG_ERROR_FORMAT,
                    "%s has voxels of %gx%gx%g mm, but the median is %gx%gx%g mm; check the unit and the voxel "
                    "size in its header",
                    source, own[0], own[1], own[2], usual[0], usual[1], usual[2]);
        pass_fault_on(ctx, all, i);
    }
}

// Where no classes are declared, the signs of a stray label are a gap below it, or that it alone is rare.
static void check_for_stray(const vg_dataset *dataset, const tally *all, int largest) {
    const int64_t cases = all->result.cases;
    bool alone_is_rare = largest > 1 && all->masks_with[largest] == 1 && cases >= FEWEST_FOR_A_STRAY;
    char sign[64] = "";
    for (int label = largest - 1; label > 0; label--) {
        alone_is_rare &= 2 * all->masks_with[label] > cases;
        if (!all->first_with[label]) snprintf(sign, sizeof sign, "no case has class %d", label);
    }
    if (alone_is_rare) snprintf(sign, sizeof sign, "none of the other %" PRId64 " cases has it", cases - 1);
    if (*sign)
        vg_fail(dataset->ctx, VG_ERROR_FORMAT,
                "%s has class %d, which seems out of range, since %s; if it is meant, "
                "declare the classes with --classes or in dataset.json",
                vg_dataset_source(dataset, all->first_with[largest] - 1, true), largest, sign);
}

static int64_t count_classes(const vg_dataset *dataset, const tally *all) {
    int largest = VG_MAX_CLASSES - 1;
    while (largest > 0 && !all->first_with[largest]) largest--;
    if (largest == 0)
        vg_fail(dataset->ctx, VG_ERROR_FORMAT,
                "every label in %s and the other cases is 0: there is nothing to learn",
                vg_dataset_source(dataset, 0, true));
    if (!dataset->classes) check_for_stray(dataset, all, largest);
    return dataset->classes ? dataset->classes : largest + 1;
}

static vg_intensity_window window_of(double *values, int64_t count) {
    vg_intensity_window window = {.low = vg_percentile(values, count, 0.005)};
    window.high = vg_percentile(values, count, 0.995);
    if (!(window.low < window.high)) return (vg_intensity_window){0};
    for (int64_t i = 0; i < count; i++) window.mean += values[i] / (double)count;
    for (int64_t i = 0; i < count; i++)
        window.deviation += (values[i] - window.mean) * (values[i] - window.mean);
    window.deviation = sqrt(window.deviation / (double)count);
    return window;
}

static void conclude(const vg_dataset *dataset, tally *all) {
    vg_survey *result = &all->result;
    if (!dataset->unlabelled) result->classes = count_classes(dataset, all);
    if (vg_has_targets(dataset)) result->classes = dataset->classes;
    for (int axis = 0; axis < 3; axis++) {
        result->spacing[axis] = vg_percentile(all->spacings[axis], result->cases, 0.5);
        result->fine_spacing[axis] = vg_percentile(all->spacings[axis], result->cases, 0.1);
        result->cropped_extent[axis] = vg_percentile(all->cropped[axis], result->cases, 0.5);
        result->extent[axis] = vg_percentile(all->extents[axis], result->cases, 0.5);
    }
    for (int c = 0; c < vg_min(result->channels, VG_MAX_WINDOWS); c++) {
        if (all->intensities[c]) result->windows[c] = window_of(all->intensities[c], all->intensity_count);
        if (dataset->is_rgb[c]) result->windows[c] = (vg_intensity_window){0, 255, 0, 255};
        result->normalizations[c] = dataset->normalizations[c];
        // Such a channel is a mask, and a z-score would make a small shape brighter than a large one.
        if (vg_has_targets(dataset) && !all->has_shades[c] && !result->normalizations[c])
            result->normalizations[c] = VG_NORMALIZE_MIN_MAX;
    }
    for (int c = 0; all->options.class_sizes && c < VG_MAX_CLASSES; c++)
        all->options.class_sizes[c] = (vg_class_size){
            all->masks_with[c], .millilitres = all->millilitres[c] / (double)vg_max(all->masks_with[c], 1)};
    for (int64_t label = 0; label < result->classes; label++) {
        const char *name = vg_dataset_class_name(dataset, label);
        result->has_sides |= name && (vg_mentions(name, "left") || vg_mentions(name, "right"));
        result->has_sides |= keeps_to_a_side(all->sides[label]);
    }
}

vg_survey vg_dataset_survey(const vg_dataset *dataset) {
    return vg_dataset_survey_with(dataset, NULL);
}

vg_survey vg_dataset_survey_with(const vg_dataset *dataset, const vg_survey_options *options) {
    if (!dataset) return (vg_survey){0};
    vg_context *ctx = dataset->ctx;
    int64_t count = vg_dataset_count(dataset);
    tally all = {.result.cases = count};
    if (options) all.options = *options;
    VG_CHECK_RESERVED(ctx, caller, &all.options);
    vg_scope scope = vg_scope_begin(ctx);
    all.channels = vg_scratch(ctx, caller, count, sizeof(double));
    for (int axis = 0; axis < 3; axis++) {
        all.spacings[axis] = vg_scratch(ctx, caller, count, sizeof(double));
        all.cropped[axis] = vg_scratch(ctx, caller, count, sizeof(double));
        all.extents[axis] = vg_scratch(ctx, caller, count, sizeof(double));
    }
    for (int c = 0; c < VG_MAX_WINDOWS; c++)
        if (dataset->is_ct[c])
            all.intensities[c] = vg_scratch(ctx, caller, count * INTENSITIES_PER_CASE, sizeof(double));
    for (int64_t i = 0; i < count && vg_ok(ctx); i++) {
        vg_scope one = vg_scope_begin(ctx);
        add_case(dataset, &all, i);
        vg_scope_end(one);
        pass_fault_on(ctx, &all, i);
    }
    if (vg_ok(ctx)) compare_cases(dataset, &all);
    if (all.faults)
        vg_fail(ctx, VG_ERROR_FORMAT, "%" PRId64 " of the %" PRId64 " cases cannot be used", all.faults, count);
    if (vg_ok(ctx)) conclude(dataset, &all);
    vg_scope_end(scope);
    return vg_ok(ctx) ? all.result : (vg_survey){0};
}
