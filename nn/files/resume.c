// A checkpoint is a file of weights with the optimizer's moments and any moving averages as further tensors,
// and the rest as JSON.
#include "voxgrad/resume.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/host_values.h"
#include "core/options.h"
#include "io/json/fields.h"
#include "io/json/json.h"
#include "nn/files/weights.h"
#include "nn/module.h"
#include "nn/optim/ema.h"
#include "nn/optim/optimizer.h"
#include "nn/tensor_places.h"

enum { FORMAT_VERSION = 1 };
static const char state_key[] = "voxgrad.training", ema_key[] = "voxgrad.ema";
static const char *const schedule_names[] = {[VG_CONSTANT] = "constant",
                                             [VG_ONE_CYCLE] = "one_cycle",
                                             [VG_COSINE] = "cosine",
                                             [VG_POLYNOMIAL] = "polynomial"};

typedef struct run_state {
    int64_t version, steps;
    vg_rng rng;
    vg_update settings;
    int64_t moments, schedule_step;
    vg_schedule schedule;
} run_state;

static const vg_field run_fields[] = {
    {"version", offsetof(run_state, version), VG_FIELD_INTEGER, 1},
    {"steps", offsetof(run_state, steps), VG_FIELD_INTEGER, 1},
    {"random_seed", offsetof(run_state, rng.seed), VG_FIELD_INTEGER, 1},
    {"random_stream", offsetof(run_state, rng.stream), VG_FIELD_INTEGER, 1},
    {"random_position", offsetof(run_state, rng.position), VG_FIELD_INTEGER, 1},
    {"learning_rate", offsetof(run_state, settings.learning_rate), VG_FIELD_REAL, 1},
    {"weight_decay", offsetof(run_state, settings.weight_decay), VG_FIELD_REAL, 1},
    {"momentum", offsetof(run_state, settings.momentum), VG_FIELD_REAL, 1},
    {"beta2", offsetof(run_state, settings.beta2), VG_FIELD_REAL, 1},
    {"eps", offsetof(run_state, settings.eps), VG_FIELD_REAL, 1},
    {"nesterov", offsetof(run_state, settings.nesterov), VG_FIELD_BOOL, 1},
    {"moments", offsetof(run_state, moments), VG_FIELD_INTEGER, 1},
    {"schedule_step", offsetof(run_state, schedule_step), VG_FIELD_INTEGER, 1},
    {"schedule_steps", offsetof(run_state, schedule.steps), VG_FIELD_INTEGER, 1},
    {"warmup_steps", offsetof(run_state, schedule.decay.warmup_steps), VG_FIELD_INTEGER, 1},
    {"final_factor", offsetof(run_state, schedule.decay.final_factor), VG_FIELD_REAL, 1},
    {"power", offsetof(run_state, schedule.power), VG_FIELD_REAL, 1},
    {"warmup_fraction", offsetof(run_state, schedule.cycle.warmup_fraction), VG_FIELD_REAL, 1},
    {"start_divisor", offsetof(run_state, schedule.cycle.start_divisor), VG_FIELD_REAL, 1},
    {"final_divisor", offsetof(run_state, schedule.cycle.final_divisor), VG_FIELD_REAL, 1},
    {"constant_momentum", offsetof(run_state, schedule.cycle.constant_momentum), VG_FIELD_BOOL, 1},
    {0}};

static const vg_field parameter_fields[] = {
    {"steps", offsetof(vg_optimized, steps), VG_FIELD_INTEGER, 1},
    {"rate_factor", offsetof(vg_optimized, rate_factor), VG_FIELD_REAL, 1},
    {"weight_decay", offsetof(vg_optimized, weight_decay), VG_FIELD_REAL, 1},
    {0}};

static const vg_field ema_fields[] = {
    {"decay", offsetof(vg_ema_state, decay), VG_FIELD_REAL, 1},
    {"warmup", offsetof(vg_ema_state, warmup), VG_FIELD_BOOL, 1},
    {"average_buffers", offsetof(vg_ema_state, average_buffers), VG_FIELD_BOOL, 1},
    {"updates", offsetof(vg_ema_state, updates), VG_FIELD_INTEGER, 1},
    {0}};

static bool check_parts(const vg_file *file, vg_module *model, const vg_optimizer *optimizer,
                        const vg_ema *ema) {
    if (!model || !optimizer || optimizer->ctx != model->ctx)
        return vg_fail(file->ctx, VG_ERROR_ARGUMENT, "%s: needs a model and an optimizer of one context",
                       file->caller);
    if (ema && ema->ctx != model->ctx)
        return vg_fail(file->ctx, VG_ERROR_ARGUMENT, "%s: the moving average is of another context",
                       file->caller);
    return vg_check_path(file) && vg_module_flatten(model) && (!ema || vg_ema_check(ema, file->caller));
}

// The paths of a model's tensors.
typedef struct model_paths {
    char *const *paths;
    vg_tensor_places places;
} model_paths;

// The caller frees the places.
static model_paths index_paths(const vg_file *file, const vg_module *model) {
    model_paths index = {model->flat.paths, vg_places_allocate(file->ctx, file->caller, model->flat.total)};
    for (int64_t i = 0; i < model->flat.total; i++) vg_places_add(&index.places, model->flat.tensors[i], i);
    return index;
}

// The path in the model of a tensor, which a message calls `kind` `index`; "" on failure.
static const char *find_path(const vg_file *file, const model_paths *model, vg_tensor wanted, const char *kind,
                             int64_t index) {
    int64_t place = vg_places_find(&model->places, wanted);
    if (place >= 0) return model->paths[place];
    vg_file_fail(file, VG_ERROR_ARGUMENT, "%s %" PRId64 " is not the model's", kind, index);
    return "";
}

static const char *path_of(const vg_file *file, const model_paths *model, const vg_optimizer *optimizer,
                           int64_t index) {
    return find_path(file, model, optimizer->members[index].parameter, "the optimizer's parameter", index);
}

static const char *path_of_averaged(const vg_file *file, const model_paths *model, const vg_ema *ema,
                                    int64_t index) {
    return find_path(file, model, ema->members[index].tensor, "the moving average's tensor", index);
}

static const char *moment_kind(int moment) {
    return moment ? "moment2" : "moment1";
}

// Lasts until the current scope ends.
static const char *extra_name(const vg_file *file, const char *kind, const char *path) {
    size_t bytes = strlen(kind) + strlen(path) + sizeof VG_EXTRA_PREFIX ".";
    char *name = vg_scratch(file->ctx, file->caller, (int64_t)bytes, 1);
    if (name) snprintf(name, bytes, VG_EXTRA_PREFIX "%s.%s", kind, path);
    return name ? name : "";
}

// Takes over `root`, which is NULL if memory ran out. The text lasts until the current scope ends.
static char *text_of(const vg_file *file, json_t *root, const char *whose) {
    size_t bytes = root ? vg_dump_json(root, NULL, 0) : 0;
    char *text = vg_scratch(file->ctx, file->caller, (int64_t)bytes + 1, 1);
    if (!bytes || (text && vg_dump_json(root, text, bytes) != bytes))
        vg_file_fail(file, VG_ERROR_MEMORY, "out of memory for %s description", whose);
    json_decref(root);
    return text;
}

// A frozen parameter has no moments, and any other has all.
static char *describe(const vg_file *file, const model_paths *model, const vg_optimizer *optimizer,
                      int64_t steps) {
    run_state state = {FORMAT_VERSION,         steps,
                       file->ctx->rng,         optimizer->settings,
                       optimizer->state_count, optimizer->schedule_step,
                       optimizer->schedule};
    json_t *root = vg_fields_to_json(run_fields, &state), *parameters = json_object();
    for (int64_t i = 0; i < optimizer->count; i++) {
        const vg_optimized *member = &optimizer->members[i];
        json_t *entry = vg_fields_to_json(parameter_fields, member);
        entry = vg_json_with(entry, "has_moments", json_boolean(member->states[0].buffer));
        parameters = vg_json_with(parameters, path_of(file, model, optimizer, i), entry);
    }
    root = vg_json_with(root, "optimizer", json_string(optimizer->name));
    root = vg_json_with(root, "schedule", json_string(schedule_names[optimizer->schedule.kind]));
    root = vg_json_with(root, "parameters", parameters);
    return text_of(file, root, "the optimizer's");
}

// An average that is not stored is its tensor's own values, or there is none.
static char *describe_ema(const vg_file *file, const model_paths *model, const vg_ema *ema) {
    json_t *root = vg_fields_to_json(ema_fields, &ema->state), *stored = json_object();
    for (int64_t i = 0; i < ema->count; i++)
        stored = vg_json_with(stored, path_of_averaged(file, model, ema, i),
                              json_boolean(vg_ema_has_own_average(ema, i)));
    root = vg_json_with(root, "version", json_integer(FORMAT_VERSION));
    return text_of(file, vg_json_with(root, "stored", stored), "the moving average's");
}

static const char *const *with_pair(const vg_file *file, const char *const *pairs, const char *key,
                                    const char *value) {
    int64_t count = 0;
    while (pairs && pairs[count]) count++;
    const char **all = vg_scratch(file->ctx, file->caller, count + 3, sizeof *all);
    if (!all) return NULL;
    all[0] = key;
    all[1] = value;
    for (int64_t i = 0; i < count; i++) all[2 + i] = pairs[i];
    return all;
}

bool vg_training_save_with_ema(vg_module *model, const vg_optimizer *optimizer, const vg_ema *ema,
                               int64_t steps, const char *path, const vg_save_options *options) {
    vg_context *ctx = model ? model->ctx : optimizer ? optimizer->ctx : NULL;
    const vg_file file = {ctx, "training_save", path};
    if (!check_parts(&file, model, optimizer, ema) || !model || !optimizer ||
        !vg_check_int(ctx, file.caller, "steps", steps, 0, INT64_MAX))
        return false;
    vg_scope scope = vg_scope_begin(ctx);
    model_paths paths = index_paths(&file, model);
    vg_save_options extended = options ? *options : (vg_save_options){0};
    extended.metadata =
        with_pair(&file, extended.metadata, state_key, describe(&file, &paths, optimizer, steps));
    if (ema) extended.metadata = with_pair(&file, extended.metadata, ema_key, describe_ema(&file, &paths, ema));
    int64_t room = optimizer->count * VG_MOST_STATES + (ema ? ema->count : 0), count = 0;
    vg_tensor *extras = vg_scratch(ctx, file.caller, room, sizeof *extras);
    const char **names = vg_scratch(ctx, file.caller, room, sizeof *names);
    for (int64_t i = 0; extras && names && i < optimizer->count; i++)
        for (int moment = 0; moment < optimizer->state_count && optimizer->members[i].states[moment].buffer;
             moment++) {
            names[count] = extra_name(&file, moment_kind(moment), path_of(&file, &paths, optimizer, i));
            extras[count++] = vg_tensor_adopt(ctx, vg_array_share(&optimizer->members[i].states[moment]), NULL);
        }
    for (int64_t i = 0; extras && names && ema && i < ema->count; i++) {
        if (!vg_ema_has_own_average(ema, i)) continue;
        names[count] = extra_name(&file, "average", path_of_averaged(&file, &paths, ema, i));
        extras[count++] = vg_tensor_adopt(ctx, vg_array_share(&ema->members[i].average), NULL);
    }
    vg_save_with_extras(model, file.caller, path, &extended, names, (vg_tensors){extras, count});
    vg_places_free(ctx, &paths.places);
    vg_scope_end(scope);
    return vg_ok(ctx);
}

bool vg_training_save(vg_module *model, const vg_optimizer *optimizer, int64_t steps, const char *path,
                      const vg_save_options *options) {
    return vg_training_save_with_ema(model, optimizer, NULL, steps, path, options);
}

static const char *text_or_empty(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

// The ranges are those of the calls that make an optimizer and its schedule.
static void check_settings(vg_context *ctx, const char *label, const vg_update *settings, bool is_sgd) {
    vg_check_real(ctx, label, "learning_rate", settings->learning_rate, VG_NOT_NEGATIVE);
    vg_check_real(ctx, label, "weight_decay", settings->weight_decay, VG_NOT_NEGATIVE);
    vg_check_real(ctx, label, "momentum", settings->momentum, is_sgd ? VG_NOT_NEGATIVE : VG_FRACTION);
    vg_check_real(ctx, label, "beta2", settings->beta2, VG_FRACTION);
    vg_check_real(ctx, label, "eps", settings->eps, VG_NOT_NEGATIVE);
}

static void check_schedule(vg_context *ctx, const char *label, const vg_schedule *schedule) {
    bool has_end = schedule->kind != VG_CONSTANT;
    if (!vg_check_int(ctx, label, "schedule_steps", schedule->steps, has_end, INT64_MAX)) return;
    vg_check_int(ctx, label, "warmup_steps", schedule->decay.warmup_steps, 0,
                 has_end ? schedule->steps - 1 : INT64_MAX);
    vg_check_real(ctx, label, "final_factor", schedule->decay.final_factor, VG_FRACTION);
    if (schedule->kind == VG_POLYNOMIAL) vg_check_real(ctx, label, "power", schedule->power, VG_POSITIVE);
    if (schedule->kind != VG_ONE_CYCLE) return;
    vg_check_real(ctx, label, "warmup_fraction", schedule->cycle.warmup_fraction, VG_FRACTION);
    vg_check_real(ctx, label, "start_divisor", schedule->cycle.start_divisor, VG_POSITIVE);
    vg_check_real(ctx, label, "final_divisor", schedule->cycle.final_divisor, VG_POSITIVE);
}

static void read_run(const vg_file *file, const json_t *root, const vg_optimizer *optimizer, run_state *state) {
    const char *kind = text_or_empty(root, "optimizer"), *schedule = text_or_empty(root, "schedule");
    if (strcmp(kind, optimizer->name) != 0)
        vg_file_fail(file, VG_ERROR_ARGUMENT, "its optimizer is \"%s\", but this one is \"%s\"", kind,
                     optimizer->name);
    int known = 0;
    while (known < VG_COUNT_OF(schedule_names) && strcmp(schedule, schedule_names[known]) != 0) known++;
    if (known == VG_COUNT_OF(schedule_names))
        vg_file_fail(file, VG_ERROR_FORMAT, "its schedule \"%s\" is unknown", schedule);
    else
        state->schedule.kind = (vg_schedule_kind)known;
    vg_fields_from_json(file, run_fields, root, state);

    vg_context *ctx = file->ctx;
    vg_file_label label = vg_label_of(file, NULL);
    bool is_sgd = optimizer->kernel == VG_KERNEL_SGD;
    bool has_momentum = state->settings.momentum != 0 || vg_schedule_sets_momentum(&state->schedule);
    vg_check_int(ctx, label.text, "moments", state->moments, is_sgd ? has_momentum : 2, is_sgd ? 1 : 2);
    vg_check_int(ctx, label.text, "steps", state->steps, 0, INT64_MAX);
    vg_check_int(ctx, label.text, "schedule_step", state->schedule_step, 0, INT64_MAX / 2);
    check_settings(ctx, label.text, &state->settings, is_sgd);
    check_schedule(ctx, label.text, &state->schedule);
    size_t stored = json_object_size(json_object_get(root, "parameters"));
    if (stored != (size_t)optimizer->count)
        vg_file_fail(file, VG_ERROR_ARGUMENT, "its optimizer has %zu parameters, but this one has %" PRId64,
                     stored, optimizer->count);
}

// Only borrowed from a tensor of the current scope; absent on failure. `what` ends "but its stored ...".
static vg_array read_extra(const vg_file *file, vg_weight_file stored, const char *kind, const char *name,
                           vg_tensor tensor, const char *what) {
    vg_shape wanted = vg_shape_of(tensor);
    const vg_slot *slot =
        vg_use(file->ctx, vg_weight_file_read(stored, extra_name(file, kind, name)), file->caller, name);
    if (!slot) return (vg_array){0};
    if (!vg_shape_equal(slot->array.shape, wanted) || !vg_is_floating(slot->array.dtype))
        vg_file_fail(file, VG_ERROR_SHAPE, "parameter \"%s\" is %s, but its stored %s %s %s", name,
                     vg_show_shape(&wanted).text, what, vg_dtype_name(slot->array.dtype),
                     vg_show_shape(&slot->array.shape).text);
    return slot->array;
}

// The moments are only borrowed from tensors of the current scope.
static void read_member(const vg_file *file, vg_weight_file stored, const json_t *entry, const char *name,
                        int64_t moments, vg_optimized *member) {
    vg_context *ctx = file->ctx;
    if (!entry) vg_file_fail(file, VG_ERROR_ARGUMENT, "its optimizer lacks the parameter \"%s\"", name);
    vg_fields_from_json(file, parameter_fields, entry, member);
    vg_file_label label = vg_label_of(file, name);
    vg_check_int(ctx, label.text, "steps", member->steps, 0, INT64_MAX / 2);
    vg_check_real(ctx, label.text, "rate_factor", member->rate_factor, VG_NOT_NEGATIVE);
    vg_check_real(ctx, label.text, "weight_decay", member->weight_decay, VG_NOT_NEGATIVE);
    for (int i = 0; i < moments && json_is_true(json_object_get(entry, "has_moments")) && vg_ok(ctx); i++)
        member->states[i] = read_extra(file, stored, moment_kind(i), name, member->parameter, "moments are");
}

static void adopt(vg_optimizer *optimizer, const run_state *state, const vg_optimized *members) {
    optimizer->ctx->rng = state->rng;
    optimizer->settings = state->settings;
    optimizer->state_count = (int)state->moments;
    optimizer->schedule = state->schedule;
    optimizer->schedule_step = state->schedule_step;
    for (int64_t i = 0; i < optimizer->count; i++) {
        for (int moment = 0; moment < VG_MOST_STATES; moment++) {
            vg_array_drop(optimizer->ctx, &optimizer->members[i].states[moment]);
            vg_array_share(&members[i].states[moment]);
        }
        optimizer->members[i] = members[i];
    }
}

// The averages are only borrowed from tensors of the current scope.
static void read_ema(const vg_file *file, vg_weight_file stored, const model_paths *model, const vg_ema *ema,
                     vg_ema_state *state, vg_array *averages) {
    vg_context *ctx = file->ctx;
    json_t *root = vg_parse_versioned(file, ema_key, vg_weight_file_metadata(stored, ema_key), FORMAT_VERSION);
    if (!root) return;
    vg_fields_from_json(file, ema_fields, root, state);
    vg_file_label label = vg_label_of(file, NULL);
    vg_check_real(ctx, label.text, "decay", state->decay, VG_FRACTION);
    vg_check_int(ctx, label.text, "updates", state->updates, 0, INT64_MAX / 2);
    const json_t *entries = json_object_get(root, "stored");
    if (json_object_size(entries) != (size_t)ema->count)
        vg_file_fail(file, VG_ERROR_ARGUMENT, "its moving average has %zu tensors, but this one has %" PRId64,
                     json_object_size(entries), ema->count);
    for (int64_t i = 0; i < ema->count && vg_ok(ctx); i++) {
        const char *name = path_of_averaged(file, model, ema, i);
        const json_t *is_stored = json_object_get(entries, name);
        if (!json_is_boolean(is_stored))
            vg_file_fail(file, VG_ERROR_ARGUMENT, "its moving average lacks the tensor \"%s\"", name);
        if (json_is_true(is_stored))
            averages[i] = read_extra(file, stored, "average", name, ema->members[i].tensor, "average is");
    }
    json_decref(root);
}

int64_t vg_training_load_with_ema(vg_module *model, vg_optimizer *optimizer, vg_ema *ema, const char *path,
                                  const vg_load_options *options) {
    vg_context *ctx = model ? model->ctx : optimizer ? optimizer->ctx : NULL;
    const vg_file file = {ctx, "training_load", path};
    if (!check_parts(&file, model, optimizer, ema) || !model || !optimizer) return -1;
    if (options && (options->skip || options->lenient || options->prefix || options->rename))
        vg_file_fail(&file, VG_ERROR_ARGUMENT,
                     "a run cannot resume with tensors skipped, renamed or passed over");
    vg_scope scope = vg_scope_begin(ctx);
    model_paths paths = index_paths(&file, model);
    vg_weight_file stored = vg_weight_file_open(ctx, path);
    json_t *root =
        vg_parse_versioned(&file, state_key, vg_weight_file_metadata(stored, state_key), FORMAT_VERSION);
    run_state state = {.settings = optimizer->settings};
    if (root) read_run(&file, root, optimizer, &state);
    vg_optimized *members = vg_scratch(ctx, file.caller, optimizer->count, sizeof *members);
    for (int64_t i = 0; members && i < optimizer->count && vg_ok(ctx); i++) {
        const char *name = path_of(&file, &paths, optimizer, i);
        members[i].parameter = optimizer->members[i].parameter;
        read_member(&file, stored, json_object_get(json_object_get(root, "parameters"), name), name,
                    state.moments, &members[i]);
    }
    vg_ema_state ema_state = {0};
    vg_array *averages = ema ? vg_scratch(ctx, file.caller, ema->count, sizeof *averages) : NULL;
    if (averages) read_ema(&file, stored, &paths, ema, &ema_state, averages);
    // The weights are the last that can fail, and load wholly or not at all.
    if (members && vg_module_load(model, path, options)) adopt(optimizer, &state, members);
    if (averages && vg_ok(ctx)) vg_ema_adopt(ema, &ema_state, averages);
    json_decref(root);
    vg_weight_file_close(stored);
    vg_places_free(ctx, &paths.places);
    vg_scope_end(scope);
    return vg_ok(ctx) ? state.steps : -1;
}

int64_t vg_training_load(vg_module *model, vg_optimizer *optimizer, const char *path,
                         const vg_load_options *options) {
    return vg_training_load_with_ema(model, optimizer, NULL, path, options);
}
