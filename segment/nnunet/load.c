// Loading one fold. Its checkpoint names the configuration, so that is read first, then the two JSON files, and
// last the weights.
#include <string.h>

#include "io/pytorch/pytorch.h"
#include "nn/module.h"
#include "segment/nnunet/folder.h"
#include "segment/nnunet/plans.h"
#include "segment/nnunet/state_dict.h"
#include "segment/plan.h"

#define WEIGHTS "network_weights."

typedef struct checkpoint {
    vg_file file;
    vg_pytorch *archive;
    char configuration[256], trainer[256];
    bool mirrors[3]; // by the network's own axes, of which a 2d one has two
    bool is_2d;
} checkpoint;

// ---- What a checkpoint says about its training ----

static void copy_text(const checkpoint *from, const vg_pickle *pickle, const vg_pickled *dict, const char *key,
                      char text[256]) {
    const vg_pickled *value = vg_pickled_value(pickle, dict, key);
    if (value->kind == VG_PICKLED_TEXT)
        snprintf(text, 256, "%.*s", (int)value->length, pickle->bytes + value->start);
    else
        vg_file_fail(&from->file, VG_ERROR_FORMAT, "it is no checkpoint of nnU-Net v2, since it has no \"%s\"",
                     key);
}

static void read_mirrors(checkpoint *from, const vg_pickle *pickle, const vg_pickled *axes) {
    if (axes->kind == VG_PICKLED_ABSENT || axes->kind == VG_PICKLED_NONE) return;
    bool is_sound = axes->kind == VG_PICKLED_TUPLE || axes->kind == VG_PICKLED_LIST;
    for (int32_t link = axes->first; is_sound && link;) {
        const vg_pickled *axis = vg_pickled_next(pickle, &link);
        is_sound = axis->kind == VG_PICKLED_INTEGER && axis->integer >= 0 && axis->integer < 3;
        if (is_sound) from->mirrors[axis->integer] = true;
    }
    if (!is_sound)
        vg_file_fail(&from->file, VG_ERROR_FORMAT,
                     "\"inference_allowed_mirroring_axes\" must be None, or some of 0, 1 and 2");
}

// Most trainers differ only in how they train. These few of nnU-Net's own set the plans' network aside.
static bool builds_another_network(const char *trainer) {
    const char *batch_norm = "nnUNetTrainerBN";
    const size_t length = strlen(batch_norm);
    return strstr(trainer, "Primus") ||
           (strncmp(trainer, batch_norm, length) == 0 && (!trainer[length] || trainer[length] == '_'));
}

static bool read_training(checkpoint *from) {
    vg_pickle pickle = {0};
    if (vg_pytorch_unpickle(from->archive, &pickle)) {
        const vg_pickled *root = vg_pickled_at(&pickle, pickle.root);
        copy_text(from, &pickle, root, "trainer_name", from->trainer);
        copy_text(from, &pickle, vg_pickled_value(&pickle, root, "init_args"), "configuration",
                  from->configuration);
        read_mirrors(from, &pickle, vg_pickled_value(&pickle, root, "inference_allowed_mirroring_axes"));
    }
    vg_pickle_free(from->file.ctx, &pickle);
    if (builds_another_network(from->trainer))
        vg_file_fail(&from->file, VG_ERROR_UNSUPPORTED,
                     "its trainer %s builds a network of its own, which is not supported", from->trainer);
    return vg_ok(from->file.ctx);
}

// ---- The plan ----

static bool read_plan(const vg_path *folder, checkpoint *from, vg_plan *plan) {
    const vg_path dataset_path = vg_path_in(folder->text, "dataset.json"),
                  plans_path = vg_path_in(folder->text, "plans.json");
    vg_context *ctx = from->file.ctx;
    const vg_file dataset_file = {ctx, from->file.caller, dataset_path.text},
                  plans_file = {ctx, from->file.caller, plans_path.text};
    json_t *dataset = vg_read_python_json(&dataset_file);
    json_t *plans = vg_read_python_json(&plans_file);
    const bool is_read = dataset && plans && vg_read_nnunet_dataset(&dataset_file, dataset, plan) &&
                         vg_read_nnunet_plans(&plans_file, plans, from->configuration, plan) &&
                         vg_check_plan(ctx, vg_label_of(&plans_file, NULL).text, plan);
    json_decref(dataset);
    json_decref(plans);
    if (!is_read) return false;
    from->is_2d = vg_plan_is_2d(plan);
    if (from->is_2d && from->mirrors[2])
        return vg_file_fail(&from->file, VG_ERROR_FORMAT, "it mirrors axis 2, which a 2d network lacks");
    for (int axis = from->is_2d; axis < 3; axis++)
        plan->augmentation.flips[axis] = from->mirrors[axis - from->is_2d];
    return true;
}

// ---- The weights ----

static void refuse_weights(const checkpoint *from, const char *name, const char *fault) {
    vg_file_fail(&from->file, VG_ERROR_FORMAT,
                 "the weights do not fit the configuration \"%s\": \"%s\" %s. Are plans.json and dataset.json "
                 "those of this training, and does its trainer %s build their network?",
                 from->configuration, name, fault, from->trainer);
}

static void check_no_extras(const checkpoint *from, const vg_module *model) {
    const size_t prefix = strlen(WEIGHTS);
    for (int64_t i = 0; i < vg_pytorch_count(from->archive); i++) {
        const char *name = vg_pytorch_name(from->archive, i);
        if (strncmp(name, WEIGHTS, prefix) != 0 || vg_is_alias(name + prefix)) continue;
        const vg_module_part *part = vg_module_find(model, name + prefix);
        if (!part || part->child) refuse_weights(from, name + prefix, "is extra");
    }
}

// The aliases share one storage, so one is read. If a script has changed just some of them, PyTorch ends up
// with the last.
static vg_tensor read_parameter(vg_module *model, int64_t index, void *argument) {
    const checkpoint *from = argument;
    const char *path = model->flat.paths[index];
    const vg_aliases aliases = vg_aliases_of(path);
    char name[sizeof WEIGHTS + sizeof *aliases.names] = "";
    for (int i = aliases.count - 1; i >= 0 && !vg_pytorch_has(from->archive, name); i--)
        snprintf(name, sizeof name, WEIGHTS "%.*s", (int)sizeof *aliases.names, aliases.names[i]);
    if (!vg_pytorch_has(from->archive, name)) refuse_weights(from, path, "is missing");
    vg_scope scope = vg_scope_begin(model->ctx);
    vg_tensor stored = vg_pytorch_read(from->archive, name);
    const vg_shape own = vg_shape_of(model->flat.tensors[index]), found = vg_shape_of(stored);
    const vg_shape wanted = from->is_2d ? vg_without_depth(own) : own;
    if (!vg_shape_equal(found, wanted)) {
        char fault[512];
        snprintf(fault, sizeof fault, "is %s, not %s", vg_show_shape(&found).text, vg_show_shape(&wanted).text);
        refuse_weights(from, path, fault);
    }
    return vg_scope_return(scope, vg_cast(vg_reshape(stored, own), VG_F32));
}

static vg_module *load_weights(checkpoint *from, const vg_plan *plan) {
    if (!vg_check_room_for_plan(&from->file, (vg_weight_file){.pytorch = from->archive}, plan)) return NULL;
    vg_module *model = vg_undrawn_plan_model(from->file.ctx, plan);
    if (!model) return NULL;
    check_no_extras(from, model);
    if (vg_module_replace(model, from->file.caller, read_parameter, from)) vg_mark_base(model, NULL);
    return vg_module_finish(model);
}

vg_module *vg_nnunet_load(vg_context *ctx, const char *folder, int64_t index, vg_plan *plan,
                          const vg_nnunet_options *options) {
    const char *caller = "nnunet_load";
    vg_path results, path;
    vg_plan read = {0};
    if (plan) *plan = read;
    if (!vg_find_checkpoint(&(vg_file){ctx, caller, folder}, index, options, &results, &path)) return NULL;
    checkpoint from = {{ctx, caller, path.text}, .archive = vg_pytorch_open(ctx, path.text)};
    vg_module *model =
        read_training(&from) && read_plan(&results, &from, &read) ? load_weights(&from, &read) : NULL;
    vg_pytorch_close(from.archive);
    if (model && plan) *plan = read;
    return model;
}
