// Plans for networks that come from ONNX files. Such a file may hold any network, so this checks that it labels
// voxels, and learns its channels, patch and classes.
#include <inttypes.h>
#include <string.h>

#include "core/options.h"
#include "data/preprocess.h"
#include "graph/node.h"
#include "nn/models/staged_unet.h"
#include "nn/onnx/head.h"
#include "segment/plan.h"
#include "voxgrad/autograd.h"
#include "voxgrad/onnx.h"

enum { VOLUME_RANK = 5, LEAST_WIDTH = 16, MOST_WIDTH = 4096 };

// -1 where the file leaves it open.
static int64_t declared_size(vg_onnx_port port, int axis) {
    return port.shape.rank == VOLUME_RANK ? port.shape.dims[axis] : -1;
}

static bool check_segmenter(const vg_file *file, vg_module *model, vg_ending *ending) {
    if (!model) return false;
    vg_onnx_port input = vg_onnx_input(model, 0);
    if (vg_module_input_count(model) != 1)
        return vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                            "it takes %" PRId64 " inputs, but a model for segmentation takes just the scan",
                            vg_module_input_count(model));
    if (!vg_is_floating(input.dtype) || (input.shape.rank >= 0 && input.shape.rank != VOLUME_RANK))
        return vg_file_fail(file, VG_ERROR_UNSUPPORTED,
                            "its input \"%s\" is %s with %d axes, but a scan is floats [N,C,D,H,W]", input.name,
                            vg_dtype_name(input.dtype), input.shape.rank);
    if (input.dtype == VG_F64) vg_module_cast(model, VG_F32);
    return vg_end_in_logits(file, model, ending);
}

bool vg_check_segmenter(const vg_file *file, vg_module *model) {
    return check_segmenter(file, model, &(vg_ending){0});
}

// What the model gives for a patch: by the file's word if that covers this patch, and else by a run on zeros.
static vg_shape output_shape(const char *label, vg_module *model, const vg_plan *plan) {
    vg_context *ctx = model->ctx;
    const vg_shape patch = VG_SHAPE(1, plan->channels, plan->patch[0], plan->patch[1], plan->patch[2]);
    vg_onnx_port input = vg_onnx_input(model, 0), output = vg_onnx_output(model, 0);
    bool is_declared = declared_size(input, 1) >= 0 && declared_size(output, 1) >= 0, is_other_size = false;
    for (int axis = 2; axis < VOLUME_RANK; axis++) {
        is_declared &=
            declared_size(input, axis) == patch.dims[axis] && declared_size(output, axis) == patch.dims[axis];
        is_other_size |= declared_size(input, axis) >= 0 && declared_size(input, axis) != patch.dims[axis];
    }
    if (is_declared) return VG_SHAPE(1, output.shape.dims[1], plan->patch[0], plan->patch[1], plan->patch[2]);
    if (is_other_size) vg_allow_any_size(model);
    vg_scope scope = vg_no_grad_begin(ctx);
    vg_evaluate_for_now(model, true);
    vg_shape shape = vg_shape_of(vg_forward(model, vg_zeros(ctx, VG_F32, patch)));
    vg_evaluate_for_now(model, false);
    vg_scope_end(scope);
    if (vg_ok(ctx)) return shape;
    char cause[512];
    snprintf(cause, sizeof cause, "the network cannot take the patch %s%s%s", vg_show_shape(&patch).text,
             is_other_size ? ", as it was exported for " : "",
             is_other_size ? vg_show_shape(&input.shape).text : "");
    vg_explain_error(ctx, label, cause);
    return shape;
}

// Returns 0 on failure.
static int64_t count_outputs(const char *label, vg_module *model, const vg_plan *plan) {
    vg_context *ctx = model->ctx;
    if (!vg_check_patch(ctx, label, plan->patch)) return 0;
    vg_shape shape = output_shape(label, model, plan);
    const char *name = vg_onnx_output(model, 0).name;
    const int64_t classes = shape.dims[1], *patch = plan->patch;
    if (plan->task && shape.rank != 2)
        vg_fail(ctx, VG_ERROR_UNSUPPORTED,
                "%s: its output \"%s\" is %s, but its plan is for one target per scan", label, name,
                vg_show_shape(&shape).text);
    if (!plan->task && !vg_shape_equal(shape, VG_SHAPE(1, classes, patch[0], patch[1], patch[2])))
        vg_fail(ctx, VG_ERROR_UNSUPPORTED,
                "%s: its output \"%s\" is %s%s, but segmentation needs logits for each voxel of the patch: "
                "[1,classes,%" PRId64 ",%" PRId64 ",%" PRId64 "]",
                label, name, vg_show_shape(&shape).text, shape.rank == 2 ? ", as a classifier's is" : "",
                patch[0], patch[1], patch[2]);
    if (classes < 1 || classes + plan->sigmoid > VG_MAX_CLASSES)
        vg_fail(ctx, VG_ERROR_UNSUPPORTED,
                "%s: its output \"%s\" has %" PRId64 " channels, but a mask holds up to %d classes, the "
                "background among them",
                label, name, classes, VG_MAX_CLASSES);
    return vg_ok(ctx) ? classes : 0;
}

bool vg_describe_import(const vg_file *file, vg_module *model, vg_plan *plan) {
    vg_ending ending = VG_ENDS_IN_LOGITS;
    if (!check_segmenter(file, model, &ending)) return false;
    if (ending == VG_ENDS_IN_SOFTMAX && plan->sigmoid)
        return vg_file_fail(file, VG_ERROR_ARGUMENT, "it ends in a softmax, so its outputs are no sigmoids");
    plan->sigmoid |= ending == VG_ENDS_IN_SIGMOID;
    vg_onnx_port input = vg_onnx_input(model, 0);
    plan->network = VG_NETWORK_IMPORTED;
    plan->width = vg_clamp_int(vg_stem_width(model), LEAST_WIDTH, MOST_WIDTH);
    plan->levels = plan->lora_rank = 0;
    plan->channels = declared_size(input, 1) >= 0
                         ? declared_size(input, 1)
                         : vg_int_option(plan->channels, vg_max(vg_stem_channels(model), 1));
    bool has_patch = plan->patch[0] || plan->patch[1] || plan->patch[2];
    for (int axis = 0; axis < 3 && !has_patch; axis++)
        if ((plan->patch[axis] = declared_size(input, 2 + axis)) < 0)
            return vg_file_fail(
                file, VG_ERROR_ARGUMENT,
                "its input \"%s\" has no fixed size, so it needs a patch: the one of its training", input.name);
    vg_file_label label = vg_label_of(file, NULL);
    const int64_t outputs = count_outputs(label.text, model, plan), named = plan->classes;
    plan->sigmoid |= outputs == 1 && !plan->task;
    if (!plan->region_count && plan->task != VG_TASK_REGRESSION) plan->classes = outputs + plan->sigmoid;
    if (outputs != vg_plan_outputs(plan) ||
        ((plan->class_names || plan->label_values) && plan->classes != named))
        vg_file_fail(file, VG_ERROR_SHAPE, "it has %" PRId64 " outputs, but the plan names %" PRId64 " %s",
                     outputs, plan->region_count ? plan->region_count : named,
                     plan->region_count ? "regions" : "classes");
    return vg_check_plan(file->ctx, label.text, plan);
}

vg_module *vg_plan_import(vg_context *ctx, const char *path, vg_plan *plan) {
    const vg_file file = {ctx, "plan_import", path};
    if (!plan || !*plan->preprocessing.axis_order) {
        vg_fail(ctx, VG_ERROR_ARGUMENT,
                "plan_import: needs a plan with preprocessing.axis_order, which an ONNX file does not hold: "
                "\"xyz\" for a model from MONAI or nibabel, \"zyx\" for one from SimpleITK");
        return NULL;
    }
    vg_plan described = *plan;
    vg_module *model = vg_import_first_output(&file);
    if (vg_describe_import(&file, model, &described)) *plan = described;
    return vg_module_finish(model);
}

bool vg_plan_refit(vg_module *model, const vg_plan *plan) {
    const char *caller = "plan_refit";
    if (!model || !vg_check_plan(model->ctx, caller, plan) || !plan) return false;
    bool is_imported = vg_module_is_imported(model);
    if (is_imported != (plan->network == VG_NETWORK_IMPORTED))
        return vg_fail(model->ctx, VG_ERROR_ARGUMENT,
                       "%s: only one of the model and the plan is an imported one", caller);
    const int64_t outputs = vg_plan_outputs(plan);
    if (vg_is_staged_unet(model)) return vg_fit_heads(model, caller, outputs);
    int64_t classes = is_imported
                          ? count_outputs(caller, model, plan)
                          : vg_shape_of(vg_parameter(model, plan->task ? "fc.weight" : "head.weight")).dims[0];
    return vg_ok(model->ctx) && (classes == outputs || vg_replace_head(model, caller, outputs));
}
