// Writing a model as one fold of a results folder.
#include <errno.h>
#include <string.h>

#include "core/host_values.h"
#include "io/json/json.h"
#include "io/pytorch/writer.h"
#include "nn/models/staged_unet.h"
#include "nn/module.h"
#include "ops/adapter.h"
#include "os/folders.h"
#include "segment/nnunet/folder.h"
#include "segment/nnunet/plans.h"
#include "segment/nnunet/state_dict.h"
#include "segment/plan.h"
#include "voxgrad/autograd.h"

// ---- The checkpoint ----

static void put_weights(vg_pytorch_writer *writer, vg_module *model, bool is_2d) {
    const vg_parameter_list *list = &model->flat;
    vg_pickle_begin_dict(writer);
    for (int64_t i = 0; i < list->name_count && vg_ok(model->ctx); i++) {
        if (vg_part_at(list, i)->role == VG_ROLE_ADAPTER) continue;
        vg_scope scope = vg_no_grad_begin(model->ctx);
        vg_tensor values = vg_effective_weight(list->tensors[list->firsts[i]]);
        const vg_shape shape = vg_shape_of(values);
        const int64_t storage = vg_pytorch_add_storage(writer, values);
        vg_scope_end(scope);
        const vg_aliases aliases = vg_aliases_of(list->paths[i]);
        for (int k = 0; k < aliases.count; k++) {
            vg_pickle_text(writer, aliases.names[k]);
            vg_pickle_tensor(writer, storage, is_2d ? vg_without_depth(shape) : shape);
        }
    }
    vg_pickle_end_dict(writer);
}

// Mirroring a single slice along D changes nothing, and a 2d network does not count that axis.
static void put_mirrors(vg_pytorch_writer *writer, const vg_plan *plan) {
    const int first = vg_plan_is_2d(plan) ? 1 : 0;
    int64_t axes[3];
    int count = 0;
    for (int axis = first; axis < 3; axis++)
        if (plan->augmentation.flips[axis]) axes[count++] = axis - first;
    if (count)
        vg_pickle_integers(writer, axes, count);
    else
        vg_pickle_none(writer);
}

static void write_checkpoint(const vg_file *file, vg_module *model, const vg_plan *plan) {
    vg_pytorch_writer writer;
    vg_pytorch_begin(&writer, file, model->flat.name_count);
    vg_pickle_begin_dict(&writer);
    vg_pickle_text(&writer, "network_weights");
    put_weights(&writer, model, vg_plan_is_2d(plan));
    vg_pickle_text(&writer, "init_args");
    vg_pickle_begin_dict(&writer);
    vg_pickle_text(&writer, "configuration");
    vg_pickle_text(&writer, vg_nnunet_configuration(plan));
    vg_pickle_end_dict(&writer);
    vg_pickle_text(&writer, "trainer_name");
    vg_pickle_text(&writer, "nnUNetTrainer");
    vg_pickle_text(&writer, "inference_allowed_mirroring_axes");
    put_mirrors(&writer, plan);
    vg_pickle_end_dict(&writer);
    vg_pytorch_end(&writer);
}

// ---- The two JSON files ----

typedef struct description {
    vg_path path;
    json_t *content;
} description;

enum { DESCRIPTIONS = 2 };

static void write_description(const vg_file *folder, const description *which) {
    const vg_file file = {folder->ctx, folder->caller, which->path.text};
    const size_t length = vg_dump_indented_json(which->content, NULL, 0);
    char *text = vg_scratch(file.ctx, file.caller, (int64_t)length + 1, 1);
    if (!text) return;
    if (length == 0 || vg_dump_indented_json(which->content, text, length) != length)
        vg_file_fail(&file, VG_ERROR_MEMORY, "out of memory for its text");
    text[length] = '\n';
    vg_output output;
    vg_output_open(&output, &file, false);
    vg_output_write(&output, text, (int64_t)length + 1);
    vg_output_close(&output);
}

static bool would_change(const vg_file *folder, const description *which) {
    if (!vg_path_exists(which->path.text)) return false;
    json_t *stored = vg_read_python_json(&(vg_file){folder->ctx, folder->caller, which->path.text});
    const bool differs = !json_equal(stored, which->content);
    json_decref(stored);
    return differs;
}

static vg_listing names_in(const vg_file *file, const char *folder) {
    vg_listing names;
    if (!vg_list_names(folder, &names) && errno != ENOENT && errno != ENOTDIR) vg_file_fail_errno(file, "list");
    return names;
}

// Finds one that this call does not replace.
static bool find_other_checkpoint(const vg_file *folder, const vg_chosen_folds *target, vg_path *found) {
    bool is_found = false;
    vg_listing folds = names_in(folder, folder->path);
    for (size_t i = 0; i < folds.count && !is_found; i++) {
        int fold;
        if (!vg_is_fold_name(folds.items[i], &fold)) continue;
        vg_listing files = names_in(folder, vg_path_in(folder->path, folds.items[i]).text);
        for (size_t k = 0; k < files.count && !is_found; k++) {
            is_found = vg_has_extension(files.items[k], ".pth") &&
                       (fold != target->folds[0] || strcmp(files.items[k], target->checkpoint) != 0);
            *found = vg_path_in(folds.items[i], files.items[k]);
        }
        vg_listing_free(&files);
    }
    vg_listing_free(&folds);
    return is_found;
}

// The two files are replaced only along with the one checkpoint that goes by them. With other files, another
// checkpoint would load and predict wrongly; and without any, dataset.json may be that of training data.
static bool check_neighbours(const vg_file *folder, const vg_chosen_folds *target, bool replaces,
                             const description *descriptions) {
    vg_path other;
    const bool has_other = find_other_checkpoint(folder, target, &other);
    for (int i = 0; i < DESCRIPTIONS && (has_other || !replaces); i++)
        if (would_change(folder, &descriptions[i]))
            return vg_file_fail(folder, VG_ERROR_IO, "writing would change %s%s%s; choose another folder",
                                descriptions[i].path.text, has_other ? ", which describes " : "",
                                has_other ? other.text : "");
    return vg_ok(folder->ctx);
}

// ---- The folder ----

static bool check_model(const vg_file *file, vg_module *model, const vg_plan *plan) {
    vg_context *ctx = file->ctx;
    if (!vg_check_plan(ctx, file->caller, plan) || !vg_check_nnunet_plan(file, plan)) return false;
    if (!vg_is_built_from(model, plan->channels, vg_plan_outputs(plan), plan->architecture))
        return vg_file_fail(file, VG_ERROR_ARGUMENT,
                            "the model is not the staged U-Net that the plan describes");
    return vg_module_flatten(model);
}

static bool choose_target(const vg_file *file, const vg_nnunet_options *options, vg_chosen_folds *target) {
    if (!vg_read_fold_options(file, options, target)) return false;
    if (!*target->checkpoint) snprintf(target->checkpoint, sizeof target->checkpoint, VG_USUAL_CHECKPOINT);
    return target->count <= 1 ||
           vg_file_fail(file, VG_ERROR_ARGUMENT, "a model is one fold, but %d are named", target->count);
}

// The checkpoint goes first: it is the likeliest to fail, and the folder is then as it was.
bool vg_nnunet_save(vg_module *model, const vg_plan *plan, const char *folder,
                    const vg_nnunet_options *options) {
    if (!model) return false;
    vg_context *ctx = model->ctx;
    const vg_file file = {ctx, "nnunet_save", folder};
    vg_chosen_folds target = {0};
    if (!choose_target(&file, options, &target) || !check_model(&file, model, plan)) return false;
    errno = 0;
    const description descriptions[DESCRIPTIONS] = {
        {vg_path_in(folder, "dataset.json"), vg_nnunet_dataset_json(plan)},
        {vg_path_in(folder, "plans.json"), vg_nnunet_plans_json(plan)}};
    if (!descriptions[0].content || !descriptions[1].content)
        vg_file_fail(&file, errno == ENOMEM ? VG_ERROR_MEMORY : VG_ERROR_ARGUMENT,
                     errno == ENOMEM ? "out of memory for the plans" : "a name is not UTF-8");
    const vg_path fold = vg_fold_path(folder, target.folds[0]),
                  checkpoint = vg_path_in(fold.text, target.checkpoint);
    if (check_neighbours(&file, &target, vg_path_exists(checkpoint.text), descriptions) &&
        !vg_make_folder(fold.text))
        vg_file_fail_errno(&file, "create");
    vg_scope scope = vg_scope_begin(ctx);
    write_checkpoint(&(vg_file){ctx, file.caller, checkpoint.text}, model, plan);
    for (int i = 0; i < DESCRIPTIONS; i++) {
        write_description(&file, &descriptions[i]);
        json_decref(descriptions[i].content);
    }
    vg_scope_end(scope);
    return vg_ok(ctx);
}
