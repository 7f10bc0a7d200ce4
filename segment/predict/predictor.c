// The public predictor: it sorts its models into groups, and brings each scan to the engine.
#include <inttypes.h>
#include <string.h>

#include "core/arithmetic.h"
#include "core/options.h"
#include "core/tensor/tensor.h"
#include "data/dataset.h"
#include "nn/module.h"
#include "segment/predict/read_ahead.h"

enum { MOST_MODELS = 64 };

struct vg_predictor {
    vg_resource resource;
    vg_context *ctx;
    vg_predictor_options options;
    vg_module *holder; // the models are its children
    vg_plan plan;      // the first model's
    vg_mask_rule rule;
    vg_module *models[MOST_MODELS]; // in the order of their groups
    vg_model_group groups[MOST_MODELS];
    int64_t model_count, group_count;
    vg_read_ahead ahead;
};

static void destroy(vg_resource *resource) {
    vg_predictor *predictor = (vg_predictor *)resource;
    vg_drop_read_ahead(&predictor->ahead);
    vg_module_destroy(predictor->holder);
    vg_resource_remove(predictor->ctx, resource);
    vg_give_record(predictor->ctx, predictor, sizeof *predictor);
}

vg_predictor *vg_predictor_create(vg_context *ctx, const vg_predictor_options *options) {
    const char *caller = "predictor_create";
    const vg_predictor_options given = options ? *options : (vg_predictor_options){0};
    if (!VG_CHECK_RESERVED(ctx, caller, &given) ||
        !vg_check_real(ctx, caller, "overlap", vg_real_option(given.overlap, 0), VG_FRACTION) ||
        !vg_check_int(ctx, caller, "memory_limit", given.memory_limit, 0, INT64_MAX))
        return NULL;
    // The holder comes first: a context ends its newest resource first, and the predictor ends the holder.
    vg_module *holder = vg_module_create(ctx, NULL, NULL, 0);
    vg_predictor *predictor = holder ? vg_take_record(ctx, sizeof *predictor, caller) : NULL;
    if (!predictor) {
        vg_module_destroy(holder);
        return NULL;
    }
    predictor->ctx = ctx;
    predictor->options = given;
    predictor->holder = holder;
    vg_resource_add(ctx, &predictor->resource, destroy);
    return predictor;
}

void vg_predictor_destroy(vg_predictor *predictor) {
    if (predictor) destroy(&predictor->resource);
}

int64_t vg_predictor_model_count(const vg_predictor *predictor) {
    return predictor ? predictor->model_count : 0;
}

const vg_plan *vg_predictor_plan(const vg_predictor *predictor) {
    return predictor && predictor->model_count ? &predictor->plan : NULL;
}

// ---- Adding models ----

static bool is_same_preprocessing(const vg_preprocessing *a, const vg_preprocessing *b) {
    bool same = a->keep_orientation == b->keep_orientation && a->keep_intensities == b->keep_intensities &&
                a->normalization == b->normalization && a->convention == b->convention && a->crop == b->crop &&
                strcmp(vg_orientation(a), vg_orientation(b)) == 0 &&
                strcmp(vg_axis_order(a), vg_axis_order(b)) == 0;
    for (int axis = 0; axis < 3; axis++) same &= a->spacing[axis] == b->spacing[axis];
    for (int c = 0; c < VG_MAX_WINDOWS; c++) {
        const vg_intensity_window *first = &a->windows[c], *second = &b->windows[c];
        same &= first->low == second->low && first->high == second->high && first->mean == second->mean &&
                first->deviation == second->deviation &&
                a->channel_normalizations[c] == b->channel_normalizations[c];
    }
    return same;
}

static bool take_same_windows(const vg_predict_options *a, const vg_predict_options *b) {
    return memcmp(a->patch, b->patch, sizeof a->patch) == 0 &&
           memcmp(a->flips, b->flips, sizeof a->flips) == 0 &&
           is_same_preprocessing(&a->preprocessing, &b->preprocessing);
}

static void join_group(vg_predictor *predictor, vg_module *model, const vg_predict_options *options) {
    vg_model_group *group = predictor->groups, *end = group + predictor->group_count;
    int64_t place = 0;
    for (; group < end && !take_same_windows(&group->options, options); group++) place += group->count;
    if (group == end) {
        *group = (vg_model_group){.options = *options, .models = predictor->models + place};
        predictor->group_count++;
    }
    place += group->count++;
    for (int64_t i = predictor->model_count++; i > place; i--) predictor->models[i] = predictor->models[i - 1];
    predictor->models[place] = model;
    while (++group < end) group->models++;
}

static const char *class_name(const vg_plan *plan, int64_t label) {
    return plan->class_names ? plan->class_names[label] : NULL;
}

static int label_value(const vg_plan *plan, int64_t c) {
    return (int)(plan->label_values ? plan->label_values[c] : c);
}

static bool is_same_region(const vg_region *a, const vg_region *b) {
    bool in_a[VG_MAX_CLASSES] = {0}, in_b[VG_MAX_CLASSES] = {0};
    for (int64_t i = 0; a->members && i < a->member_count; i++) in_a[(uint8_t)a->members[i]] = true;
    for (int64_t i = 0; b->members && i < b->member_count; i++) in_b[(uint8_t)b->members[i]] = true;
    return (!a->name || !b->name || strcmp(a->name, b->name) == 0) &&
           (!a->member_count || !b->member_count || memcmp(in_a, in_b, sizeof in_a) == 0);
}

// Averaging the liver of one model with the spleen of another would give a mask that looks plausible.
static void check_same_task(const vg_predictor *predictor, const char *caller, const vg_plan *plan,
                            const vg_mask_rule *rule) {
    vg_context *ctx = predictor->ctx;
    const vg_plan *first = &predictor->plan;
    const vg_mask_rule *known = &predictor->rule;
    if (plan->channels != first->channels || rule->sigmoid != known->sigmoid || rule->outputs != known->outputs)
        vg_fail(ctx, VG_ERROR_SHAPE,
                "%s: the models of an ensemble must be alike, but the first goes from %" PRId64
                " channel(s) to %" PRId64 " %s, and this one from %" PRId64 " to %" PRId64 " %s",
                caller, first->channels, known->outputs, known->sigmoid ? "regions" : "classes", plan->channels,
                rule->outputs, rule->sigmoid ? "regions" : "classes");
    if (plan->classes != first->classes || memcmp(rule->labels, known->labels, sizeof rule->labels) != 0)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: this model's regions have other labels than the first model's",
                caller);
    for (int64_t i = 0; i < vg_min(plan->region_count, first->region_count) && vg_ok(ctx); i++) {
        const vg_region *region = &plan->regions[i], *other = &first->regions[i];
        if (!is_same_region(region, other))
            vg_fail(
                ctx, VG_ERROR_ARGUMENT,
                "%s: region %" PRId64
                " differs in its name or its labels: it is \"%s\" to the first model, and \"%s\" to this one",
                caller, i, other->name ? other->name : "", region->name ? region->name : "");
    }
    for (int64_t c = 1; c < plan->classes && vg_ok(ctx); c++) {
        if (label_value(plan, c) != label_value(first, c))
            vg_fail(ctx, VG_ERROR_ARGUMENT,
                    "%s: class %" PRId64 " has the label %d in the first model, but %d in this one", caller, c,
                    label_value(first, c), label_value(plan, c));
        const char *name = class_name(plan, c), *other = class_name(first, c);
        if (name && other && strcmp(name, other) != 0)
            vg_fail(ctx, VG_ERROR_ARGUMENT,
                    "%s: class %" PRId64 " is \"%s\" to the first model, but \"%s\" to this one", caller, c,
                    other, name);
    }
}

static bool check_room(const vg_predictor *predictor, const char *caller, int64_t added) {
    return vg_check_int(predictor->ctx, caller, "the number of models", predictor->model_count + added, 1,
                        MOST_MODELS);
}

static bool add_model(vg_predictor *predictor, const char *caller, vg_module *model, const vg_plan *plan) {
    vg_context *ctx = predictor->ctx;
    if (!model || !plan)
        return vg_fail(ctx, VG_ERROR_ARGUMENT, "%s: the %s is NULL", caller, model ? "plan" : "model");
    if (plan->task)
        return vg_fail(ctx, VG_ERROR_ARGUMENT,
                       "%s: the model gives one %s for each scan and no mask; see vg_predict_target", caller,
                       plan->classes ? "class" : "value");
    vg_predict_options options = vg_plan_prediction(plan);
    options.overlap = predictor->options.overlap;
    options.memory_limit = predictor->options.memory_limit;
    if (predictor->options.no_flips) memset(options.flips, 0, sizeof options.flips);
    if (!check_room(predictor, caller, 1) ||
        !vg_check_int(ctx, caller, "channels", plan->channels, 1, INT32_MAX) ||
        !vg_check_int(ctx, caller, "classes", plan->classes, 2, VG_MAX_CLASSES) ||
        !vg_complete_predict_options(ctx, &options))
        return false;
    vg_mask_rule rule = vg_mask_rule_of(&options);
    rule.outputs = vg_plan_outputs(plan);
    if (predictor->model_count) check_same_task(predictor, caller, plan, &rule);
    char name[24];
    snprintf(name, sizeof name, "%" PRId64, predictor->model_count);
    if (!vg_ok(ctx) || !vg_module_add(predictor->holder, name, model)) return false;
    vg_drop_read_ahead(&predictor->ahead);
    if (!predictor->model_count) {
        predictor->plan = *plan;
        predictor->rule = rule;
    }
    join_group(predictor, model, &options);
    return true;
}

bool vg_predictor_add(vg_predictor *predictor, vg_module *model, const vg_plan *plan) {
    if (predictor) return add_model(predictor, "predictor_add", model, plan);
    return vg_fail(model ? model->ctx : NULL, VG_ERROR_ARGUMENT, "predictor_add: the predictor is NULL");
}

// All folds are loaded before the first is added, since they have one task and so fit or fail together.
bool vg_predictor_load(vg_predictor *predictor, const char *path, const vg_nnunet_options *options) {
    if (!predictor) return false;
    vg_context *ctx = predictor->ctx;
    const bool is_folder = vg_is_nnunet_folder(path);
    const int64_t count = is_folder ? vg_nnunet_fold_count(ctx, path, options) : 1;
    if (!is_folder && options && (options->folds || options->checkpoint))
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "predictor_load: %s is no nnU-Net folder, so it has no folds or checkpoints",
                path ? path : "NULL");
    if (!check_room(predictor, "predictor_load", count)) return false;
    vg_module *models[MOST_MODELS] = {0};
    const int64_t bytes = count * (int64_t)sizeof(vg_plan);
    vg_plan *plans = vg_take_record(ctx, bytes, "predictor_load");
    for (int64_t i = 0; plans && i < count; i++)
        models[i] =
            is_folder ? vg_nnunet_load(ctx, path, i, &plans[i], options) : vg_plan_load(ctx, path, plans);
    for (int64_t i = 0; plans && i < count; i++)
        if (!vg_ok(ctx) || !add_model(predictor, path, models[i], &plans[i])) vg_module_destroy(models[i]);
    vg_give_record(ctx, plans, bytes);
    return vg_ok(ctx);
}

// ---- Predicting ----

static vg_prediction failed_prediction(vg_context *ctx) {
    return (vg_prediction){.mask = vg_failed_tensor(ctx), .probabilities = vg_failed_tensor(ctx)};
}

static bool check_run(const vg_predictor *predictor, const vg_prediction_options *options) {
    if (!predictor->model_count)
        vg_fail(predictor->ctx, VG_ERROR_ARGUMENT,
                "predict: the predictor has no model; see vg_predictor_load");
    return VG_CHECK_RESERVED(predictor->ctx, "predict", options);
}

static vg_scan_order order_of(const vg_predictor *predictor) {
    return (vg_scan_order){predictor->groups, predictor->group_count, predictor->plan.channels};
}

// Ends the scope, and hands the results on to the one around it.
static vg_prediction run_prepared(const vg_predictor *predictor, const vg_prepared_case *prepared,
                                  const vg_prediction_options *options, vg_scope scope) {
    vg_context *ctx = predictor->ctx;
    vg_prediction result = failed_prediction(ctx);
    if (vg_ok(ctx))
        result = vg_run_groups(ctx, predictor->groups, prepared->scans, predictor->group_count,
                               (vg_prediction_state){.rule = predictor->rule,
                                                     .wants_probabilities = options->probabilities,
                                                     .progress = options->progress,
                                                     .user = options->user});
    const bool has_probabilities = vg_is_valid(result.probabilities);
    if (has_probabilities) vg_keep(result.probabilities);
    result.mask = vg_scope_return(scope, result.mask);
    if (has_probabilities) vg_tensor_set_owner(result.probabilities, ctx->tensors.depth);
    if (vg_ok(ctx)) result.geometry = prepared->geometry;
    return result;
}

vg_prediction vg_predictor_run(vg_predictor *predictor, const vg_voxels *scan,
                               const vg_prediction_options *options) {
    const vg_prediction_options given = options ? *options : (vg_prediction_options){0};
    if (!predictor || !check_run(predictor, &given))
        return failed_prediction(predictor ? predictor->ctx : NULL);
    vg_context *ctx = predictor->ctx;
    const vg_scan_order order = order_of(predictor);
    vg_voxels voxels = scan ? *scan : (vg_voxels){0};
    vg_prepared_case prepared = {0};
    vg_scope scope = vg_scope_begin(ctx);
    if (vg_complete_voxels(ctx, "predict", &voxels))
        vg_prepare_voxels(ctx, &order, &voxels, "the scan", &prepared);
    return run_prepared(predictor, &prepared, &given, scope);
}

vg_prediction vg_predictor_run_case(vg_predictor *predictor, const vg_dataset *dataset, int64_t index,
                                    const vg_prediction_options *options) {
    const vg_prediction_options given = options ? *options : (vg_prediction_options){0};
    if (!predictor || !check_run(predictor, &given))
        return failed_prediction(predictor ? predictor->ctx : NULL);
    vg_context *ctx = predictor->ctx;
    if (given.read_ahead && dataset && dataset->ctx != ctx)
        vg_fail(ctx, VG_ERROR_ARGUMENT, "predict: read_ahead needs a dataset of the predictor's own context");
    const vg_scan_order order = order_of(predictor);
    vg_prepared_case prepared = {0};
    vg_scope scope = vg_scope_begin(ctx);
    vg_context *holder = vg_take_read_ahead(&predictor->ahead, dataset, index, &prepared);
    if (!holder) vg_prepare_case(ctx, &order, dataset, index, &prepared);
    if (given.read_ahead && vg_ok(ctx) && index + 1 < vg_dataset_count(dataset))
        vg_begin_read_ahead(&predictor->ahead, ctx, &order, dataset, index + 1);
    const vg_prediction result = run_prepared(predictor, &prepared, &given, scope);
    vg_context_destroy(holder);
    if (vg_error(ctx) == VG_ERROR_CANCELLED) vg_drop_read_ahead(&predictor->ahead);
    return result;
}
