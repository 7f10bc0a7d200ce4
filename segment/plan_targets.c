#include "segment/plan_targets.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "core/options.h"
#include "data/preprocess.h"
#include "voxgrad/ranks.h"

enum {
    USUAL_VOXELS = 32 * 32 * 32,
    LARGEST_SIDE = 4096,
    SIDE_FOR_FOUR_STAGES = 64,
    MOST_STAGES = 4,
    USUAL_BATCH = 32,
    FEWEST_PER_RANK = 4, // batch norm goes by each rank's own samples
    PASSES_OVER_DATA = 30,
    FEWEST_STEPS = 300,
    MOST_STEPS = 250000,
    LEFT_TO_RIGHT = 2, // among the axes of the world
};

static const char *const task_names[] = {
    [VG_TASK_CLASSIFICATION] = "classification", [VG_TASK_REGRESSION] = "regression"};

static const vg_field scale_fields[] = {
    {"target_mean", offsetof(vg_plan, target_mean), VG_FIELD_REAL, 1},
    {"target_deviation", offsetof(vg_plan, target_deviation), VG_FIELD_REAL, 1},
    {0}};

bool vg_check_plan_task(vg_context *ctx, const char *caller, const vg_plan *plan) {
    if (!vg_check_int(ctx, caller, "task", plan->task, VG_TASK_SEGMENTATION, VG_TASK_REGRESSION)) return false;
    const bool is_resnet = plan->network == VG_NETWORK_RESNET;
    if (plan->network != VG_NETWORK_IMPORTED && is_resnet != (plan->task != VG_TASK_SEGMENTATION))
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "%s: a U-Net is for segmentation, and a ResNet for classification or regression", caller);
    if (plan->task && (plan->sigmoid || plan->label_values || plan->preprocessing.convention))
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "%s: sigmoid, label_values and nnU-Net's convention are for segmentation", caller);
    if (is_resnet) vg_check_int(ctx, caller, "a ResNet's levels", plan->levels, 0, MOST_STAGES);
    if (plan->task != VG_TASK_REGRESSION) return vg_ok(ctx);
    vg_check_int(ctx, caller, "classes for regression", plan->classes, 0, 0);
    vg_check_real(ctx, caller, "target_mean", plan->target_mean, VG_FINITE);
    return vg_check_real(ctx, caller, "target_deviation", plan->target_deviation, VG_POSITIVE);
}

bool vg_plan_take_targets(vg_context *ctx, vg_plan *plan, const vg_dataset *dataset) {
    const char *caller = "plan_take_targets";
    const vg_targets_info info = vg_dataset_targets_info(dataset);
    if (!plan || !info.target_column)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: needs a plan, and a set with targets", caller);
    if (!plan->task && plan->classes)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: the plan is that of a model for segmentation", caller);
    const int64_t count = vg_dataset_count(dataset);
    double mean = 0, variance = 0;
    bool varies = false;
    for (int64_t i = 0; i < count; i++) mean += vg_dataset_target(dataset, i) / (double)count;
    for (int64_t i = 0; i < count; i++) {
        variance += pow(vg_dataset_target(dataset, i) - mean, 2) / (double)count;
        varies |= vg_dataset_target(dataset, i) != vg_dataset_target(dataset, 0);
    }
    if (!varies)
        return vg_fail(ctx, VG_ERROR_FORMAT,
                       "all %" PRId64 " cases to train on have the same \"%s\": there is nothing to learn",
                       count, info.target_column);
    if (!vg_plan_name_classes(ctx, plan, dataset)) return false;
    if (plan->network != VG_NETWORK_IMPORTED) plan->network = VG_NETWORK_RESNET;
    plan->task = info.task;
    plan->classes = info.classes;
    plan->target_mean = info.classes ? 0 : mean;
    plan->target_deviation = info.classes ? 0 : sqrt(variance);
    return true;
}

static int64_t side_for(double extent, double spacing) {
    return llround(fmax(1, fmin(extent / spacing, LARGEST_SIDE)));
}

// The least voxel size at which the median scan has no more voxels than allowed. An axis that is coarser
// already keeps its own, so thick slices are thinned out last.
static double coarsest_needed(const double extent[3], const double own[3], int64_t most_voxels) {
    double low = 0, high = fmax(extent[0], fmax(extent[1], extent[2]));
    for (int i = 0; i < 64; i++) {
        double middle = (low + high) / 2, voxels = 1;
        for (int axis = 0; axis < 3; axis++) voxels *= fmax(1, extent[axis] / fmax(own[axis], middle));
        *(voxels > (double)most_voxels ? &low : &high) = middle;
    }
    return high;
}

// The patch holds the whole of the median scan, since it is not known where a target shows.
static void choose_grid(vg_plan *plan, const vg_survey *survey, int64_t most_voxels) {
    double extent[3], own[3], *spacing = plan->preprocessing.spacing;
    for (int axis = 0; axis < 3; axis++) {
        extent[axis] = survey->extent[vg_world_axis(&plan->preprocessing, axis)];
        own[axis] = survey->spacing[vg_world_axis(&plan->preprocessing, axis)];
    }
    const double needed = coarsest_needed(extent, own, most_voxels);
    const bool has_patch = plan->patch[0];
    for (int axis = 0; axis < 3; axis++) {
        const double fitting = has_patch ? extent[axis] / (double)plan->patch[axis] : needed;
        if (spacing[axis] == 0) spacing[axis] = fmax(own[axis], (float)fitting);
        if (!has_patch) plan->patch[axis] = side_for(extent[axis], spacing[axis]);
    }
}

void vg_choose_for_targets(vg_context *ctx, vg_plan *plan, const vg_survey *survey,
                           const vg_plan_options *options) {
    choose_grid(plan, survey, vg_int_option(options->patch_voxels, USUAL_VOXELS));
    const int64_t longest = vg_max(plan->patch[0], vg_max(plan->patch[1], plan->patch[2]));
    if (!plan->levels && plan->network == VG_NETWORK_RESNET)
        plan->levels = longest >= SIDE_FOR_FOUR_STAGES ? MOST_STAGES : MOST_STAGES - 1;
    const int64_t ranks = vg_rank_count(ctx),
                  fitting = options->memory_limit / vg_max(1, vg_plan_patch_bytes(plan));
    if (!plan->batch)
        plan->batch =
            ranks * vg_clamp_int(fitting, 1, vg_max(vg_ceil_div(USUAL_BATCH, ranks), FEWEST_PER_RANK));
    const int64_t steps = vg_ceil_div(vg_saturating_mul(PASSES_OVER_DATA, survey->cases), plan->batch);
    if (!plan->steps) plan->steps = vg_round_up(vg_clamp_int(steps, FEWEST_STEPS, MOST_STEPS), 100);
    if (plan->learning_rate == 0) plan->learning_rate = 3e-3;
    if (plan->weight_decay == 0) plan->weight_decay = 0.05;
}

// A mask is deformed along with its scan, but a target is not, and it may well depend on a size, a shape or a
// brightness. A value would show even a small change of size as an error. One target teaches far less than a
// mask does, so the other two axes are mirrored too.
void vg_suit_augmentation_to_task(vg_augmentation *changes, const vg_plan *plan) {
    changes->scaling = plan->task == VG_TASK_CLASSIFICATION ? 0.05 : 0;
    changes->deformation = changes->shading = changes->gamma = changes->noise = 0;
    for (int axis = 0; axis < 3; axis++) {
        changes->rotation[axis] = fmin(changes->rotation[axis], 15);
        changes->flips[axis] |= vg_world_axis(&plan->preprocessing, axis) != LEFT_TO_RIGHT;
    }
}

vg_module *vg_plan_resnet(vg_context *ctx, const vg_plan *plan) {
    vg_resnet_options options = {.width = plan->width, .stem_kernel = {5, 5, 5}, .no_max_pool = true};
    for (int stage = 0; stage < plan->levels; stage++) options.blocks[stage] = 1;
    return vg_resnet(ctx, plan->channels, vg_plan_outputs(plan), &options);
}

json_t *vg_json_with_task(json_t *root, const vg_plan *plan) {
    if (plan->task == VG_TASK_REGRESSION) {
        root = vg_json_with(root, scale_fields[0].name, json_real(plan->target_mean));
        root = vg_json_with(root, scale_fields[1].name, json_real(plan->target_deviation));
    }
    return plan->task ? vg_json_with(root, "task", json_string(task_names[plan->task])) : root;
}

bool vg_task_from_json(const vg_file *file, const json_t *root, vg_plan *plan) {
    const json_t *stored = json_object_get(root, "task");
    for (vg_task task = VG_TASK_CLASSIFICATION; task <= VG_TASK_REGRESSION; task++)
        if (strcmp(vg_json_text(stored), task_names[task]) == 0) plan->task = task;
    if (stored && !plan->task)
        return vg_file_fail(file, VG_ERROR_UNSUPPORTED, "its task \"%s\" is unknown", vg_json_text(stored));
    return plan->task != VG_TASK_REGRESSION || vg_fields_from_json(file, scale_fields, root, plan);
}
