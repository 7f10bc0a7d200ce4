// Chooses a network and its training from a survey of the data, after nnU-Net's rules (Isensee et al., 2021).
#include "segment/plan.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "core/options.h"
#include "data/preprocess.h"
#include "data/sampler.h"
#include "nn/models/staged_unet.h"
#include "segment/architecture_json.h"
#include "segment/plan_classes.h"
#include "segment/plan_stages.h"
#include "segment/plan_targets.h"
#include "voxgrad/cuda.h"
#include "voxgrad/finetune.h"
#include "voxgrad/ranks.h"

enum {
    USUAL_WIDTH = 16,
    MOST_CHOSEN_LEVELS = 5,
    MOST_LEVELS = 8,
    SMALLEST_DEEPEST_SIDE = 4,
    LARGEST_SIDE = 4096,
    USUAL_PATCH_VOXELS = 128 * 128 * 128,
    PASSES_OVER_DATA = 60,
    PASSES_BY_GEOMETRY = 40, // whose patches hold little padding
    FEWEST_STEPS = 500,
    MOST_STEPS = 250000,
    WARMUP_DIVISOR = 20,
    USUAL_BATCH = 2,
    BATCH_OF_SLICES = 16,
    LEFT_TO_RIGHT = 2, // among the axes of the world
};

static bool is_imported(const vg_plan *plan) {
    return plan->network == VG_NETWORK_IMPORTED;
}

static bool is_staged(const vg_plan *plan) {
    return plan->network == VG_NETWORK_STAGED_UNET;
}

static bool follows_nnunet(const vg_plan *plan) {
    return plan->preprocessing.convention == VG_CONVENTION_NNUNET;
}

bool vg_plan_is_2d(const vg_plan *plan) {
    return is_staged(plan) && follows_nnunet(plan) && plan->preprocessing.spacing[0] == 0 &&
           vg_stays_in_slices(plan->architecture);
}

// Measured peaks of a U-Net's step are below this. Another network is guessed to need twice as much.
static int64_t bytes_per_voxel(const vg_plan *plan) {
    const int64_t per_width = plan->task ? 4 : is_imported(plan) ? 32 : 16;
    const int64_t per_class = plan->task ? 0 : plan->sigmoid ? 8 : 4;
    const int64_t features =
        is_staged(plan) ? 3 * vg_features_per_voxel(plan->architecture) : per_width * plan->width;
    // The coarser heads together have up to as many voxels as the finest.
    return (int64_t)sizeof(float) *
           (features + (1 + plan->deep_supervision) * per_class * plan->classes + plan->channels);
}

static int64_t levels_for(const int64_t patch[3], bool is_fixed) {
    int64_t levels = 1, shortest = vg_min(patch[0], vg_min(patch[1], patch[2]));
    while (levels < MOST_CHOSEN_LEVELS && shortest >> levels >= SMALLEST_DEEPEST_SIDE &&
           !(is_fixed && (patch[0] | patch[1] | patch[2]) % ((int64_t)1 << levels)))
        levels++;
    return levels;
}

// Starts from the median scan, and shortens the side that is longest in millimetres until the patch fits.
static void choose_patch(vg_plan *plan, const int64_t median[3], int64_t most_voxels) {
    int64_t size[3] = {median[0], median[1], median[2]}, given_levels = plan->levels;
    const double *spacing = plan->preprocessing.spacing;
    for (;;) {
        plan->levels = given_levels ? given_levels : levels_for(size, false);
        int64_t multiple = (int64_t)1 << (plan->levels - 1);
        int longest = -1;
        for (int axis = 0; axis < 3; axis++) {
            plan->patch[axis] = vg_round_up(size[axis], multiple);
            if (size[axis] > 2 * multiple &&
                (longest < 0 || (double)size[axis] * spacing[axis] > (double)size[longest] * spacing[longest]))
                longest = axis;
        }
        if (longest < 0 || vg_volume(plan->patch) <= most_voxels) return;
        size[longest]--;
    }
}

static bool needs_stages(const vg_plan *plan, const vg_plan_options *options) {
    return options->residual || plan->deep_supervision;
}

// Gives the plan the network of the table, which it then points to unless vg_unet builds the same.
static void take_stages(vg_plan *plan, const vg_stage_table *table, vg_unet_architecture *architecture,
                        const vg_plan_options *options) {
    const bool is_plain = table->count < 2 || (vg_are_uniform_stages(table) && !needs_stages(plan, options));
    *architecture = (vg_unet_architecture){table->stages, table->count, options->residual, .no_bias = true};
    plan->network = is_plain ? VG_NETWORK_UNET : VG_NETWORK_STAGED_UNET;
    plan->architecture = is_plain ? NULL : architecture;
    plan->levels = table->count;
}

// Rounding each side up can nearly double a small patch with padding, from which the network learns nothing.
// Cutting a little off costs no accuracy, as the patches then move about within the scans.
static int64_t nearest_multiple(int64_t size, int64_t multiple) {
    return vg_max(1, (size + (multiple - 1) / 2) / multiple) * multiple;
}

// As choose_patch, but with stages that suit each patch that is tried. `bytes` is the room for one patch.
static void choose_patch_and_stages(vg_context *ctx, vg_plan *plan, const double spacing[3],
                                    const int64_t median[3], int64_t bytes, const vg_plan_options *options) {
    const vg_stage_wishes wishes = {{spacing[0], spacing[1], spacing[2]},
                                    plan->width,
                                    vg_int_option(plan->levels, MOST_LEVELS),
                                    options->residual,
                                    .is_fixed = plan->patch[0] != 0};
    int64_t size[3];
    memcpy(size, wishes.is_fixed ? plan->patch : median, sizeof size);
    vg_stage_table table;
    vg_unet_architecture architecture;
    for (;;) {
        table = vg_choose_stages(size, &wishes);
        take_stages(plan, &table, &architecture, options);
        int longest = -1;
        for (int axis = 0; axis < 3; axis++) {
            plan->patch[axis] = nearest_multiple(size[axis], table.multiple[axis]);
            if (size[axis] > 2 &&
                (longest < 0 || (double)size[axis] * spacing[axis] > (double)size[longest] * spacing[longest]))
                longest = axis;
        }
        const int64_t most =
            vg_min(vg_int_option(options->patch_voxels, USUAL_PATCH_VOXELS), bytes / bytes_per_voxel(plan));
        if (wishes.is_fixed || longest < 0 || vg_volume(plan->patch) <= most) break;
        size[longest]--;
    }
    if (table.count < 2 && needs_stages(plan, options))
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "plan: a residual encoder and deep supervision need two levels or more, but a patch of "
                "%dx%dx%d gets one",
                (int)size[0], (int)size[1], (int)size[2]);
    if (plan->architecture) plan->architecture = vg_intern_architecture(ctx, &architecture);
}

// Only left and right are mirrored: the other axes take a far longer training to pay off. Thick slices are not
// turned out of their plane.
static vg_augmentation choose_augmentation(const vg_preprocessing *steps, bool mirrors) {
    vg_augmentation changes = {.scaling = 0.2,
                               .deformation = 0.05,
                               .shading = 0.5,
                               .gamma = 0.4,
                               .noise = 0.1,
                               .spatial_share = 0.8,
                               .intensity_share = 0.3};
    for (int axis = 0; axis < 3; axis++) {
        double a = steps->spacing[(axis + 1) % 3], b = steps->spacing[(axis + 2) % 3];
        changes.rotation[axis] = fmax(a, b) < 3 * fmin(a, b) ? 20 : 0;
        changes.flips[axis] = mirrors && vg_world_axis(steps, axis) == LEFT_TO_RIGHT;
    }
    return changes;
}

// The strengths above suit z-scores, most of which lie within a range of 4. An imported network may take a
// narrower one, such as 0 to 1, or values of which nothing is known.
static void suit_intensities(vg_augmentation *changes, const vg_preprocessing *steps) {
    const vg_intensity_window *window = &steps->windows[0];
    vg_normalization scheme = vg_channel_normalization(steps, 0);
    double scale = scheme == VG_NORMALIZE_NONE ? 0 : scheme == VG_NORMALIZE_MIN_MAX ? 0.25 : 1;
    if (window->low < window->high)
        scale = window->deviation > 0 ? fmin(1, (window->high - window->low) / window->deviation / 4) : 1;
    changes->shading *= scale;
    changes->noise *= scale;
}

static bool is_unset(const vg_augmentation *changes) {
    for (int axis = 0; axis < 3; axis++)
        if (changes->flips[axis] || changes->rotation[axis] != 0) return false;
    return changes->scaling == 0 && changes->deformation == 0 && changes->shading == 0 && changes->gamma == 0 &&
           changes->noise == 0 && changes->spatial_share == 0 && changes->intensity_share == 0;
}

// nnU-Net's flips are part of the model, since its prediction averages over them.
static void complete_augmentation(vg_plan *plan, const vg_preprocessing *steps, bool has_sides) {
    vg_augmentation given = plan->augmentation, *changes = &plan->augmentation;
    vg_augmentation rest = given;
    if (follows_nnunet(plan)) memset(rest.flips, 0, sizeof rest.flips);
    if (!is_unset(&rest)) return;
    *changes = choose_augmentation(steps, !has_sides && !is_imported(plan));
    if (plan->task) vg_suit_augmentation_to_task(changes, plan);
    if (follows_nnunet(plan)) memcpy(changes->flips, given.flips, sizeof given.flips);
    if (is_imported(plan) || follows_nnunet(plan)) suit_intensities(changes, &plan->preprocessing);
    if (vg_plan_is_2d(plan)) changes->rotation[1] = changes->rotation[2] = 0;
}

static bool check_stages(vg_context *ctx, const char *caller, const vg_plan *plan) {
    const int64_t *patch = plan->patch;
    int64_t multiple[3];
    if (!vg_check_architecture(ctx, caller, plan->architecture)) return false;
    vg_total_stride(plan->architecture, multiple);
    if (patch[0] % multiple[0] || patch[1] % multiple[1] || patch[2] % multiple[2] ||
        vg_volume(patch) == vg_volume(multiple))
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "%s: the network's strides need a patch whose sides are multiples of %" PRId64 "x%" PRId64
                "x%" PRId64 ", and larger than that, but it is %" PRId64 "x%" PRId64 "x%" PRId64,
                caller, multiple[0], multiple[1], multiple[2], patch[0], patch[1], patch[2]);
    // Its norms would take their statistics over several slices.
    if (vg_plan_is_2d(plan) && patch[0] != 1)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: a 2d network needs a patch of one slice, but it has %" PRId64,
                caller, patch[0]);
    return vg_ok(ctx);
}

// With `least` 0, fields may still be open.
static bool check_plan(vg_context *ctx, const char *caller, const vg_plan *plan, int64_t least) {
    if (!plan) return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: the plan is NULL", caller);
    vg_check_int(ctx, caller, "network", plan->network, VG_NETWORK_UNET, VG_NETWORK_RESNET);
    vg_check_plan_task(ctx, caller, plan);
    // The other networks have no levels, and may never have been trained here.
    const bool has_levels = plan->network == VG_NETWORK_UNET || plan->network == VG_NETWORK_RESNET;
    const int64_t least_of_unet = has_levels ? least : 0;
    vg_check_int(ctx, caller, "channels", plan->channels, least, INT32_MAX);
    vg_check_int(ctx, caller, "classes", plan->classes, plan->task == VG_TASK_REGRESSION ? 0 : 2 * least,
                 VG_MAX_CLASSES);
    vg_check_int(ctx, caller, "width", plan->width, is_staged(plan) ? 0 : least, 4096);
    vg_check_int(ctx, caller, "levels", plan->levels, least_of_unet, MOST_LEVELS);
    vg_check_int(ctx, caller, "lora_rank", plan->lora_rank, 0, 4096);
    vg_check_int(ctx, caller, "batch", plan->batch, least_of_unet, 1 << 20);
    vg_check_int(ctx, caller, "steps", plan->steps, least_of_unet, INT32_MAX);
    vg_check_real(ctx, caller, "learning_rate", vg_real_option(plan->learning_rate, 0), VG_NOT_NEGATIVE);
    vg_check_real(ctx, caller, "weight_decay", vg_real_option(plan->weight_decay, 0), VG_NOT_NEGATIVE);
    vg_check_int(ctx, caller, "precision", plan->precision, VG_PRECISION_F32, VG_PRECISION_MIXED);
    if (least || !has_levels || plan->patch[0] || plan->patch[1] || plan->patch[2])
        vg_check_patch(ctx, caller, plan->patch);
    if (plan->architecture && !is_staged(plan))
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: an architecture needs the network VG_NETWORK_STAGED_UNET", caller);
    if (least && plan->deep_supervision && !is_staged(plan))
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: deep supervision needs a staged U-Net, which has the heads for it",
                caller);
    if (vg_ok(ctx) && is_staged(plan)) check_stages(ctx, caller, plan);
    if (vg_ok(ctx) && plan->classes) vg_check_plan_classes(ctx, caller, plan);
    if (!vg_check_preprocessing(ctx, caller, &plan->preprocessing) ||
        !vg_check_augmentation(ctx, caller, &plan->augmentation) || !VG_CHECK_RESERVED(ctx, caller, plan) ||
        !least_of_unet || plan->task)
        return vg_ok(ctx);
    // Each level halves the patch, and the last needs more than one voxel to normalise over.
    const int64_t multiple = (int64_t)1 << (plan->levels - 1), *patch = plan->patch;
    if ((patch[0] | patch[1] | patch[2]) % multiple || vg_volume(patch) == multiple * multiple * multiple)
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "%s: %" PRId64 " levels need a patch whose sides are multiples of %" PRId64
                ", one of them at least %" PRId64 ", but it is %" PRId64 "x%" PRId64 "x%" PRId64,
                caller, plan->levels, multiple, 2 * multiple, patch[0], patch[1], patch[2]);
    return vg_ok(ctx);
}

bool vg_check_plan(vg_context *ctx, const char *caller, const vg_plan *plan) {
    return check_plan(ctx, caller, plan, 1);
}

static void choose_preprocessing(vg_preprocessing *steps, const vg_survey *survey) {
    for (int axis = 0; axis < 3; axis++)
        steps->spacing[axis] =
            vg_real_option(steps->spacing[axis], survey->spacing[vg_world_axis(steps, axis)]);
    for (int c = 0; c < VG_MAX_WINDOWS; c++) {
        if (steps->windows[c].low == steps->windows[c].high) steps->windows[c] = survey->windows[c];
        if (!steps->channel_normalizations[c]) steps->channel_normalizations[c] = survey->normalizations[c];
    }
}

// Few thick slices are resampled to the thinner ones among them, which loses less. Scans that are mostly zeros,
// such as brains without their skulls, are cropped, and those zeros stay out of the z-scores.
static void suit_geometry(vg_preprocessing *steps, const vg_preprocessing *given, const vg_survey *survey) {
    const double *median = survey->spacing, *extent = survey->extent, *cropped = survey->cropped_extent;
    for (int axis = 0; axis < 3; axis++) {
        const int own = vg_world_axis(steps, axis), a = (own + 1) % 3, b = (own + 2) % 3;
        const double in_plane = fmax(median[a], median[b]);
        if (given->spacing[axis] == 0 && median[own] > 3 * in_plane &&
            3 * extent[own] / median[own] < fmin(extent[a] / median[a], extent[b] / median[b]))
            steps->spacing[axis] = fmax(survey->fine_spacing[own], in_plane);
    }
    const double share = cropped[0] * cropped[1] * cropped[2] / (extent[0] * extent[1] * extent[2]);
    if (!(share > 0 && share < 0.75)) return;
    steps->crop = true;
    for (int c = 0; c < vg_min(survey->channels, VG_MAX_WINDOWS); c++)
        if (!vg_window_is_set(&steps->windows[c]) && vg_channel_normalization(steps, c) == VG_NORMALIZE_Z_SCORE)
            steps->channel_normalizations[c] = VG_NORMALIZE_MASKED_Z_SCORE;
}

// A single slice stays one whatever its thickness, and is not turned out of its plane.
static void keep_to_slices(vg_plan *plan, const vg_survey *survey, const vg_plan *given) {
    for (int axis = 0; axis < 3; axis++) {
        const int own = vg_world_axis(&plan->preprocessing, axis);
        if (plan->patch[axis] > 1) continue;
        if (given->preprocessing.spacing[axis] == 0 && !plan->task &&
            (is_staged(given) || survey->extent[own] < 1.5 * survey->spacing[own]))
            plan->preprocessing.spacing[axis] = 0;
        if (is_unset(&given->augmentation))
            plan->augmentation.rotation[(axis + 1) % 3] = plan->augmentation.rotation[(axis + 2) % 3] = 0;
    }
}

// Ranks must agree on the plan and their GPUs may differ, so several ranks do not go by their own.
static int64_t default_memory_limit(const vg_context *ctx) {
    int64_t on_device = vg_rank_count(ctx) == 1 ? vg_device_memory(ctx) : 0;
    return on_device ? on_device / 2 : (int64_t)4 << 30;
}

static bool goes_by_geometry(const vg_plan *plan, const vg_plan_options *options) {
    return plan->network == VG_NETWORK_UNET && !plan->task && !follows_nnunet(plan) &&
           (options->by_geometry || needs_stages(plan, options));
}

static void choose_sizes(vg_context *ctx, vg_plan *plan, const vg_survey *survey, const double spacing[3],
                         const vg_plan_options *options) {
    const int64_t ranks = vg_rank_count(ctx), bytes = vg_int_option(options->memory_limit, 0);
    const double *extents =
        plan->preprocessing.crop && survey->cropped_extent[0] > 0 ? survey->cropped_extent : survey->extent;
    int64_t median[3];
    for (int axis = 0; axis < 3; axis++) {
        double extent = extents[vg_world_axis(&plan->preprocessing, axis)];
        median[axis] = llround(fmax(1, fmin(extent / spacing[axis], LARGEST_SIDE)));
    }
    const int64_t most_voxels = vg_int_option(options->patch_voxels, USUAL_PATCH_VOXELS);
    int64_t batch = vg_int_option(plan->batch, vg_plan_is_2d(plan) ? BATCH_OF_SLICES : USUAL_BATCH);
    const bool by_geometry = goes_by_geometry(plan, options);
    if (by_geometry && (!plan->levels || needs_stages(plan, options))) {
        choose_patch_and_stages(ctx, plan, spacing, median, bytes / vg_max(1, vg_ceil_div(batch, ranks)),
                                options);
    }
    if (!plan->batch && is_staged(plan) && (plan->patch[0] == 1 || plan->patch[1] == 1 || plan->patch[2] == 1))
        batch = vg_clamp_int(batch * most_voxels / vg_volume(plan->patch), batch, BATCH_OF_SLICES);
    const int64_t voxels_per_step = bytes / bytes_per_voxel(plan), own_batch = vg_ceil_div(batch, ranks);
    if (!plan->patch[0]) choose_patch(plan, median, vg_min(most_voxels, voxels_per_step / own_batch));
    if (!plan->levels && plan->network == VG_NETWORK_UNET) plan->levels = levels_for(plan->patch, true);
    if (!plan->batch)
        plan->batch = ranks * vg_clamp_int(voxels_per_step / vg_volume(plan->patch), 1, own_batch);
    double patches_per_case = fmax(1, (double)vg_volume(median) / (double)vg_volume(plan->patch));
    const double passes = by_geometry ? PASSES_BY_GEOMETRY : PASSES_OVER_DATA;
    double steps = passes * (double)survey->cases * patches_per_case / (double)plan->batch;
    if (!plan->steps) plan->steps = vg_round_up(llround(fmax(FEWEST_STEPS, fmin(steps, MOST_STEPS))), 100);
}

bool vg_plan_complete(vg_context *ctx, vg_plan *plan, const vg_survey *survey, const vg_plan_options *options) {
    const char *caller = "plan";
    vg_plan_options given = options ? *options : (vg_plan_options){0};
    if (!plan || !survey || survey->cases < 1 || (survey->classes < 2 && plan->task != VG_TASK_REGRESSION))
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: needs a plan, and a survey of labelled cases", caller);
    if (!check_plan(ctx, caller, plan, 0) || !VG_CHECK_RESERVED(ctx, caller, &given)) return false;
    vg_plan chosen = *plan;
    chosen.channels = vg_int_option(plan->channels, survey->channels);
    chosen.classes = vg_int_option(plan->classes, survey->classes);
    if (chosen.channels != survey->channels || chosen.classes < survey->classes)
        return vg_fail(ctx, VG_ERROR_SHAPE,
                       "%s: the model has %" PRId64 " channel(s) and %" PRId64
                       " classes, but the data has %" PRId64 " and %" PRId64,
                       caller, chosen.channels, chosen.classes, survey->channels, survey->classes);
    chosen.width =
        vg_int_option(plan->width, is_staged(plan) ? plan->architecture->stages[0].width : USUAL_WIDTH);
    chosen.seed = vg_int_option(plan->seed, 0);
    if (!given.memory_limit) given.memory_limit = default_memory_limit(ctx);
    if (plan->task) vg_choose_for_targets(ctx, &chosen, survey, &given);
    // VG_ZERO stays, so that completing a plan twice changes nothing.
    if (chosen.learning_rate == 0) chosen.learning_rate = 5e-3;
    if (chosen.weight_decay == 0) chosen.weight_decay = 0.15;
    // A network from elsewhere must see scans as it did in its training, so it only borrows the data's voxel
    // size.
    vg_preprocessing steps = chosen.preprocessing;
    choose_preprocessing(&steps, survey);
    const bool by_geometry = goes_by_geometry(plan, &given);
    if (by_geometry) suit_geometry(&steps, &plan->preprocessing, survey);
    if (!is_imported(plan) && !follows_nnunet(plan)) chosen.preprocessing = steps;
    complete_augmentation(&chosen, &steps, survey->has_sides);
    if (!plan->task) choose_sizes(ctx, &chosen, survey, steps.spacing, &given);
    if (by_geometry || plan->task || (is_staged(plan) && !follows_nnunet(plan)))
        keep_to_slices(&chosen, survey, plan);
    if (vg_check_plan(ctx, caller, &chosen)) *plan = chosen;
    return vg_ok(ctx);
}

vg_module *vg_plan_model(vg_context *ctx, const vg_plan *plan) {
    if (!vg_check_plan(ctx, "plan_model", plan) || !plan) return NULL;
    if (is_imported(plan)) {
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "plan_model: an imported network comes from its file; see vg_plan_load");
        return NULL;
    }
    vg_module *model = plan->task ? vg_plan_resnet(ctx, plan)
                       : is_staged(plan)
                           ? vg_staged_unet(ctx, plan->channels, vg_plan_outputs(plan), plan->architecture)
                           : vg_unet(ctx, plan->channels, vg_plan_outputs(plan),
                                     &(vg_unet_options){.width = plan->width, .levels = plan->levels});
    if (!plan->lora_rank || vg_lora_add(model, vg_plan_body(plan), &(vg_lora_options){.rank = plan->lora_rank}))
        return model;
    vg_module_destroy(model);
    return NULL;
}

vg_optimizer *vg_plan_optimizer(vg_context *ctx, const vg_plan *plan, vg_module *model) {
    if (!check_plan(ctx, "plan_optimizer", plan, 1) || !plan) return NULL;
    if (!plan->steps) {
        vg_fail(ctx, VG_ERROR_ARGUMENT, "plan_optimizer: the plan has no steps yet; see vg_plan_complete");
        return NULL;
    }
    vg_optimizer *optimizer = vg_adamw(ctx, vg_parameters(model), vg_real_option(plan->learning_rate, 0),
                                       vg_real_option(plan->weight_decay, 0), NULL);
    if (vg_schedule_cosine(optimizer, plan->steps,
                           &(vg_decay_options){.warmup_steps = plan->steps / WARMUP_DIVISOR}))
        return optimizer;
    vg_optimizer_destroy(optimizer);
    return NULL;
}

int64_t vg_plan_patch_bytes(const vg_plan *plan) {
    if (!plan) return 0;
    double voxels = (double)plan->patch[0] * (double)plan->patch[1] * (double)plan->patch[2];
    return (int64_t)fmax(0, fmin(voxels * (double)bytes_per_voxel(plan), 0x1p62));
}

int64_t vg_plan_outputs(const vg_plan *plan) {
    if (!plan) return 0;
    if (plan->task == VG_TASK_REGRESSION) return 1;
    return plan->region_count ? plan->region_count : plan->classes - plan->sigmoid;
}

const char *vg_plan_body(const vg_plan *plan) {
    if (plan && is_imported(plan)) return NULL;
    if (plan && plan->task) return "conv1|layer*";
    if (plan && is_staged(plan)) return "encoder|decoder.stages|decoder.transpconvs";
    return plan && plan->levels == 1 ? "down" : "down|up|merge";
}

vg_loader_options vg_plan_loading(const vg_plan *plan) {
    if (!plan) return (vg_loader_options){0};
    vg_loader_options options = {.batch = plan->batch,
                                 .seed = (uint64_t)vg_int_option(plan->seed, 0),
                                 .preprocessing = plan->preprocessing,
                                 .augmentation = plan->augmentation};
    memcpy(options.patch, plan->patch, sizeof options.patch);
    return options;
}

vg_predict_options vg_plan_prediction(const vg_plan *plan) {
    if (!plan) return (vg_predict_options){0};
    vg_predict_options options = {.preprocessing = plan->preprocessing,
                                  .sigmoid = plan->sigmoid,
                                  .regions = plan->regions,
                                  .region_count = plan->region_count};
    memcpy(options.patch, plan->patch, sizeof options.patch);
    memcpy(options.flips, plan->augmentation.flips, sizeof options.flips);
    return options;
}
