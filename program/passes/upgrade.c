// What has changed in ONNX's operators since opset 11, as far as it alters their form or their meaning.
#include <inttypes.h>
#include <string.h>

#include "program/operators.h"
#include "program/passes/passes.h"

static void attribute_to_input(vg_instruction *instruction, const char *name) {
    const vg_attribute *list = vg_find_attribute(instruction, name);
    if (!list || list->kind != VG_ATTRIBUTE_INTS) return;
    vg_set_input(instruction, 1, vg_add_ints(instruction->program, list->ints, list->count));
    vg_remove_attribute(instruction, name);
}

static void upgrade_cast(vg_instruction *instruction) {
    // These two matter to 8-bit floats only.
    vg_remove_attribute(instruction, "saturate");
    vg_remove_attribute(instruction, "round_mode");
    if (!vg_is_op(instruction, "Cast")) return;
    int64_t type = vg_int_attribute(instruction, "to", 0);
    vg_dtype dtype = vg_dtype_from_onnx(type);
    int64_t held = vg_onnx_type_of(dtype, type == VG_ONNX_BOOL);
    // A 16-bit float stays f32 throughout. A narrow integer would have to wrap around, which ours do not.
    if (held != type && dtype != VG_F32)
        vg_fail(instruction->program->ctx, VG_ERROR_UNSUPPORTED,
                "a cast to ONNX type %" PRId64 " is not supported; floats, bool, uint8, int32 and int64 are",
                type);
    vg_set_int_attribute(instruction, "to", held);
}

static void upgrade_resize(vg_instruction *instruction, bool is_from_pytorch) {
    for (int i = 1; i < instruction->input_count; i++) {
        const vg_value *setting = instruction->inputs[i];
        if (vg_is_constant(setting) && vg_shape_numel(&setting->shape) == 0) instruction->inputs[i] = NULL;
    }
    // Where a scale gives a fractional length, PyTorch aligns the corners to the whole part, and ONNX's own
    // implementation to the fraction.
    const char *mapping = vg_text_attribute(instruction, "coordinate_transformation_mode", "");
    if (is_from_pytorch && strcmp(mapping, "align_corners") == 0)
        vg_set_int_attribute(instruction, VG_OWN_ATTRIBUTE "whole_lengths", 1);
}

void vg_upgrade(vg_instruction *instruction, int64_t opset, bool is_from_pytorch) {
    const char *op = instruction->op->name;
    if ((opset < 13 && (vg_is_op(instruction, "Squeeze") || vg_is_op(instruction, "Unsqueeze"))) ||
        (opset < 18 && strncmp(op, "Reduce", strlen("Reduce")) == 0))
        attribute_to_input(instruction, "axes");
    if (opset < 18 && vg_is_op(instruction, "Split")) {
        attribute_to_input(instruction, "split");
        if (!vg_input_of(instruction, 1))
            vg_set_int_attribute(instruction, "num_outputs", instruction->output_count);
    }
    if (opset < 13 && (vg_is_op(instruction, "Softmax") || vg_is_op(instruction, "LogSoftmax"))) {
        vg_set_int_attribute(instruction, "axis", vg_int_attribute(instruction, "axis", 1));
        vg_set_int_attribute(instruction, VG_FLATTENS, 1);
    }
    if (opset < 12 && vg_is_op(instruction, "Dropout")) vg_remove_attribute(instruction, "ratio");
    if (opset < 20 && vg_is_op(instruction, "GridSample")) {
        int mode = vg_choice_attribute(instruction, "mode", VG_CHOICES("bilinear", "nearest", "bicubic"));
        vg_set_text_attribute(instruction, "mode", VG_CHOICES("linear", "nearest", "cubic")[mode]);
    }
    if (strncmp(op, "Cast", strlen("Cast")) == 0) upgrade_cast(instruction);
    if (vg_is_op(instruction, "Resize")) upgrade_resize(instruction, is_from_pytorch);
}

// The old softmax runs over its axis and all later ones together.
void vg_finish_upgrade(vg_program *program) {
    for (vg_instruction *at = program->first; at && vg_ok(program->ctx); at = at->next) {
        if (!vg_find_attribute(at, VG_FLATTENS)) continue;
        vg_remove_attribute(at, VG_FLATTENS);
        int64_t axis = vg_int_attribute(at, "axis", 1);
        vg_value *x = at->inputs[0];
        int rank = vg_ints_attribute(vg_produced_by(x, "Transpose"), "perm").count;
        if (axis == -1 || (rank > 0 && axis == rank - 1)) continue;
        vg_value *rows = vg_emit(program, at, "Flatten", VG_VALUES(x));
        vg_set_int_attribute(vg_producer(rows), "axis", axis);
        vg_value *result = vg_emit(program, at, at->op->name, VG_VALUES(rows));
        vg_value *shape = vg_emit(program, at, "Shape", VG_VALUES(x));
        vg_rewrite(at, "Reshape", VG_VALUES(result, shape));
    }
}
